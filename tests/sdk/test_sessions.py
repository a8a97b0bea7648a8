"""Sessions that rest on continuity, on the toy model, where a test can set any angle."""

import math
import shutil
import threading
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from bioauth import Authenticator, InputError, NotRecognized, Recording, verify_signature
from bioauth._authentication import notifier, verifier
from bioauth._keys import lockout, store
from bioauth.internal.authentication import borrowed_key
from bioauth.internal.synthetic import SyntheticPerson
from tests.sdk.toy import RATE, SECRET, STRANGER, WEARER, Device, pulse, samples, toy_model

TODAY = 60
"""The wearer, on a day when their enrolment doesn't match."""
NOISY, PULSELESS = {"noise": 0.85}, {"noise": 100}
HOUR = 3600
TAKES = count(1000)


@pytest.fixture
def device(tmp_path):
    return Device(tmp_path)


def wear(device, monitor, degrees, seconds, *, shake=None, on_wrist=None, **options):
    """The status after each 5 s, with the clock running."""
    signal, statuses = samples(degrees, seconds, take=next(TAKES), **options), []
    for chunk in np.split(signal, seconds // 5):
        device.clock.advance(5)
        xyz = None if shake is None else np.random.default_rng(0).normal([0, 0, 1], shake, (80, 3))
        statuses.append(monitor.push(chunk, motion=xyz, on_wrist=on_wrist).status)
    return statuses


def by_pin(device, **options):
    monitor = device.auth.monitor("ada", rate=RATE, **options)
    monitor.unlock(recovery_code=device.code)
    return monitor


def refusal(monitor, **options):
    with pytest.raises(NotRecognized) as refused:
        monitor.sign(b"nonce", **options)
    return refused.value.code


# How a session begins


def test_the_pin_begins_a_session_at_once_and_ends_a_lockout(device):
    device.fail(5)
    monitor = device.auth.monitor("ada", rate=RATE)
    assert wear(device, monitor, TODAY, 10)[-1] == "locked_out"
    with pytest.raises(NotRecognized, match="recovery code"):
        monitor.unlock(recovery_code="wrong")
    state = monitor.unlock(recovery_code=device.code)
    assert (state.status, state.began_by, state.pulse_age) == ("verified", "pin", None)
    verify_signature(device.public_key, b"nonce", monitor.sign(b"nonce"))
    assert device.wearer.failures == 0


def test_the_state_and_a_borrowed_key_say_how_the_session_began(device):
    monitor = device.auth.monitor("ada", rate=RATE)
    assert monitor.state.began_by is None
    wear(device, monitor, WEARER, 15)
    state = monitor.state
    assert (state.began_by, state.session_age, state.pulse_age) == ("pulse", 5, 5)
    with borrowed_key(monitor) as key:
        assert not key._by_recovery_code
    monitor.unlock(recovery_code=device.code)
    with borrowed_key(monitor) as key:
        assert key._by_recovery_code
    assert monitor.sign(b"nonce"), "closing the borrowed key left the monitor's open"


def test_a_lockout_that_the_code_ended_elsewhere_leaves_the_state(device):
    device.fail(5)
    monitor = device.auth.monitor("ada", rate=RATE)
    assert wear(device, monitor, WEARER, 10)[-1] == "locked_out"
    device.auth.unlock("ada", recovery_code=device.code)
    assert (monitor.state.status, monitor.state.retry_after) == ("collecting", 0)
    assert wear(device, monitor, WEARER, 5) == ["verified"]


def test_one_lucky_window_gives_an_impostor_no_key(device):
    monitor = device.auth.monitor("ada", rate=RATE)
    statuses = wear(device, monitor, 45, 60) + wear(device, monitor, 15, 20)
    assert "verified" not in statuses


def test_a_poor_first_window_is_outweighed(device):
    monitor = device.auth.monitor("ada", rate=RATE)
    assert wear(device, monitor, 45, 10)[-1] == "another_wearer"
    assert wear(device, monitor, WEARER, 20)[-1] == "verified"
    assert device.wearer.failures == 0


def test_a_pool_must_match_more_closely_than_a_probe(device, monkeypatch):
    thresholds = []
    monkeypatch.setattr(verifier, "recover", lambda *arguments: thresholds.append(arguments[-1]))
    device.auth.verify("ada", pulse())
    device.auth.monitor("ada").push(pulse())
    probe, pool = np.degrees(np.arccos(thresholds))
    assert probe == pytest.approx(30)
    assert pool < 27


def test_retries_within_one_wear_never_reach_the_lockout(device, monkeypatch):
    looks, recover = [], verifier.recover
    monkeypatch.setattr(verifier, "recover", lambda *a: looks.append(1) or recover(*a))
    monitor = device.auth.monitor("ada", rate=RATE)
    for tone in (2, 3, 4, 5) * 3:
        assert "locked_out" not in wear(device, monitor, STRANGER, 30, towards=tone)
    assert device.wearer.failures == 4
    assert len(looks) < 35, "of 71 windows"


def test_a_refresh_gives_a_running_monitor_a_new_attempt(device):
    monitor = device.auth.monitor("ada", rate=RATE)
    assert wear(device, monitor, TODAY, 170)[-1] == "another_wearer"
    device.auth.refresh("ada", pulse(TODAY, 30), recovery_code=device.code)
    assert wear(device, monitor, TODAY, 5) == ["verified"]


# Learning that day's pulse


def test_a_session_begun_by_pin_learns_that_days_pulse(device):
    monitor = by_pin(device)
    assert set(wear(device, monitor, TODAY, 30)) == {"verified"}
    assert refusal(monitor, max_age=30) == "pulse_too_old"
    wear(device, monitor, TODAY, 40)
    assert monitor.sign(b"payment", max_age=30)
    monitor.push([], on_wrist=False)
    assert wear(device, monitor, TODAY, 10, on_wrist=True) == ["collecting", "verified"]
    assert monitor.state.began_by == "pulse"


def test_a_swap_just_after_the_pin_is_not_learned(device):
    monitor = by_pin(device)
    wear(device, monitor, WEARER, 25, on_wrist=True)
    wear(device, monitor, STRANGER, 90, on_wrist=True)
    assert len(device.wearer.templates) == 1


def test_each_day_keeps_one_learned_template_and_enrolments_stay(device):
    device.auth.refresh("ada", pulse(20, 30), recovery_code=device.code)
    enrolled, sizes = device.wearer.templates, []
    for away in (0, HOUR, 24 * HOUR, 24 * HOUR, 24 * HOUR):
        device.clock.advance(away)
        wear(device, by_pin(device), TODAY, 55)
        sizes.append(len(device.wearer.templates))
    assert sizes == [3, 3, 4, 5, 5]
    assert device.wearer.templates[:2] == enrolled


# With a contact sensor


def test_coming_off_ends_the_session_at_once_even_in_a_bad_call(device):
    monitor = by_pin(device)
    with pytest.raises(InputError):
        monitor.push("nonsense", on_wrist=False)
    assert monitor.state.status == "off_wrist"
    assert set(wear(device, monitor, WEARER, 20, on_wrist=False)) == {"off_wrist"}
    assert refusal(monitor) == "not_verified"


@pytest.mark.parametrize("form", ["argument", "column", "recording"])
def test_a_moment_off_the_wrist_inside_a_chunk_ends_the_session(device, form):
    monitor, signal, flags = by_pin(device), samples(TODAY, 20), np.ones(1000)
    flags[400:410] = 0
    columns = {"ppg": signal, "on_wrist": flags}
    if form == "argument":
        monitor.push(signal, on_wrist=flags)
    else:
        monitor.push(columns if form == "column" else Recording(columns, RATE))
    assert monitor.state.status == "another_wearer"


def test_with_contact_motion_and_what_it_changes_never_end_a_session(device):
    monitor, worn = by_pin(device), {"on_wrist": True}
    statuses = wear(device, monitor, WEARER, 60, shake=0.005, **worn)
    statuses += wear(device, monitor, WEARER, 700, shake=0.4, **PULSELESS, **worn)
    statuses += wear(device, monitor, STRANGER, 60, shake=0.4, towards=3, **worn)
    statuses += wear(device, monitor, TODAY, 60, shake=0.005, **worn)
    assert set(statuses) == {"verified"}
    assert refusal(monitor, max_age=300) == "pulse_too_old"


def test_a_recording_brings_its_accelerometer_and_contact_flag(device):
    monitor, random = by_pin(device), np.random.default_rng(0)

    def worn(degrees, shake):
        xyz = random.normal([0, 0, 1], shake, (1500, 3)).T
        axes = dict(zip(("acc_x", "acc_y", "acc_z"), xyz, strict=True))
        signal = samples(degrees, 30, take=next(TAKES))
        return Recording({"ppg": signal, "on_wrist": np.ones(1500), **axes}, RATE)

    assert monitor.push(worn(WEARER, 0.005))
    assert all(monitor.push(worn(STRANGER, 0.3)) for _ in range(5))


def test_with_contact_slow_change_never_ends_a_session(device):
    monitor = by_pin(device)
    for degrees in range(0, 91, 2):
        assert set(wear(device, monitor, degrees, 10, on_wrist=True)) == {"verified"}


def test_with_contact_an_abrupt_change_at_rest_ends_a_session(device):
    monitor = by_pin(device)
    wear(device, monitor, WEARER, 60, shake=0.005, on_wrist=True)
    statuses = wear(device, monitor, STRANGER, 120, shake=0.005, on_wrist=True)
    assert set(statuses[3:]) == {"another_wearer"}
    assert monitor._key is None


@pytest.mark.parametrize("hertz", [8, 50])
@pytest.mark.parametrize("moving", ["gestures", "turning", "steps"])
def test_with_contact_only_sustained_motion_hides_a_swap(device, moving, hertz):
    times = np.arange(5 * hertz) / hertz
    sway = {
        "gestures": np.sin(4 * np.pi * times) * (times < 2),
        "turning": times / 6,
        "steps": 0.25 * np.sin(4 * np.pi * times),
    }[moving]
    xyz = np.c_[sway, 0 * times, 1 + 0 * times]
    assert sway.std() > 0.15
    monitor = by_pin(device)
    wear(device, monitor, WEARER, 60, shake=0.005, on_wrist=True)
    chunks = np.split(samples(STRANGER, 40, take=next(TAKES)), 8)
    verified = [monitor.push(chunk, motion=xyz, on_wrist=True).verified for chunk in chunks]
    assert all(verified) == (moving == "steps")


def test_an_accelerometer_of_one_row_a_second_still_shows_motion(device):
    monitor, random = by_pin(device), np.random.default_rng(0)
    wear(device, monitor, WEARER, 60, shake=0.005, on_wrist=True)
    for chunk in np.split(samples(STRANGER, 40, take=next(TAKES)), 8):
        assert monitor.push(chunk, motion=random.normal([0, 0, 1], 0.3, (5, 3)), on_wrist=True)


@pytest.mark.parametrize(("seconds", "status"), [(45, "another_wearer"), (70, "verified")])
def test_with_contact_a_change_counts_unless_long_motion_came_between(device, seconds, status):
    monitor = by_pin(device)
    wear(device, monitor, WEARER, 60, shake=0.005, on_wrist=True)
    wear(device, monitor, WEARER, seconds, shake=0.4, on_wrist=True, **PULSELESS)
    assert wear(device, monitor, STRANGER, 40, shake=0.005, on_wrist=True)[-1] == status


def test_with_contact_a_dropout_is_ridden_out_and_a_stop_is_not(device):
    monitor, stamps = by_pin(device), np.arange(1000) / RATE
    for start, status in ((0, "verified"), (45, "verified"), (165, "another_wearer")):
        signal = samples(TODAY, 20, take=start)
        assert monitor.push(signal, timestamps=start + stamps, on_wrist=True).status == status


# On the pulse alone


def test_motion_that_the_accelerometer_shows_is_excused_for_a_while(device):
    monitor = by_pin(device)
    wear(device, monitor, TODAY, 30, shake=0.005)
    statuses = wear(device, monitor, TODAY, 150, shake=0.4, **PULSELESS)
    assert 110 < 5 * statuses.index("poor_signal") <= 130
    assert wear(device, monitor, TODAY, 15, shake=0.005)[-1] == "verified"
    assert monitor.state.began_by == "pin"


def test_a_still_device_with_no_pulse_is_off_and_its_session_is_over(device):
    monitor = by_pin(device)
    wear(device, monitor, TODAY, 30, shake=0.005)
    assert wear(device, monitor, TODAY, 40, shake=0.005, **PULSELESS)[-1] == "off_wrist"
    assert "verified" not in wear(device, monitor, TODAY, 30, shake=0.005)


def test_an_impostor_who_keeps_moving_loses_the_key(device):
    monitor = by_pin(device)
    wear(device, monitor, WEARER, 30, shake=0.005)
    assert "verified" not in wear(device, monitor, STRANGER, 200, shake=0.4)[26:]


def test_a_contact_flag_that_stops_coming_stops_counting(device):
    monitor = by_pin(device)
    wear(device, monitor, WEARER, 20, on_wrist=True)
    assert wear(device, monitor, WEARER, 50, **NOISY)[-1] == "poor_signal"


# Limits, clocks and callbacks


@pytest.mark.parametrize(
    ("options", "signal", "seconds"),
    [
        ({"grace": 10}, NOISY, 15),
        ({"grace": 60}, NOISY, 65),
        ({"motion_grace": 45}, {**NOISY, "shake": 0.4}, 50),
        ({"max_session_age": 60}, {"on_wrist": True}, 60),
    ],
)
def test_an_app_sets_how_long_a_session_lasts(device, options, signal, seconds):
    statuses = wear(device, by_pin(device, **options), TODAY, 70, **signal)
    assert 5 * [status == "verified" for status in statuses].index(False) + 5 == seconds


def test_an_app_sets_how_long_a_stream_may_stop(device):
    monitor = by_pin(device, silence_grace=300)
    device.clock.advance(299)
    assert monitor.state.verified
    device.clock.advance(2)
    assert monitor.state.status == "collecting"


@pytest.mark.parametrize("name", ["grace", "max_session_age", "max_sample_age", "on_change"])
@pytest.mark.parametrize("value", [-1, math.nan, "30", True])
def test_a_limit_that_could_not_work_is_refused(shared_device, name, value):
    with pytest.raises(InputError, match=name):
        shared_device.auth.monitor("ada", **{name: value})


@pytest.fixture(scope="module")
def shared_device(tmp_path_factory):
    return Device(tmp_path_factory.mktemp("store"))


def test_the_key_does_not_survive_a_sleep_that_stops_the_steady_clock(device):
    monitor = by_pin(device)
    device.clock.wall += 8 * HOUR
    assert refusal(monitor) == "not_verified"


def test_a_match_ages_by_the_clock_and_by_the_stream(device):
    monitor = device.auth.monitor("ada", rate=RATE)
    wear(device, monitor, WEARER, 10)
    device.clock.advance(20)
    assert monitor.sign(b"payment", max_age=30)
    assert refusal(monitor, max_age=15) == "pulse_too_old"
    monitor.push(samples(WEARER, 40, **NOISY), on_wrist=True)
    assert refusal(monitor, max_age=30) == "pulse_too_old"
    with pytest.raises(InputError, match="max_age"):
        monitor.sign(b"payment", max_age=math.nan)


def test_an_apps_clock_times_the_lockout_for_every_authenticator(device):
    now = [0.0]
    options = {"model": toy_model(), "device_secret": SECRET, "clock": lambda: now[0]}
    older = Authenticator(device.folder, **options)
    assert older.verify("ada", pulse())
    now[0] += HOUR
    newer = Authenticator(device.folder, **options)
    assert [newer.verify("ada", pulse(STRANGER)).retry_after for _ in range(5)][-1] == 30
    now[0] += 10
    assert older.verify("ada", pulse()).retry_after == 20
    with pytest.raises(InputError, match="clock"):
        lockout.app_clock(lambda: "noon")()


def test_the_app_hears_of_each_change_in_order_and_may_sign_in_its_callback(device):
    heard = []

    def on_change(state):
        heard.append((state.status, state.began_by))
        if state.began_by == "pin":
            heard.append(bool(monitor.sign(b"nonce")))
            raise RuntimeError("the app's own fault")

    monitor = device.auth.monitor("ada", rate=RATE, on_change=on_change)
    monitor.push(np.r_[samples(WEARER, 30), np.zeros(1000)])
    assert monitor.unlock(recovery_code=device.code)
    monitor.close()
    assert heard == [
        ("verified", "pulse"),
        ("off_wrist", None),
        ("verified", "pin"),
        True,
        ("collecting", None),
    ]


def test_the_app_hears_that_the_stream_stopped_without_asking(device, monkeypatch):
    monkeypatch.setattr(notifier, "POLL_SECONDS", 0.01)
    ended = threading.Event()
    monitor = by_pin(device, on_change=lambda state: state.verified or ended.set())
    device.clock.advance(41)
    assert ended.wait(10)
    assert monitor._key is None


# Restarts


@pytest.fixture
def running(device):
    """Too briefly to have learned a template."""
    monitor = by_pin(device)
    wear(device, monitor, TODAY, 30, on_wrist=True)
    return monitor


def restarted(device, away=5, **options):
    device.clock.advance(away)
    return device.reopen().monitor("ada", rate=RATE, **options)


@pytest.mark.parametrize("closed", [False, True])
def test_a_restarted_app_resumes_the_session_within_15_s(device, running, closed):
    if closed:
        running.close()
    monitor = restarted(device)
    assert wear(device, monitor, TODAY, 10, on_wrist=True) == ["collecting", "verified"]
    assert (monitor.state.began_by, monitor.state.session_age) == ("pin", 45)
    verify_signature(device.public_key, b"nonce", monitor.sign(b"nonce"))


def test_a_session_saved_in_format_1_resumes(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "session-v1", tmp_path / "s")
    auth = Authenticator(folder, model=toy_model(), device_secret=SECRET, clock=lambda: 1e9 + 70)
    wearer = auth._store.read("ada")
    assert wearer.session_salts == (wearer.templates[1].helper.salt,)
    state = auth.monitor("ada").push(pulse(TODAY))
    assert (state.began_by, state.session_age) == ("pin", 80)


def test_the_saved_session_holds_no_bare_key_and_goes_with_the_wearer(device, running):
    saved = device.auth._store.read_session("ada").to_json()
    for content in (saved, *device.files().values()):
        assert running._scalar not in content
        assert running._scalar.hex().encode() not in content
    device.auth.remove("ada")
    assert list(device.files()) == [device.folder / "store.bin"]


def test_another_pulse_resumes_nothing_and_uses_the_saved_session_up(device, running):
    assert "verified" not in wear(device, restarted(device), STRANGER, 10, towards=3, on_wrist=True)
    assert "verified" not in wear(device, restarted(device), TODAY, 30, on_wrist=True)


@pytest.mark.parametrize(
    "why", ["came off", "away", "clock set back", "too old", "late", "damaged"]
)
def test_a_session_that_may_have_been_broken_is_not_resumed(device, running, why):
    if why == "came off":
        running.close()
        running.push([], on_wrist=False)
    if why == "clock set back":
        device.clock.reboot()
        device.clock.wall -= HOUR
    if why == "damaged":
        next(device.folder.glob("sessions/*")).write_bytes(b"torn")
    options = {"max_session_age": 30} if why == "too old" else {}
    monitor = restarted(device, away=90 if why == "away" else 5, **options)
    device.clock.advance(90 * (why == "late"))
    assert "verified" not in wear(device, monitor, TODAY, 30, on_wrist=True)


def test_a_session_runs_on_a_full_disk(device, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    device.fail(1)
    monkeypatch.setattr(store, "write_atomically", full)
    assert set(wear(device, by_pin(device), WEARER, 80, on_wrist=True)) == {"verified"}


# Replays


@pytest.mark.parametrize("on_wrist", [None, True])
@pytest.mark.parametrize("seconds", [3, 12.34, 61])
def test_a_clip_on_a_loop_loses_the_key_for_good(device, on_wrist, seconds):
    monitor, looped = by_pin(device), np.tile(np.round(samples(WEARER, seconds) * 500), 40)
    chunks = np.split(looped[: round(RATE * 120)], 24)
    statuses = [monitor.push(chunk, on_wrist=on_wrist).status for chunk in chunks]
    assert set(statuses[math.ceil((seconds + 30) / 5) :]) == {"poor_signal"}
    assert "came before" in monitor.state.advice


def test_a_packet_that_is_sent_twice_is_no_loop(device):
    monitor, packet = by_pin(device), samples(WEARER, 8)
    for chunk in (samples(WEARER, 20, take=1), packet, packet, samples(WEARER, 30, take=2)):
        assert monitor.push(chunk).verified


def test_a_backlog_older_than_the_app_allows_does_not_sign(device):
    monitor, stamps = device.auth.monitor("ada", max_sample_age=30), np.arange(-1000, 0) / RATE
    for take, shift in enumerate((-HOUR, HOUR)):
        state = monitor.push(samples(WEARER, 20, take=take), timestamps=1e9 + shift + stamps)
        assert not state
        assert "max_sample_age" in state.advice
    assert monitor.push(samples(WEARER, 20, take=2), timestamps=1e9 - 20 + stamps)
    assert refusal(monitor, max_age=15) == "pulse_too_old"
    device.clock.advance(11)
    assert not monitor.state
    with pytest.raises(InputError, match="timestamps"):
        monitor.push(pulse())


@pytest.mark.parametrize(
    ("bpm", "passed", "kept"),
    [
        (150, {"on_wrist": True}, True),
        (95, {"on_wrist": True}, False),
        (150, {"on_wrist": True, "motion": [[0, 0, 1]] * 80}, True),
        (150, {}, False),
    ],
    ids=["running", "at rest", "cycling", "no contact sensor"],
)
def test_with_contact_a_fast_beat_counts_as_motion(tmp_path, bpm, passed, kept):
    resting = replace(SyntheticPerson.numbered(3), heart_rate=60).samples(180)
    changed = replace(SyntheticPerson.numbered(12), heart_rate=bpm).samples(60)
    auth = Authenticator(tmp_path)
    code = auth.enroll("ada", Recording(resting[: 60 * 64], 64)).recovery_code
    monitor = auth.monitor("ada", rate=64)
    monitor.unlock(recovery_code=code)
    chunks = np.concatenate([resting, changed]).reshape(-1, 5 * 64)
    verified = [monitor.push(chunk, **passed).verified for chunk in chunks]
    assert all(verified[:36])
    assert all(verified) == kept
