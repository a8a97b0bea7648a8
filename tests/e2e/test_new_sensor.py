"""pretrain, calibrate and export connect, and end in changed decisions."""

import numpy as np
import pytest

from bioauth import Authenticator, Matcher, Recording
from bioauth.internal.model import Model
from tests.lab.measuring import RATE, pulse, run, write_recording

pytestmark = pytest.mark.slow


def near_twin(number, seconds):
    """On this made-up sensor people differ by a faint echo, so the shipped threshold is too lax."""
    samples = pulse(0, 10)
    return np.tile(samples + 0.01 * number * np.roll(samples, 6), seconds // 10)


def test_adapting_to_a_sensor_changes_what_the_authenticator_decides(tmp_path):
    data, model, exported = tmp_path / "data", tmp_path / "m", tmp_path / "app"
    for number in range(10):
        for session in range(2):
            write_recording(data / str(number) / f"{session}.csv", near_twin(number, 30))

    flags = ["--dataset", "folder", "--data", data, "--holdout", 0.3, "--steps", 2, "--out", model]
    assert run("pretrain", "--init", "shipped", *flags)[0] == 0
    _, lax, _ = run("calibrate", "--model", model, "--far", 0.5)
    code, strict, _ = run("calibrate", "--model", model, "--far", 0.01)
    assert (code, strict["previous_threshold"]) == (0, lax["threshold"])
    adapted = run("export", "--model", model, "--out", exported)[1]["model"]

    assert Matcher(adapted).threshold == strict["threshold"] > lax["threshold"]
    manifest = Model.load(adapted).manifest
    assert manifest["calibration"]["people"] == manifest["held_out"]
    assert len(set(manifest["held_out"]) - set(manifest["people"])) == 3

    def accepted(source):
        auth = Authenticator(tmp_path / f"store-{bool(source)}", model=source, lockout=None)
        wearer = Recording(near_twin(0, 30), RATE)
        auth.enroll("ada", wearer)
        assert auth.verify("ada", wearer)
        strangers = (Recording(near_twin(number, 10), RATE) for number in range(2, 80, 3))
        return sum(auth.verify("ada", probe).accepted for probe in strangers)

    assert accepted(adapted) < accepted(None)
