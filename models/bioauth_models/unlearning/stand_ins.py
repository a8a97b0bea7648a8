"""Synthetic beats for the server's stage, so that an operator needs nobody's recordings."""

from functools import cache

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_models.beats import kept_beats
from bioauth_models.unlearning.base import Examples

_FIRST_NUMBER = 7_000_000  # clear of the people whom pretraining, demos and tests use
_PEOPLE = 48
_SECONDS = 8
_RATE = 64.0
# Without these a model makes no errors, and so the gate would see no damage.
_DRIFT, _NOISE = 0.2, 0.03


@cache
def synthetic_examples() -> Examples:
    beats = [_two_occasions(SyntheticPerson.numbered(_FIRST_NUMBER + n)) for n in range(_PEOPLE)]
    return Examples(np.concatenate(beats), np.repeat(np.arange(_PEOPLE), list(map(len, beats))))


def _two_occasions(person: SyntheticPerson) -> Floats:
    recordings = (
        person.later(occasion, _DRIFT).samples(_SECONDS, rate=_RATE, sitting=occasion, noise=_NOISE)
        for occasion in (0, 1)
    )
    return np.concatenate([kept_beats(samples, _RATE)[0] for samples in recordings])
