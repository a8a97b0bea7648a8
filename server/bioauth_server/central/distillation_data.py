"""The operator's own recordings, for the distillation that follows an ascent."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from bioauth import Recording
from bioauth.internal.arrays import Floats
from bioauth.internal.errors import InputError, SignalError
from bioauth.internal.model import Model
from bioauth.internal.signal import analyse, read_people
from bioauth_models.unlearning import Examples
from bioauth_protocol.erasure_request import row_of

_BEATS_A_PERSON = 40
_MIN_PEOPLE = 4


def read_examples(folder: Path, removed: tuple[int, ...], *, roster: bool) -> Examples:
    """A subfolder for each person, named by label in a roster. Forgotten people are skipped."""
    model, beats = Model.load(None), {}
    for number, (name, files) in enumerate(read_people(folder).items()):
        if roster and not name.isdecimal():
            raise InputError(
                f"Name each subfolder of {folder} by its person's label, not {name!r}."
            )
        if not (roster and int(name) in removed):
            found = _beats(model, [recording for _, recording in files])
            if len(found) >= 2:
                beats[row_of(int(name), removed) if roster else number] = found
    if len(beats) < (1 if roster else _MIN_PEOPLE):
        raise InputError(f"{folder} holds too few people with a usable pulse to distil on.")
    labels = np.repeat(list(beats), list(map(len, beats.values())))
    return Examples(np.concatenate(list(beats.values())), labels)


def _beats(model: Model, recordings: list[Recording]) -> Floats:
    beats: list[Floats] = []
    for recording in recordings:
        with suppress(SignalError):
            beats.extend(analyse(model, recording).beats)
    return np.array(beats[:: max(len(beats) // _BEATS_A_PERSON, 1)][:_BEATS_A_PERSON])
