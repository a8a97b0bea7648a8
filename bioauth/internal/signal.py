"""Reading and analysing recordings, for training and evaluation."""

from bioauth._readers.folder import read_people
from bioauth._signal.analysis import MIN_SECONDS, Analysis, analyse
from bioauth._signal.liveness import require_pulse
from bioauth._signal.windows import WINDOW_SECONDS, Window

__all__ = [
    "MIN_SECONDS",
    "WINDOW_SECONDS",
    "Analysis",
    "Window",
    "analyse",
    "read_people",
    "require_pulse",
]
