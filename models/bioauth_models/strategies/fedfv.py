"""Fair averaging (Wang et al., 2021), between sites.

Projecting one sum off another adds a multiple of it, so the outcome is a weight for each site, and
anyone can verify the step. Sites that sit a round out have no say, unlike in the paper.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth_models.strategies.base import Batch, ClosingRound, Review, Statistic, Strategy
from bioauth_models.strategies.losses import beats_and_losses, loss_sums

_LOSS = "statistics.loss"
_MAX_STRETCH = 10.0


@dataclass(frozen=True)
class FedFv(Strategy):
    name: ClassVar[str] = "fedfv"
    family: ClassVar[str] = "aggregation"
    summary: ClassVar[str] = "Removes conflicts between sites' gradients, favouring the worst off."
    reveals: ClassVar[str] = "sites"
    discloses: ClassVar[str] = "each site's noised gradient and mean loss"

    alpha: float = 0.1
    """The share of sites, those with the highest loss, whose gradients stay whole."""

    def statistics(self, task: str, classes: int, width: int) -> tuple[Statistic, ...]:
        return (Statistic(_LOSS, 2, share=0.02),)

    def measure(self, batch: Batch) -> dict[str, Floats]:
        return {_LOSS: loss_sums(batch)}

    def review(self, closed: ClosingRound) -> Review:
        if len(closed.sites) < 2:
            return Review({})
        gradients, sizes = closed.gradients, closed.sizes
        losses = beats_and_losses(closed.statistic(_LOSS))[1]
        mix = sizes @ projections(gradients, losses, self.alpha)
        plain, fair = (float(np.linalg.norm(each @ gradients)) for each in (sizes, mix))
        stretch = min(plain / max(fair, 1e-12), _MAX_STRETCH)
        return Review({}, stretch * mix / sizes)


def projections(gradients: Floats, losses: Floats, alpha: float) -> Floats:
    """Row i, times `gradients`, is site i's gradient once it is projected off its conflicts.

    The site with the highest loss is projected off last, so nothing ends in conflict with it.
    """
    products, order = gradients @ gradients.T, np.argsort(losses, kind="stable")
    mixes = np.eye(len(order))
    for site in order[: len(order) - int(alpha * len(order))]:
        for other in order:
            overlap = mixes[site] @ products[other]
            if other != site and overlap < 0:
                mixes[site, other] -= overlap / products[other, other]
    return mixes
