"""What a task must offer to be unlearned.

An ascent is a vector within the unit ball: the server scales it by the radius, so it still
applies if a round closes while it travels.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bioauth.internal.arrays import Floats, Ints, Tensors
from bioauth_models.tasks.base import LocalData


@dataclass(frozen=True)
class Examples:
    """Labelled beats that the server holds. None of them may be among those to forget."""

    beats: Floats
    labels: Ints
    """Rows for a roster; for a fleet, any numbering of people."""

    def parts(self) -> "tuple[Examples, Examples]":
        """Each label's first half, and its second."""
        early = np.zeros(len(self.labels), dtype=bool)
        for label in np.unique(self.labels):
            early[np.array_split(np.flatnonzero(self.labels == label), 2)[0]] = True
        return (
            Examples(self.beats[early], self.labels[early]),
            Examples(self.beats[~early], self.labels[~early]),
        )


class Course(Protocol):
    """The server's side of one request. The published model is the teacher."""

    def moved(self, strength: float) -> Tensors:
        """The published model after the ascent, at this share of the radius."""

    def taught(self, student: Tensors) -> Tensors:
        """The student after distillation."""

    def quality(self, state: Tensors) -> float:
        """From 0 to 1, on examples that the distillation doesn't use."""


class Unlearner(Protocol):
    @property
    def steps(self) -> int:
        """Of the ascent. Each is one Gaussian mechanism."""

    def rows(self, state: Tensors) -> int:
        """How many people have a row of their own."""

    def without_row(self, state: Tensors, row: int) -> Tensors:
        """The state less one row and every statistic about it. Later rows move up by one."""

    def size(self, state: Tensors) -> int:
        """The length of an ascent."""

    def gradient(self, state: Tensors, ascent: Floats, data: LocalData) -> Floats:
        """Device: the loss's gradient after `ascent`. One beat moves it by at most 1."""

    def course(self, state: Tensors, ascent: Floats, row: int, examples: Examples | None) -> Course:
        """Server: `row` is the wearer's. With no examples, it makes synthetic ones."""
