"""Effective-number weights (Cui et al., 2019) and logit adjustment (Menon et al., 2021)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth._arrays import Floats, Tensors
from bioauth_models.strategies.base import PULL, Statistic, rounds_in
from bioauth_models.strategies.histogram import Counting, counts, effective_weights

_PULL_SHARE = 0.01
# Room above the typical device's pull, so that a fleet of equal wearers is left alone.
_PULL_ROOM = 1.5


@dataclass(frozen=True)
class ClassBalanced(Counting):
    name: ClassVar[str] = "class-balanced"
    family: ClassVar[str] = "class-balanced aggregation"
    summary: ClassVar[str] = "Weighs down large classes and, in a fleet, heavy wearers."

    beta: float = 0.9999
    reference: float = 0.5
    prior_strength: float = 1.0

    def statistics(self, task: str, classes: int, width: int) -> tuple[Statistic, ...]:
        if task == "roster":
            return super().statistics(task, classes, width)
        # A group's count spans many devices, so a small share measures it well.
        (groups,) = Counting(count_share=_PULL_SHARE).statistics(task, classes, width)
        return (groups, Statistic(PULL, 1, _PULL_SHARE))

    def class_weights(self, state: Tensors) -> Floats:
        return effective_weights(counts(state), self.beta, self.reference)

    def offsets(self, state: Tensors) -> Floats:
        """The log-prior that is left once the weights have had their effect."""
        return self.prior_strength * np.log(counts(state) * self.class_weights(state))

    def radius(self, state: Tensors) -> float:
        return max(_PULL_ROOM * float(state[PULL].item()), 1.0) if rounds_in(state) else np.inf
