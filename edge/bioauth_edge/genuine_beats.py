"""Taking from a recording only the beats that are the wearer's."""

from dataclasses import dataclass

import numpy as np

from bioauth import Recording
from bioauth.internal.arrays import Floats
from bioauth.internal.authentication import Probe, PulseVerifier
from bioauth.internal.errors import InputError, NotRecognized, SignalError

MAX_SECONDS = 3600
MAX_BEATS = 400
_MAX_WINDOWS = 60
_LEAST_WINDOWS = 3
_MAX_ANCHOR_WINDOWS = 6


@dataclass(frozen=True)
class Harvest:
    channel: str
    anchor: Floats
    beats: Floats
    """All later than the anchor's."""


def harvest(gate: PulseVerifier, user: str, recording: Recording) -> Harvest:
    """The whole must unlock the key, as one counted attempt. Then each 10 s must match too."""
    if isinstance(recording, Recording) and recording.seconds > MAX_SECONDS + 1:
        raise InputError("A training recording may last an hour. Add it in parts.")
    whole = Probe(recording, gate.store.read(user).channel)
    gate.attempt(user, whole)
    analysis = whole.under(gate.model)
    verified = []
    for index in _evenly(len(analysis.usable), _MAX_WINDOWS):
        window = analysis.usable[index]
        try:
            part = Probe(Recording(window.samples, recording.rate), None)
            gate.attempt(user, part, counted=False)
        except (NotRecognized, SignalError):
            continue
        verified.append(window.output.beats[window.output.beat_kept])
    if len(verified) < _LEAST_WINDOWS:
        raise SignalError(
            f"Training needs {_LEAST_WINDOWS} stretches of 10 s that match the wearer, and this "
            f"has {len(verified)}. Record a few still minutes.",
            code="too_short",
        )
    split = min(len(verified) // 3, _MAX_ANCHOR_WINDOWS)
    beats = np.concatenate(verified[split:])
    anchor = np.concatenate(verified[:split])
    return Harvest(analysis.channel, anchor, beats[_evenly(len(beats), MAX_BEATS)])


def _evenly(count: int, most: int) -> list[int]:
    return [index * count // min(count, most) for index in range(min(count, most))]
