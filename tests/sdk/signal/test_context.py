"""The accelerometer and the contact flag that come with a recording."""

import numpy as np
import pytest

from bioauth import Recording
from tests.sdk.signal.pulse import RATE, counts, times

XYZ = np.column_stack([0.1 * np.sin(times()), np.full(3000, 0.2), np.full(3000, -0.97)])


@pytest.mark.parametrize(
    ("name", "one_g"),
    [
        ("acc_{}", 1),
        ("a{}", 9.80665),
        ("Accel{}", 1000),
        ("accelerometer {}", 16384),
        ("S_01_Accel_LN_{}_CAL (m/(s^2))", 9.80665),
        ("acc {} [mg]", 1000),
    ],
)
def test_the_accelerometer_is_given_in_g(name, one_g):
    axes = {name.format(axis): one_g * XYZ[:, index] for index, axis in enumerate("XYZ")}
    recording = Recording({"ppg": counts(), **axes}, RATE)
    assert recording.channels == ("ppg",)
    np.testing.assert_allclose(recording.motion, XYZ)


@pytest.mark.parametrize(("name", "scale"), [("acc_{}", 3.3), ("acc_{}", 0), ("gyro_{}", 1)])
def test_motion_of_no_clear_unit_is_left_out(name, scale):
    axes = {name.format(axis): scale * XYZ[:, index] for index, axis in enumerate("xyz")}
    assert Recording({"ppg": counts(), **axes}, RATE).motion is None


@pytest.mark.parametrize(("name", "on"), [("on_wrist", 1), ("skinContact", 1), ("off_body", 0)])
def test_motion_and_contact_follow_their_samples_into_a_window(name, on):
    columns = {"ppg": counts(), name: np.where(times() < 12, on, 1 - on)}
    columns |= dict(zip(("ax", "ay", "az"), XYZ.T, strict=True))
    backwards = {name: values[::-1] for name, values in columns.items()}
    part = Recording(backwards, timestamps=times()[::-1]).window(10, 20)
    np.testing.assert_allclose(part.motion, XYZ[1000:2000])
    assert part.on_wrist.tolist() == [True] * 200 + [False] * 800


def test_other_flags_say_nothing_of_contact():
    flags = {"valid": np.ones(3000), "contact_supported": np.ones(3000), "contact": counts()}
    assert Recording({"ppg": counts(), **flags}, RATE).on_wrist is None
