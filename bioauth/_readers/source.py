"""What every reader returns: a file's columns, and what it says of their timing."""

from dataclasses import dataclass

from bioauth.internal.arrays import Floats
from bioauth.internal.errors import InputError


@dataclass(frozen=True)
class Source:
    format: str
    columns: dict[str, Floats]
    rate: float | None = None
    timestamps: Floats | None = None


def unknown_format(cause: str) -> InputError:
    return InputError(
        f"Unknown format: {cause}. Give a text table such as CSV, or a WFDB, EDF or .npy file.",
        code="unknown_format",
    )
