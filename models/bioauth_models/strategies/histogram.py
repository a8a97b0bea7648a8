"""The fleet's noised class counts, which several methods share."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats, Tensors
from bioauth_models.strategies.base import HEAD, Batch, Statistic, Strategy

COUNTS = "statistics.class_counts"


@dataclass(frozen=True)
class ClassCounts(Strategy):
    """The base of methods that need each class's count of beats."""

    discloses: ClassVar[str] = (
        "each class's noised count of beats, which is one device's if it alone holds the class"
    )
    count_share: float = 0.04

    def statistics(self, task: str, classes: int, width: int) -> tuple[Statistic, ...]:
        return (Statistic(COUNTS, classes, self.count_share),)

    def measure(self, batch: Batch) -> dict[str, Floats]:
        return {COUNTS: histogram(batch)}

    def learning_rate_scale(self, state: Tensors) -> float:
        """In a roster, a longer step would swell the small classes' rows with noise."""
        if HEAD in state:
            return 1.0
        return float(1 / np.average(self.class_weights(state), weights=counts(state)))


def histogram(batch: Batch) -> Floats:
    return np.bincount(batch.labels, minlength=batch.classes).astype(float)


def counts(state: Tensors) -> Floats:
    """Floored at the size of the most negative one, which shows how large the noise is."""
    noised = state[COUNTS].astype(float)
    floored: Floats = np.maximum(noised, max(-noised.min(), 1.0))
    return floored


def effective_weights(beats: Floats, beta: float, reference: float) -> Floats:
    """Inverse to each class's effective number of beats (Cui et al., 2019).

    Weights cost signal, so classes up to the `reference` quantile keep a weight of 1.
    """
    effective = (1 - beta**beats) / (1 - beta)
    full = np.sort(effective)[int(reference * (len(effective) - 1))]
    weights: Floats = np.minimum(full / effective, 1)
    return weights
