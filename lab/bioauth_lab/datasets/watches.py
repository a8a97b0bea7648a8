"""The wrist sets that are for testing only: AIST, CogWear and GalaxyPPG."""

from datetime import UTC, datetime
from pathlib import Path

from bioauth import Recording, read_recording
from bioauth.internal.progress import track
from bioauth_lab.datasets.dataset import RecordingSession
from bioauth_lab.datasets.files import read_numbers
from bioauth_lab.datasets.locate import find, locate

_AIST_RATE = 31.25
# AIST's rows overlap by 75%; these columns of consecutive rows join into one signal.
_AIST_MIDDLE = range(94, 156)

_COGWEAR_E4, _COGWEAR_GALAXY = "empatica_bvp.csv", "samsung_bvp.csv"
# The first is a copy of that person's baseline, and the second mixes two streams.
_COGWEAR_FAULTY = ("20/pre/cognitive_load/*", f"17/pre/baseline/{_COGWEAR_GALAXY}")
# Three people's watches logged another sensor, at a few samples a second, under this header.
_COGWEAR_NOT_PULSE = b"Samsung HR"
_COGWEAR_VISITS = ("pre", "post")


def load_aist(data: Path) -> list[RecordingSession]:
    sessions = []
    paths = find(locate(data, "aist_one_month_wrist"), "*/week*/session*/*/processed.csv", "aist")
    for path in track(paths, "Reading aist"):
        person, week, session = path.parts[-5:-2]
        samples = read_numbers(path, ",", columns=_AIST_MIDDLE)[1:].ravel()
        recording = Recording(samples, rate=_AIST_RATE)
        sessions.append(
            RecordingSession(
                f"aist/{person}", f"{week}/{session}", recording, day=week, is_test=True
            )
        )
    return sessions


def load_cogwear_e4(data: Path) -> list[RecordingSession]:
    return _load_cogwear(data, _COGWEAR_E4)


def load_cogwear_galaxy(data: Path) -> list[RecordingSession]:
    return _load_cogwear(data, _COGWEAR_GALAXY)


def load_galaxyppg(data: Path) -> list[RecordingSession]:
    paths = find(locate(data, "galaxyppg"), "P*/GalaxyWatch/PPG.csv", "galaxyppg")
    return [
        RecordingSession(
            f"galaxyppg/{path.parts[-3]}", path.parts[-3], read_recording(path), is_test=True
        )
        for path in track(paths, "Reading galaxyppg")
    ]


def _load_cogwear(data: Path, file_name: str) -> list[RecordingSession]:
    """Each person's sessions in order of time. One person has one id on both devices."""
    paths = find(locate(data, "cogwear"), file_name, "cogwear")
    found = []
    for path in track([path for path in paths if _holds_pulse(path)], "Reading cogwear"):
        depth = 3 if path.parts[-3] in _COGWEAR_VISITS else 2
        number, *name = path.parts[-1 - depth : -1]
        samples, times = read_numbers(path, ",", columns=range(2), skip=1).T
        session = RecordingSession(
            f"cogwear/{number:0>2}",
            "/".join(name),
            Recording(samples, timestamps=times),
            day=datetime.fromtimestamp(times.min(), UTC).date().isoformat(),
            is_test=True,
        )
        found.append((session.person, times.min(), session))
    return [session for *_, session in sorted(found, key=lambda each: each[:2])]


def _holds_pulse(path: Path) -> bool:
    with path.open("rb") as file:
        is_pulse = not file.readline().startswith(_COGWEAR_NOT_PULSE)
    return is_pulse and not any(path.match(pattern) for pattern in _COGWEAR_FAULTY)
