"""Filtered noise and an ECG pass the quality check, and are refused all the same."""

from collections import Counter

import numpy as np
import pytest

from bioauth import Authenticator, Recording, SignalError, read_recording
from bioauth._signal.analysis import analyse
from bioauth.internal.authentication import analyse_enrollment, analyse_probe
from bioauth.internal.model import Model
from bioauth.internal.synthetic import SyntheticPerson


def band_noise(seed, seconds=60, rate=64):
    hertz = np.fft.rfftfreq(seconds * rate, 1 / rate)
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=seconds * rate))
    return Recording(np.fft.irfft(spectrum * (hertz > 0.7) * (hertz < 2.5)), rate)


def outcome(analysis, recording):
    try:
        analysis(Model.load(), recording, None)
    except SignalError as error:
        return error.code
    return "accepted"


@pytest.mark.parametrize("rate", [25, 64, 250])
def test_band_passed_noise_does_not_enrol(rate):
    for seed in range(5):
        noise = band_noise(seed, rate=rate)
        assert analyse(Model.load(), noise).usable_seconds >= 15, "or this tests nothing"
        assert outcome(analyse_enrollment, noise) == "no_pulse"


def test_band_passed_noise_is_seldom_a_probe_and_holds_no_session(tmp_path):
    outcomes = [outcome(analyse_probe, band_noise(seed, 10)) for seed in range(40)]
    assert outcomes.count("accepted") <= 4

    auth = Authenticator(tmp_path)
    code = auth.enroll("ada", Recording(SyntheticPerson.numbered(1).samples(30), 64)).recovery_code
    monitor = auth.monitor("ada")
    monitor.unlock(recovery_code=code)
    assert not monitor.push(band_noise(0, 90))
    assert not auth.capture("ada", seconds=30).push(band_noise(1, 90)).done


@pytest.mark.slow
def test_real_ecgs_do_not_enrol_and_the_same_patients_pulses_do(shared):
    outcomes = {"II": Counter(), "PLETH": Counter()}
    for path in (shared / "data" / "bidmc").rglob("bidmc[0-9][0-9].hea"):
        for channel, tally in outcomes.items():
            minute = read_recording(path, channel=channel).window(0, 60)
            tally[outcome(analyse_enrollment, minute)] += 1
    assert outcomes["II"]["accepted"] <= 4, "broad complexes, which are as smooth as a pulse"
    assert outcomes["PLETH"]["accepted"] == 53


@pytest.mark.parametrize("harmonic", [0.4, 0])
def test_steady_sines_are_taken_for_a_pulse(tmp_path, harmonic):
    phase = 2 * np.pi * 1.2 * np.arange(130 * 64) / 64
    ppg = Recording(np.sin(phase) + harmonic * np.sin(2 * phase), rate=64)
    auth = Authenticator(tmp_path)
    auth.enroll("ada", ppg.window(0, 60))
    assert auth.verify("ada", ppg.window(60, 70))
    assert auth.monitor("ada").push(ppg.window(70))


@pytest.mark.parametrize("seed", range(6))
def test_an_irregularly_irregular_rhythm_enrols(seed):
    """As in atrial fibrillation: a short interval also gives a weak beat."""
    random, beat = np.random.default_rng(seed), SyntheticPerson.numbered(seed)
    shape, fine, onset = beat._pulse(np.array(beat.heights), 600), np.zeros(250 * 66), 0
    while onset < 250 * 62:
        interval = random.uniform(0.45, 1.15)
        onset += round(250 * interval)
        fine[onset : onset + 600] += (0.3 + interval) * shape
    signal = fine[500 : 250 * 62 : 2] + random.normal(0, 0.01, 7500)
    assert outcome(analyse_enrollment, Recording(signal, 125)) == "accepted"
