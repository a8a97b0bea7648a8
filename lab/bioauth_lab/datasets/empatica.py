"""The training sets recorded on an Empatica E4: wrist PPG at 64 Hz, most with an accelerometer."""

from datetime import UTC, datetime
from pathlib import Path

from bioauth import Recording, read_recording
from bioauth.internal.progress import track
from bioauth_lab.datasets.dataset import RecordingSession
from bioauth_lab.datasets.files import read_numbers
from bioauth_lab.datasets.locate import find, locate

SETS = frozenset({"stress-predict", "e4-stress-exercise", "mefar", "campanella"})

_RATE = 64.0
_EXERCISE_DAYS = {"STRESS": "1", "ANAEROBIC": "1", "AEROBIC": "2"}
# From this row on, the file repeats itself. The first two rows are its header.
_EXERCISE_REPEATS = {"STRESS/S02": 99_091}


def load_all(data: Path) -> list[RecordingSession]:
    """The four sets as one, for what needs many people on one sensor."""
    loaders = (load_stress_predict, load_e4_stress_exercise, load_mefar, load_campanella)
    return [session for load in loaders for session in load(data)]


def load_stress_predict(data: Path) -> list[RecordingSession]:
    paths = find(locate(data, "stress_predict"), "Raw_data/S*/BVP.csv", "stress-predict")
    return [
        RecordingSession(
            f"stress-predict/{path.parent.name}",
            path.parent.name,
            read_recording(path),
            motion_file=_accelerometer(path.parent),
        )
        for path in track(paths, "Reading stress-predict")
    ]


def load_e4_stress_exercise(data: Path) -> list[RecordingSession]:
    root = locate(data, "e4_stress_exercise")
    paths = [
        path
        for protocol in _EXERCISE_DAYS
        for path in find(root, f"{protocol}/S*/BVP.csv", "e4-stress-exercise")
    ]
    apart = _accelerometers_kept_apart(data)
    sessions = []
    for path in track(paths, "Reading e4-stress-exercise"):
        protocol, folder = path.parts[-3:-1]
        name = f"{protocol}/{folder}"
        recording = read_recording(path)
        if name in _EXERCISE_REPEATS:
            recording = recording.window(0, (_EXERCISE_REPEATS[name] - 3) / _RATE)
        sessions.append(
            RecordingSession(
                f"e4-stress-exercise/{folder.split('_')[0]}",
                name,
                recording,
                day=_EXERCISE_DAYS[protocol],
                motion_file=_accelerometer(path.parent) or apart.get(name),
            )
        )
    return sessions


def load_mefar(data: Path) -> list[RecordingSession]:
    """Each person's morning and evening, the earlier first: for some that is the evening."""
    paths = find(locate(data, "mefar"), "subject_*/[12].*/BVP.csv", "mefar")
    starts = {path: float(read_numbers(path, rows=1)[0, 0]) for path in paths}
    paths.sort(key=lambda path: (path.parts[-3], starts[path]))
    return [
        RecordingSession(
            f"mefar/{path.parts[-3]}",
            path.parent.name.partition(".")[2],
            read_recording(path),
            day=datetime.fromtimestamp(starts[path], UTC).date().isoformat(),
            motion_file=_accelerometer(path.parent),
        )
        for path in track(paths, "Reading mefar")
    ]


def load_campanella(data: Path) -> list[RecordingSession]:
    """Its pulse files lack Empatica's two header rows."""
    paths = find(locate(data, "campanella"), "Subjects/subject_*/BVP.csv", "campanella")
    return [
        RecordingSession(
            f"campanella/{path.parent.name}",
            path.parent.name,
            Recording(read_numbers(path).ravel(), rate=_RATE),
            motion_file=_accelerometer(path.parent),
        )
        for path in track(paths, "Reading campanella")
    ]


def _accelerometer(folder: Path) -> Path | None:
    path = folder / "ACC.csv"
    return path if path.is_file() else None


def _accelerometers_kept_apart(data: Path) -> dict[str, Path]:
    """The ACC.csv files of a copy that has them in a folder or archive of their own, by session."""
    stem, beside = "e4_stress_exercise_motion", data.parent if data.is_file() else data
    if not ((beside / stem).is_dir() or (beside / f"{stem}.tar.xz").is_file()):
        return {}
    return {"/".join(path.parts[-3:-1]): path for path in locate(beside, stem).rglob("ACC.csv")}
