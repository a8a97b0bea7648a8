"""The wrist and finger sets that come as archives."""

from pathlib import Path

import numpy as np

from bioauth import Recording, read_recording
from bioauth.internal.arrays import Floats
from bioauth.internal.errors import InputError
from bioauth.internal.progress import track
from bioauth_lab.datasets.dataset import Sitting
from bioauth_lab.datasets.locate import find, locate

_AIST_RATE = 31.25
# AIST's rows overlap by 75%; these columns of consecutive rows join into one signal.
_AIST_MIDDLE = range(94, 156)
_E4_DAYS = {"STRESS": "1", "ANAEROBIC": "1", "AEROBIC": "2"}
_E4_RATE = 64
# From this row on, the file repeats itself. The first two rows are its header.
_E4_REPEATS = {"STRESS/S02": 99_091}
_PPG_BP_RATE = 1000.0
# One recording is filed under two people, and nothing says whose it is.
_PPG_BP_DUPLICATES = {"23_3", "24_1"}


def load_aist(data: Path) -> list[Sitting]:
    sittings = []
    paths = find(locate(data, "aist_one_month_wrist"), "*/week*/session*/*/processed.csv", "aist")
    for path in track(paths, "Reading aist"):
        person, week, session = path.parts[-5:-2]
        samples = _numbers(path, ",", _AIST_MIDDLE)[1:].ravel()
        recording = Recording(samples, rate=_AIST_RATE)
        sittings.append(
            Sitting(f"aist/{person}", f"{week}/{session}", recording, day=week, is_test=True)
        )
    return sittings


def load_stress_predict(data: Path) -> list[Sitting]:
    paths = find(locate(data, "stress_predict"), "Raw_data/S*/BVP.csv", "stress-predict")
    return [
        Sitting(f"stress-predict/{path.parent.name}", path.parent.name, read_recording(path))
        for path in track(paths, "Reading stress-predict")
    ]


def load_e4_stress_exercise(data: Path) -> list[Sitting]:
    root = locate(data, "e4_stress_exercise")
    paths = [
        path
        for protocol in _E4_DAYS
        for path in find(root, f"{protocol}/S*/BVP.csv", "e4-stress-exercise")
    ]
    sittings = []
    for path in track(paths, "Reading e4-stress-exercise"):
        protocol, folder = path.parts[-3:-1]
        name = f"{protocol}/{folder}"
        recording = read_recording(path)
        if name in _E4_REPEATS:
            recording = recording.window(0, (_E4_REPEATS[name] - 3) / _E4_RATE)
        person = f"e4-stress-exercise/{folder.split('_')[0]}"
        sittings.append(Sitting(person, name, recording, day=_E4_DAYS[protocol]))
    return sittings


def load_ppg_bp(data: Path) -> list[Sitting]:
    return [
        Sitting(
            f"ppg-bp/{path.stem.split('_')[0]}",
            path.stem,
            Recording(_numbers(path, None).ravel(), rate=_PPG_BP_RATE),
        )
        for path in find(locate(data, "ppg_bp"), "0_subject/*_*.txt", "ppg-bp")
        if path.stem not in _PPG_BP_DUPLICATES
    ]


def _numbers(path: Path, delimiter: str | None, columns: range | None = None) -> Floats:
    try:
        return np.loadtxt(path, delimiter=delimiter, usecols=columns, ndmin=2)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from error
