"""A folder of people: a subfolder for each, with a file for each recording."""

import os
import re
from pathlib import Path

from bioauth._readers import read_recording
from bioauth._signal.recording import Recording
from bioauth.internal.errors import BioAuthError, InputError
from bioauth.internal.progress import note, track

_LAYOUT = "Give each person a subfolder, with one file for each recording."
_CLUTTER = re.compile(r"[.~].*|__MACOSX|thumbs\.db|desktop\.ini|(readme|licen[cs]e)\b.*", re.I)
# What an Empatica session holds beside BVP.csv. Its files have no header to tell them apart by.
_EMPATICA_OTHERS = {"acc.csv", "eda.csv", "hr.csv", "ibi.csv", "temp.csv", "tags.csv", "info.txt"}
_NOT_PPG = {"unknown_format", "heart_rate_not_ppg"}


def read_people(
    folder: str | os.PathLike[str], *, rate: float | None = None, channel: str | None = None
) -> dict[str, list[tuple[Path, Recording]]]:
    """Everyone's recordings, in order of name, with 'day2' before 'day10'.

    A file that is plainly not PPG is skipped with a note. Any other that can't be read is an error.
    """
    root = Path(folder)
    if not root.is_dir():
        raise InputError(f"{root} isn't a folder. {_LAYOUT}", code="unreadable_file")
    files = [
        (person.name, path)
        for person in _listing(root)
        if person.is_dir()
        for path in _recordings_in(person)
    ]
    people: dict[str, list[tuple[Path, Recording]]] = {}
    for person, path in track(files, "reading"):
        try:
            recording = read_recording(path, rate=rate, channel=channel)
        except BioAuthError as error:
            if error.code not in _NOT_PPG:
                raise
            note(f"skipped {error}")
        else:
            people.setdefault(person, []).append((path, recording))
    if not people:
        raise InputError(f"{root} holds no recordings. {_LAYOUT}", code="no_recordings")
    return people


def _recordings_in(folder: Path) -> list[Path]:
    entries = _listing(folder)
    names = {entry.name.lower() for entry in entries}
    paths = []
    for entry in entries:
        if entry.is_dir():
            paths += [] if entry.is_symlink() else _recordings_in(entry)
        elif not (
            ("bvp.csv" in names and entry.name.lower() in _EMPATICA_OTHERS)
            or (entry.suffix.lower() == ".dat" and f"{entry.stem.lower()}.hea" in names)
        ):
            paths.append(entry)
    return paths


def _listing(folder: Path) -> list[Path]:
    def natural(path: Path) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name

    try:
        return sorted((p for p in folder.iterdir() if not _CLUTTER.fullmatch(p.name)), key=natural)
    except OSError as error:
        raise InputError(
            f"Can't list {folder}: {error.strerror}.", code="unreadable_file"
        ) from error
