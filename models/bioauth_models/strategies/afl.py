"""Agnostic learning (Mohri et al., 2019): the worst device's loss, which q-FFL nears as q grows."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth_models.strategies.base import Notes
from bioauth_models.strategies.q_ffl import QFfl


@dataclass(frozen=True)
class Afl(QFfl):
    name: ClassVar[str] = "afl"
    summary: ClassVar[str] = "Moves weight, round by round, to the devices that fare worst."

    ascent: float = 0.05

    def shares(self, names: list[str], beats: Floats, losses: Floats, notes: Notes) -> Floats:
        before = np.array([notes.get("shares", {}).get(name, 1 / len(names)) for name in names])
        return onto_simplex(before + self.ascent * losses / len(names))


def onto_simplex(point: Floats) -> Floats:
    """The nearest point whose values are at least 0 and add up to 1."""
    excess = (np.cumsum(np.sort(point)[::-1]) - 1) / np.arange(1, len(point) + 1)
    projected: Floats = np.maximum(point - excess.max(), 0)
    return projected
