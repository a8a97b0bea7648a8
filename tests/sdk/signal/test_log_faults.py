"""Each kind of fault in devices' logs, in the other forms that devices give it."""

import bz2
import io
import json
import tarfile
from datetime import timedelta

import numpy as np
import pytest

from bioauth import Recording
from bioauth._readers.packets import one_sample_a_row
from tests.sdk.signal.pulse import RATE, assert_same_pulse, counts, refusal, times
from tests.sdk.signal.test_devices import (
    MIDNIGHT,
    PACKETS,
    PLAIN,
    PULSE,
    ROWS,
    SAMPLES,
    TWICE,
    UNIX_MS,
    assert_exact,
    emotibit_packets,
    joined,
    sent,
    table,
    xlsx,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SLOW_MOTION = {"fs": 25, "x": [0] * 250, "y": [0] * 250, "z": [1] * 250}
SMALL_PACKETS = [
    row
    for packet in sorted([*range(250), *range(3, 250, 20)])
    for row in ROWS[4 * packet : 4 * packet + 4]
]
LATE_COPIES = sent(
    [n for first in range(0, 100, 10) for n in [*range(first, first + 10), first + 7]]
)

TIMED = {
    "ms in 12 bits": table("time_ms,ppg\n", lambda i, x: f"{10 * i % 4096},{x}"),
    "µs in 32 bits": table("micros,ppg\n", lambda i, x: f"{(10_000 * (i - 300)) % 2**32},{x}"),
    "ms of each second": table(
        "unix_time,ms,ppg\n", lambda i, x: f"{1_700_000_000 + i // 100},{i % 100 * 10},{x}"
    ),
    "a packet in each row": table(
        f"ms,{joined(f's{n}' for n in range(10))}\n",
        lambda at, values: f"{10 * at},{joined(values)}",
        PACKETS,
    ),
    "emotibit packets twice": "".join(2 * f"{line}\n" for line in emotibit_packets().split("\n")),
    "labchart": table(
        "Interval=\t10 ms\nChannelTitle=\tECG\tPulse\nRange=\t10 V\t10 V\n",
        lambda i, x: f"{int(i % 70 == 0)}\t{x}",
    ),
    "a column of led names": table(
        "time,led,value\n", lambda i, x: f"{i / RATE},IR,{x}\n{i / RATE},RED,{9000 + x}"
    ),
    "cells for a wider sensor": table(
        "ms,sensor,v1,v2,v3\n", lambda i, x: f"{10 * i},PPG,{x},0,0\n{10 * i},ACC,1,2,980"
    ),
    "json after a stamp": table(
        "", lambda i, x: f'{MIDNIGHT + timedelta(seconds=i / RATE):%H:%M:%S.%f} -> {{"ir":{x}}}'
    ),
    "the rate of a sensor in the table": table("# ECG sample rate: 100\necg,ppg\n", "0,{1}".format),
    "json, another sensor first": json.dumps(
        {"acc": SLOW_MOTION, "ppg": {"fs": RATE, "values": SAMPLES}}
    ),
    "json, a rate for each": json.dumps({"acc_fs": 25, "ppgRate": RATE, "ppg": SAMPLES}),
    "json, a general rate": json.dumps({"ecgSampleRate": 250, "sampleRate": RATE, "ppg": SAMPLES}),
    "json by time": json.dumps({"ppg": {UNIX_MS + 10 * i: x for i, x in ROWS}}),
    "json by date": json.dumps({str(MIDNIGHT + timedelta(seconds=i / RATE)): x for i, x in ROWS}),
    "json by id": json.dumps({f"-N{i:x}": {"ms": 10 * i, "ir": x} for i, x in ROWS}),
    "json documents in a row": "\n".join(
        json.dumps({"ms": 10 * at, "ppg": values}, indent=2) for at, values in PACKETS
    ),
    "a sheet named ppg": xlsx(
        ECG=[["ms", "value"]] + [[4 * i, i % 200 // 190] for i in range(2500)],
        PPG=[["ms", "value"]] + [[10 * i, x] for i, x in ROWS],
    ),
    **{
        name: table(f"ms,{name},hr\n", lambda i, x: f"{10 * i},{x},72")
        for name in ("Green Count", "ir_count", "ppg_count", "SpO2 Pleth", "SPO2_IR", "grnCnt")
    },
    **{
        name: table(f"ms,ir,{name}\n", lambda i, x, flag=flag: f"{10 * i},{x},{flag}")
        for name, flag in [("O2_valid", 0), ("Valid SpO₂", 0), ("sync_ok", 0), ("hrm_status", -3)]
    },
}

UNTIMED = {
    **{
        name: table(f"{name},ppg\n", lambda i, x: f"{900 + 4 * i},{x}")
        for name in ("time (2.5 ms)", "time [1/400 s]", "time_100us", "RTC_CNT")
    },
    **{
        header: table(f"{header}\nppg\n", "{1}".format)
        for header in (
            "# Accelerometer sample rate: 50 Hz",
            "Rate: 72 bpm",
            "Frequency: 50 Hz (mains)",
            "Sample rate: 400 Hz\nSample average: 4",
        )
    },
    "json, another sensor's rate": json.dumps({"ecg_sample_rate": 250, "ppg": SAMPLES}),
    "a time every second": table(
        "", lambda i, x: f"{1_700_000_000 + i}\n" * (i % 100 == 0) + str(x)
    ),
    "a bare packet in each row": table("", lambda _, values: joined(values), PACKETS),
    "a few small packets twice": table("", "{1}".format, SMALL_PACKETS),
    "packets again, later": table("", "{1}".format, LATE_COPIES),
}


@pytest.mark.parametrize("name", TIMED)
def test_a_log_reads_without_options(read, name):
    assert_exact(read(TIMED[name]))


@pytest.mark.parametrize("name", UNTIMED)
def test_a_log_that_leaves_its_rate_in_doubt_takes_the_caller_s(read, name):
    assert refusal(lambda: read(UNTIMED[name])).code == "no_rate"
    assert_exact(read(UNTIMED[name], rate=RATE))


def test_a_clock_that_is_reset_has_not_wrapped(read):
    recording = read(table("ms,ppg\n", lambda i, x: f"{10 * (i % 600)},{x}"))
    assert [len(stretch.samples) for stretch in recording.stretches()] == [600, 400]


@pytest.mark.parametrize(
    "content",
    [table("n,ppg\n", lambda i, x: f"{i % 256},{x}", TWICE), TIMED["a packet in each row"]],
    ids=["twice", "a packet in each row"],
)
def test_a_row_of_totals_hides_no_fault(read, content):
    totals = "Total" + ",9999999" * content.split()[0].count(",")
    assert read(f"{content}{totals}\n", rate=RATE).seconds == pytest.approx(10, abs=0.11)


def test_packets_are_not_spread_into_more_samples_than_the_limit(monkeypatch):
    columns = {f"s{n}": PULSE[n::10] for n in range(10)} | {"ms": 100.0 * np.arange(100)}
    assert one_sample_a_row(columns, None)[1] == 10
    monkeypatch.setattr("bioauth._signal.limits.MAX_SAMPLES", 1500)  # The table has 1,100 cells.
    assert refusal(lambda: one_sample_a_row(columns, None)).code == "too_large"


def test_like_channels_are_no_packet(read):
    recording = read(table("ppg1,ppg2,ppg3\n", "{1},{1},{1}".format), rate=RATE)
    assert len(recording.channels) == 3
    assert_exact(recording)


def test_a_beat_that_repeats_exactly_was_not_sent_twice(read):
    beat = np.rint(500 + 400 * np.sin(2 * np.pi * np.arange(80) / 80))
    samples = np.concatenate([np.tile(beat + n % 2, 2) for n in range(8)])
    assert_exact(read(joined(samples, "\n"), rate=RATE), samples)


@pytest.mark.parametrize("flag", ["valid", "ppg_valid", "sample_ok", "on_wrist"])
def test_a_flag_about_the_pulse_can_rule_out_every_sample(flag):
    assert Recording({"ppg": PULSE, flag: 0 * PULSE}, RATE).stretches() == []


@pytest.mark.parametrize("name", ["ALED1VAL", "LED_OFF", "ambient1"])
@pytest.mark.parametrize("phase", [0, 0.6, -1.5])
def test_flicker_is_subtracted_whatever_its_column_and_phase(name, phase):
    lamp, ambient = (900 * np.sin(2 * np.pi * 2.4 * times() + shift) for shift in (0, phase))
    columns = {"ppg": counts() + lamp, "ambient0": 0 * lamp, name: ambient}
    assert_same_pulse(Recording(columns, RATE))


@pytest.mark.parametrize(
    ("channels", "at_a_time"),
    [
        (lambda x: [x + 9000 * n for n in range(8)], 1),
        (lambda x: [x - x.mean(), 0.6 * (x - x.mean())], 1),
        (lambda x: [x, x + 60], 1),
        (lambda x: [x, x + 30_000], 20),
    ],
    ids=["eight", "filtered", "close", "in packets"],
)
def test_other_ways_to_share_a_column_are_refused(channels, at_a_time):
    packets = [channel.reshape(-1, at_a_time) for channel in channels(counts())]
    error = refusal(lambda: Recording(np.hstack(packets).ravel(), RATE))
    assert (error.code, "alternate in one column" in str(error)) == ("bad_table", True)


def test_an_archive_is_refused_as_one(read):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("pulse.csv")
        member.size = len(PLAIN)
        archive.addfile(member, io.BytesIO(PLAIN.encode()))
    for packed in (content.getvalue(), bz2.compress(PLAIN.encode())):
        assert "unpack it" in str(refusal(lambda packed=packed: read(packed)))
