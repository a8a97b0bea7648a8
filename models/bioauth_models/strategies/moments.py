"""Each person's summed embedding and the fleet's second moment, and beats imagined from them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats, Ints, Tensors, unit
from bioauth_models.strategies.base import HEAD, Batch, Statistic, Strategy
from bioauth_models.strategies.histogram import COUNTS, counts, histogram

SUMS = "statistics.class_sums"
SECOND = "statistics.class_second_moment"
_DRAWS = 40


@dataclass(frozen=True)
class Imagining(Strategy):
    tasks: ClassVar[tuple[str, ...]] = ("roster",)
    discloses: ClassVar[str] = "each person's noised count and mean embedding, and one covariance"
    moment_share: float = 0.6
    shrinkage: float = 0.1
    """How far the covariance moves towards a sphere, which guards against drift and noise."""

    def statistics(self, task: str, classes: int, width: int) -> tuple[Statistic, ...]:
        return (
            Statistic(COUNTS, classes, 0.05 * self.moment_share),
            Statistic(SUMS, classes * width, 0.75 * self.moment_share),
            Statistic(SECOND, width * width, 0.2 * self.moment_share),
        )

    def measure(self, batch: Batch) -> dict[str, Floats]:
        return {
            COUNTS: histogram(batch),
            SUMS: np.eye(batch.classes)[batch.labels].T @ batch.embeddings,
            SECOND: batch.embeddings.T @ batch.embeddings,
        }

    def virtual_features(self, state: Tensors) -> tuple[Floats, Ints]:
        """As many for each person. People share a covariance: their own would be all noise."""
        classes, width = state[HEAD].shape
        sizes, sums = counts(state), state[SUMS].reshape(classes, width).astype(float)
        means = sums / np.maximum(sizes, np.linalg.norm(sums, axis=1))[:, None]
        second = state[SECOND].reshape(width, width)
        within = ((second + second.T) / 2 - (means.T * sizes) @ means) / sizes.sum()
        variances, axes = np.linalg.eigh(within)
        variances = np.maximum(variances, 0)
        variances = (1 - self.shrinkage) * variances + self.shrinkage * variances.mean()
        labels = np.repeat(np.arange(classes), _DRAWS)
        draws = np.random.default_rng(0).standard_normal((len(labels), width))
        return unit(means[labels] + (draws * np.sqrt(variances)) @ axes.T), labels
