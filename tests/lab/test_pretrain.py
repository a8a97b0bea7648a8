import dataclasses

import numpy as np
import pytest

from bioauth import InputError
from bioauth_lab.datasets import Dataset, load_dataset
from bioauth_lab.pretraining import run, trainer
from bioauth_models.checkpoint import Checkpoint
from bioauth_models.network import PulseNetwork

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dataset():
    """Ten synthetic people, of whom the last two are for testing."""
    sessions = load_dataset("synthetic", None).sessions[:20]
    return Dataset(
        "synthetic",
        [
            dataclasses.replace(each, recording=each.recording.window(0, 60), is_test=at >= 16)
            for at, each in enumerate(sessions)
        ],
    )


def test_training_from_scratch_lowers_the_loss(dataset):
    losses = trainer.train(
        PulseNetwork(),
        [run._training_set(dataset)],
        range(25),
        learning_rate=3e-3,
        seed=0,
        save=print,
    )
    assert np.mean(losses[-5:]) < 0.8 * losses[0]


def test_test_people_and_held_out_people_never_reach_training(dataset, tmp_path, monkeypatch):
    trained_on = []
    source = run._training_set
    monkeypatch.setattr(
        run, "_training_set", lambda each: trained_on.extend(each.people) or source(each)
    )

    manifest = run.pretrain([dataset], None, run.PretrainingSettings(2, 0.5, 0), tmp_path).manifest

    assert manifest["people"] == trained_on
    assert len(manifest["held_out"]) == len(trained_on) == 4
    assert manifest["calibration"]["people"] == manifest["held_out"]
    assert sorted(trained_on + manifest["held_out"]) == dataset.training().people


def test_a_test_set_is_refused(dataset, tmp_path):
    with pytest.raises(InputError, match="testing only"):
        run.pretrain(
            [dataset.of(dataset.test_people)], None, run.PretrainingSettings(1, 0, 0), tmp_path
        )


def test_people_whom_the_start_saw_stay_in_the_manifest_and_are_not_held_out(dataset, tmp_path):
    seen = [*dataset.people[:4], "other/person"]
    start = dataclasses.replace(Checkpoint.load("shipped"), manifest={"people": seen})
    manifest = run.pretrain([dataset], start, run.PretrainingSettings(1, 0.5, 0), tmp_path).manifest
    assert set(seen) < set(manifest["people"])
    assert not set(seen) & set(manifest["held_out"])


def test_an_interrupted_run_goes_on_where_it_stopped(dataset, tmp_path, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    start, settings = Checkpoint.load("shipped"), run.PretrainingSettings(3, 0, 0)
    monkeypatch.setattr(trainer, "_SAVE_EVERY", 2)
    with monkeypatch.context() as patch:
        patch.setattr(run, "_calibrated", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run.pretrain([dataset], start, settings, tmp_path)
    with pytest.raises(InputError, match="other settings"):
        run.pretrain([dataset], start, run.PretrainingSettings(4, 0, 0), tmp_path)

    run.pretrain([dataset], start, settings, tmp_path)

    notes = capsys.readouterr().err
    assert "Going on from step 2" in notes
    assert "isn't calibrated" in notes
    assert not list(tmp_path.iterdir())


def test_whoever_the_start_held_out_stays_out(dataset):
    earlier = dataset.people[2:4]
    start = Checkpoint({}, {"held_out": earlier}, 0.9)
    for seed in range(3):
        trained, held_out = run._split(dataset, start, run.PretrainingSettings(1, 0.3, seed))
        assert held_out.people == earlier
        assert not set(earlier) & set(trained.people)
