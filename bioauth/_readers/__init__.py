"""Reading PPG files as devices and people write them."""

import os
import stat
from pathlib import Path

from bioauth._readers.binary import read_edf, read_npy, read_wfdb
from bioauth._readers.source import Source, unknown_format
from bioauth._readers.text import read_text
from bioauth._signal.limits import as_rate, check_rates_agree
from bioauth._signal.recording import Recording
from bioauth.internal.errors import InputError, SignalError

MAX_FILE_BYTES = 2 * 2**30

_NOT_READ = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
    b"\x1f\x8b": "compressed; unpack it first",
    b"\xfd7zXZ": "compressed; unpack it first",
    b"MATLAB": "a MATLAB file; save the signal as CSV",
    b"\x89HDF": "an HDF5 file; save the signal as CSV",
    b"%PDF": "a PDF",
}


def read_recording(
    path: str | os.PathLike[str], *, rate: float | None = None, channel: str | None = None
) -> Recording:
    """Read a PPG file: a text table or a device's text export, WFDB, EDF or .npy.

    Pass `rate`, in Hz, only if the file doesn't say; one that the file contradicts is refused.
    `channel` names the pulse column, which is otherwise chosen by name and then by quality.
    """
    return read_with_format(path, rate=rate, channel=channel)[0]


def read_with_format(
    path: str | os.PathLike[str], *, rate: float | None = None, channel: str | None = None
) -> tuple[Recording, str]:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError("Pass the path of a file. For samples, use Recording(samples, rate=...).")
    rate = None if rate is None else as_rate(rate)
    try:
        source = _read(Path(path), rate, channel)
        if rate is not None and source.rate is not None:
            check_rates_agree(rate, source.rate, "the file says")
        recording = Recording(
            source.columns, source.rate or rate, timestamps=source.timestamps, channel=channel
        )
    except OSError as error:
        raise InputError(
            f"Can't read {error.filename or path}: {error.strerror}. Check the path.",
            code="unreadable_file",
        ) from error
    except (InputError, SignalError) as error:
        raise type(error)(f"{path}: {error}", code=error.code) from error
    return recording, source.format


def _read(path: Path, rate: float | None, channel: str | None) -> Source:
    header = path.with_suffix(".hea") if path.name else path
    if path.suffix.lower() == ".hea":
        header = path
    if (path == header or path.suffix.lower() in ("", ".dat")) and header.is_file():
        _check_file(header)
        return read_wfdb(header, channel)
    _check_file(path)
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(b"\x93NUMPY"):
        return read_npy(path, rate, channel)
    if start.startswith((b"0       ", b"\xffBIOSEMI")) and not {*b"\r\n"} & {*start}:
        return read_edf(path, channel)
    for magic, kind in _NOT_READ.items():
        if start.startswith(magic):
            raise unknown_format(f"this is {kind}")
    return read_text(path, rate, channel)


def _check_file(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(
            "This is a folder or a device. Pass the PPG file itself.", code="unreadable_file"
        )
    if status.st_size > MAX_FILE_BYTES:
        raise InputError(
            f"The file is over the size limit of {MAX_FILE_BYTES >> 30} GiB. Split it.",
            code="too_large",
        )
