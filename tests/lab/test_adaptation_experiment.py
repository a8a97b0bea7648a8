import csv

import numpy as np
import pytest

from bioauth.internal.arrays import unit
from bioauth_lab.experiments import adaptation
from bioauth_models.checkpoint import Checkpoint
from bioauth_models.noised_statistics import WearerWindows
from tests.lab.measuring import run, write_people


def test_nobody_is_scored_under_a_model_that_they_shaped(monkeypatch):
    windows = unit(np.random.default_rng(0).normal(size=(13, 4, 64)))
    people = [adaptation.EmbeddedPerson(WearerWindows([w]), w, np.ones(4), w) for w in windows]
    fleets, pairs = [], set()
    monkeypatch.setattr(adaptation, "_candidate", lambda _, fleet, *rest: fleets.append(fleet))

    def scores(person, probes, _):
        inside = np.concatenate([wearer.sessions[0] for wearer in fleets[-1]])
        assert (np.vstack([person.enrollment, probes]) @ inside.T).max() < 0.99
        pairs.update((person.probes[0, 0], probe[0]) for probe in probes[::4])
        return probes @ person.probes[0]

    monkeypatch.setattr(adaptation.EmbeddedPerson, "scores", scores)
    adaptation.cross_validate(people, Checkpoint.load("shipped").tensors, 0.8, None)
    assert len(pairs) == 13 * 13 - 4  # all but the two pairs who share a fold


@pytest.mark.slow
def test_a_folder_gives_every_setting_and_labels_the_simulated(tmp_path):
    data = write_people(tmp_path / "people", "abcd", (40, 30))
    code, report = run(
        "experiment", "adaptation", "--dataset", "folder", "--data", data, "--out", tmp_path
    )[:2]

    assert code == 0
    assert (tmp_path / "adaptation.png").as_posix() in report["files"]
    with (tmp_path / "results.csv").open() as file:
        found = {(r["setting"], r["method"], r["metric"]): r["value"] for r in csv.DictReader(file)}
    for setting in ("real", "n100", "n300", "n1000"):
        assert all(
            (setting, m, k) in found for m in ("none", "adapt") for k in ("eer", "far", "frr")
        )
        assert found[setting, "adapt", "simulated"] == ("0" if setting == "real" else "1")
    assert found["real", "adapt", "folds_adapted"] == "0"
    assert found["n1000", "adapt", "folds_adapted"] == "1"
