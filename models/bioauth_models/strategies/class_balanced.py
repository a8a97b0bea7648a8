"""Effective-number weights (Cui et al., 2019) and logit adjustment (Menon et al., 2021)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats, Tensors
from bioauth_models.strategies.base import BEATS, HEAD, FederationShape, Statistic
from bioauth_models.strategies.histogram import COUNTS, ClassCounts, counts, effective_weights

# A group's count spans many devices, so a small share measures it well.
_FLEET_SHARE = 0.01
# The step makes up for a group's weight, and scales the noise with it.
_MIN_GROUP_WEIGHT = 0.1


@dataclass(frozen=True)
class ClassBalanced(ClassCounts):
    name: ClassVar[str] = "class-balanced"
    family: ClassVar[str] = "class-balanced aggregation"
    summary: ClassVar[str] = "Weighs down large classes and, in a fleet, heavy wearers."

    count_share: float = 0.06
    beta: float = 0.9999
    reference: float = 0.6
    prior_strength: float = 1.0

    def statistics(self, task: str, classes: int, width: int) -> tuple[Statistic, ...]:
        if task == "roster":
            return super().statistics(task, classes, width)
        return (Statistic(COUNTS, classes, _FLEET_SHARE),)

    def why_inactive(self, shape: FederationShape) -> str | None:
        if shape.task == "roster":
            return None
        rest = "It is fedavg, apart from its cap on heavy wearers."
        if shape.classes == 1:
            return f"it has one group, and so nothing to balance. {rest} Declare groups."
        if not shape.allows_weights:
            return (
                f"a minimum cohort of {shape.min_cohort} leaves no room to weigh groups. {rest} "
                f"Raise that size well above {shape.effective_cohort}."
            )
        return None

    def class_weights(self, state: Tensors) -> Floats:
        beats = counts(state)
        if HEAD in state:
            return effective_weights(beats, self.beta, self.reference)
        # Groups are levelled to the smallest that has a wearer's worth of beats. Beats of different
        # people don't overlap as one person's do, so the effective number is near the count.
        populated = beats >= min(state[BEATS].item() / 2, beats.max())
        weights = np.ones(len(beats))
        weights[populated] = effective_weights(beats[populated], 1 - 0.1 / beats.sum(), reference=0)
        return np.maximum(weights, _MIN_GROUP_WEIGHT)

    def logit_offsets(self, state: Tensors) -> Floats:
        """The log-prior that is left once the weights have had their effect."""
        return self.prior_strength * np.log(counts(state) * self.class_weights(state))

    def max_update_norm(self, state: Tensors) -> float:
        """The typical device's count of beats, which only a heavier wearer's update can exceed.

        Dividing by a device's own count would even wearers out exactly, but double the sensitivity.
        """
        return max(float(state[BEATS].item()), 1.0)
