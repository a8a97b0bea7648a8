import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from bioauth._signal.analysis import analyse
from bioauth._signal.recording import Recording
from bioauth._signal.rhythm import rhythm
from bioauth.internal.model import Model
from bioauth.internal.synthetic import SyntheticPerson
from tests.sdk.signal.pulse import (
    PERSON,
    RATE,
    analysed,
    assert_same_pulse,
    counts,
    reference,
    refusal,
    times,
)


def noise(seconds=30, seed=0):
    return np.random.default_rng(seed).normal(500, 30, seconds * RATE)


class Watched:
    """The shipped model, with its runs counted and, if asked, their outputs changed."""

    def __init__(self, change=lambda output, run: output):
        self.min_quality, self.runs, self._change = Model.load().min_quality, 0, change

    def run(self, samples, rate):
        self.runs += 1
        return self._change(Model.load().run(samples, rate), self.runs)


@pytest.mark.parametrize("rate", [25, 31.25, 64, 1000])
def test_every_rate_gives_the_same_pulse(rate):
    assert_same_pulse(Recording(counts(rate=rate), rate))


def test_inverted_counts_on_a_large_offset_give_the_same_pulse():
    assert assert_same_pulse(Recording(2e9 - counts(), RATE)).polarity == -1
    assert reference().polarity == 1


def test_the_figures_agree_with_each_other():
    analysis = reference()
    assert analysis.heart_rate == pytest.approx(PERSON.heart_rate, rel=0.06)
    assert np.linalg.norm(analysis.embedding) == pytest.approx(1, abs=1e-5)
    assert len(analysis.window_embeddings) == 3
    assert len(analysis.beats) == len(analysis.beat_times)
    assert np.median(np.diff(analysis.beat_times)) == pytest.approx(60 / analysis.heart_rate, 0.05)


@pytest.mark.parametrize("seconds", [8, 10])
def test_a_probe_costs_one_run(seconds):
    model = Watched()
    assert analyse(model, Recording(counts(seconds), RATE)).usable_seconds == seconds
    assert model.runs == 1


def test_a_probe_needs_no_heavy_import():
    script = (
        "import sys; from tests.sdk.signal.pulse import reference; reference();"
        "assert not {'scipy', 'pandas', 'matplotlib', 'wfdb'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_noisy_windows_stay_out_of_the_result():
    analysis = assert_same_pulse(Recording(np.r_[counts(), noise(20)], RATE))
    assert analysis.usable_seconds == 30


def test_a_window_flipped_against_the_rest_is_left_out():
    model = Watched(lambda output, run: replace(output, polarity=-1) if run == 1 else output)
    analysis = analyse(model, Recording(counts(), RATE))
    assert (analysis.polarity, analysis.usable_seconds) == (1, 20)


def test_one_weak_window_among_many_bad_ones_is_not_a_pulse():
    floor = Model.load().min_quality
    model = Watched(lambda output, run: replace(output, quality=floor if run == 2 else 0.0))
    assert refusal(lambda: analyse(model, Recording(counts(60), RATE))).code == "poor_signal"


def test_a_channel_is_chosen_by_name_and_then_by_quality():
    def chosen(preferred=None, **channels):
        return analysed(Recording(channels, RATE), channel=preferred).channel

    assert chosen(green=counts(), pleth=counts()) == "pleth"
    assert chosen(green=noise(), red=counts(), ambient=counts()) == "red"
    assert chosen(pleth=noise(), ir=counts()) == "ir"
    assert chosen(red=counts(), green=counts()) == chosen(green=counts(), red=counts())
    assert chosen("RED", green=counts(), red=counts()) == "red"
    assert chosen("blue", green=counts(), red=noise()) == "green"
    assert chosen("red", green=counts(), red=np.zeros(3000)) == "green"
    assert refusal(lambda: chosen("red", green=counts(), red=noise())).code == "no_pulse"


def with_gaps():
    return np.where(times() % 3 < 2, counts(), np.nan)


@pytest.mark.parametrize(
    ("samples", "code", "words"),
    [
        (lambda: counts(2), "too_short", "at least 7 s"),
        (list, "too_short", "too short"),
        (lambda: np.full(3000, 512), "flat", "no signal"),
        (lambda: np.full(3000, np.nan), "flat", "missing"),
        (lambda: 512 + (noise() > 500), "flat", "flat"),
        (noise, "no_pulse", "noise"),
        (lambda: np.cumsum(noise() - 500), "no_pulse", "noise"),
        (lambda: np.minimum(counts(), np.median(counts())), "clipped", "gain"),
        (lambda: np.maximum(counts(), np.median(counts())), "clipped", "gain"),
        (lambda: 70 + times() // 1 % 7, "heart_rate_not_ppg", "heart rate"),
        (with_gaps, "poor_signal", "Gaps"),
    ],
)
def test_a_refusal_names_its_cause(samples, code, words):
    error = refusal(lambda: analysed(Recording(samples(), RATE)))
    assert error.code == code
    assert words in str(error)


def test_enrolment_can_ask_for_more_signal():
    assert refusal(lambda: analysed(Recording(counts(), RATE), min_seconds=40)).code == "too_short"
    half_noise = Recording(np.r_[counts(), noise()], RATE)
    assert refusal(lambda: analysed(half_noise, min_seconds=40)).code == "poor_signal"


def test_ordinary_pulses_are_neither_altered_nor_called_clipped():
    for number in range(30):
        rate = (25, 64, 125)[number % 3]
        samples = np.rint(200 * SyntheticPerson.numbered(number).samples(10, rate=rate))
        recording = Recording(samples, rate)
        assert np.array_equal(recording.stretches()[0].samples, samples)
        assert analysed(recording).usable_seconds == 10


def test_the_rhythm_shows_through_noise_that_hides_the_beats():
    buried = counts(60) + 20 * noise(60)
    assert rhythm(np.split(buried, 6), RATE) == pytest.approx(reference().heart_rate, abs=3)
    assert rhythm(np.split(noise(60), 6), RATE) is None
