"""Forgetting in a simulation, and the experiment that measures it, on synthetic people."""

import csv

import pytest

from bioauth import Recording
from bioauth._cli.main import main
from bioauth.internal.model import Model
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_lab.datasets import Dataset, Sitting
from bioauth_lab.experiments import unlearning
from bioauth_lab.experiments.experiment import Setup
from bioauth_lab.simulation.run import simulate
from bioauth_lab.simulation.settings import SimulationSettings
from bioauth_models.checkpoint import Checkpoint
from bioauth_models.strategies.base import HEAD


def sittings(count):
    signals = (SyntheticPerson.numbered(100 + n).samples(135, rate=50) for n in range(count))
    return [Sitting(f"own/{n}", "a", Recording(each, 50)) for n, each in enumerate(signals)]


@pytest.mark.parametrize(
    ("task", "level", "method"),
    [("roster", "person", "row-removed"), ("fleet", "recordings", "rewind")],
)
def test_a_simulation_ends_in_an_audited_erasure(tmp_path, task, level, method):
    settings = SimulationSettings(task=task, rounds=1, epsilon=8, forget=level, workers=1)
    report = simulate(Dataset("own", sittings(5)), settings, tmp_path)
    erasure, checkpoint = report["erasure"], Checkpoint.load(tmp_path)
    assert erasure["method"] == method
    assert main(["audit", str(tmp_path), "--expect", erasure["record"]]) == 0
    assert erasure["person"] in checkpoint.people
    if task == "roster":
        assert len(checkpoint.tensors[HEAD]) == len(report["holds_templates_of"]) == 4
        assert erasure["person"] not in report["holds_templates_of"]
    else:
        assert report["epsilon"] == erasure["spent_by_person"]["epsilon"]


def test_the_experiment_reports_every_method_in_every_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(unlearning, "SEEDS", 1)
    monkeypatch.setattr(unlearning.fleet, "ROUNDS", 2)
    people = {sitting.person: [sitting] for sitting in sittings(5)}
    findings = unlearning.run(Setup(Model.load(), people, 0, Checkpoint.load("shipped").tensors))
    findings.write(tmp_path, 0)
    with (tmp_path / "results.csv").open() as file:
        values = {
            (row["setting"], row["method"], row["metric"]): float(row["value"])
            for row in csv.DictReader(file)
        }
    for setting in ("client", "sample", "class", "fleet"):
        for method in ("none", "retrain", "fedur", "ascent-only", "recovery-only"):
            for metric in ("accuracy", "marker", "membership_auc"):
                assert 0 <= values[setting, method, metric] <= 1
        assert values[setting, "retrain", "seconds"] > 0
        assert (
            values[setting, "retrain", "storage_bytes"] > values[setting, "fedur", "storage_bytes"]
        )
    assert values["class", "none", "marker"] >= 0.8 > values["class", "fedur", "marker"]
    assert values["class", "retrain", "own_accuracy"] == 0 < values["class", "none", "own_accuracy"]
    assert (tmp_path / "unlearning-fleet.png").read_bytes().startswith(b"\x89PNG")
