"""PPG-BP: three finger recordings of 2.1 s from each of 219 people."""

from pathlib import Path

from bioauth import Recording
from bioauth_lab.datasets.dataset import RecordingSession
from bioauth_lab.datasets.files import read_numbers
from bioauth_lab.datasets.locate import find, locate

_RATE = 1000.0
# One recording is filed under two people, and nothing says whose it is.
_DUPLICATES = {"23_3", "24_1"}


def load(data: Path) -> list[RecordingSession]:
    return [
        RecordingSession(
            f"ppg-bp/{path.stem.split('_')[0]}",
            path.stem,
            Recording(read_numbers(path).ravel(), rate=_RATE),
        )
        for path in find(locate(data, "ppg_bp"), "0_subject/*_*.txt", "ppg-bp")
        if path.stem not in _DUPLICATES
    ]
