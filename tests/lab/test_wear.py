"""bioauth experiment wear, on the toy model, where each person is at an angle that we chose."""

import numpy as np
import pytest

from bioauth import Recording
from bioauth.internal.model import Model
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_lab.datasets import RecordingSession, load_dataset
from bioauth_lab.experiments import run_experiment, wear
from bioauth_lab.experiments.experiment import Setup
from bioauth_lab.experiments.wear.wears import wears_of
from tests.sdk import toy

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def few_trials(monkeypatch):
    monkeypatch.setattr(wear, "MAX_SWAPS", {"contact": 2})
    monkeypatch.setattr(wear, "MAX_RESTARTS", 1)


def measured(*people):
    sessions = {}
    for number, parts in enumerate(people):
        pieces = [
            toy.samples(*part[:2], take=10 * number + i, **dict(part[2:]))
            for i, part in enumerate(parts)
        ]
        recording = Recording(np.concatenate(pieces), toy.RATE)
        sessions[str(number)] = [RecordingSession(str(number), "desk", recording)]
    findings = run_experiment("wear", Setup(toy.toy_model(), sessions, seed=0))
    assert len(findings.plots["timelines"].axes[0].get_yticks()) == len(people)
    return {result[:3]: result.value for result in findings.results}


def test_a_noisy_stretch_costs_a_pin_only_without_a_contact_sensor():
    results = measured([(0, 120), (0, 80, ("noise", 0.85)), (0, 100)])
    assert results["desk", "contact", "time_verified"] == 1
    assert results["desk", "contact", "pins"] == 0
    assert results["desk", "pulse-alone", "pins_per_hour"] == 3600 / 240
    assert results["desk", "pulse-alone", "time_verified"] == pytest.approx(205 / 240, abs=0.025)
    assert results["desk", "no-pin", "time_verified"] < 190 / 240


def test_swaps_and_impostors_are_counted_by_what_the_monitor_did():
    apart = measured([(0, 210)], [(90, 210)])
    assert apart["desk", "impostor", "got_the_key"] == 0
    assert apart["desk", "restart", "resumed_within_15s"] == 1
    assert apart["swap-at-desk", "contact", "noticed_within_60s"] == 1
    assert apart["swap-at-desk", "contact", "key_held_after_60s"] == 0

    twins = measured([(0, 210)], [(5, 210)])
    assert twins["desk", "impostor", "got_the_key"] == 1
    assert twins["swap-at-desk", "contact", "noticed_within_60s"] == 0


def test_a_folder_of_empatica_sessions_brings_its_motion_and_activities(tmp_path):
    for name in ("1-typing", "2-aerobic"):
        folder = tmp_path / "ada" / name
        folder.mkdir(parents=True)
        pulse = SyntheticPerson.numbered(1).samples(190) * 50
        np.savetxt(folder / "BVP.csv", np.r_[1.7e9, 64, pulse], "%.2f")
        counts = np.vstack([[1.7e9] * 3, [32] * 3, np.tile([0, 0, 64], (190 * 32, 1))])
        np.savetxt(folder / "ACC.csv", counts, "%d", delimiter=",")
    wears = wears_of(Model.load(), load_dataset("folder", tmp_path).sessions)
    assert [(each.activity, round(each.seconds)) for each in wears] == [
        ("desk", 130),
        ("exercise", 190),
    ]
    assert wears[0].motion_between(0, 5).tolist() == [[0, 0, 1]] * 160
