"""Cosine gradient Shapley values (Xu et al., 2021), between sites.

The paper compares each party with an aggregate that includes it. Among a few sites, pure noise
would score well by agreeing with itself, so a site is compared with the others alone.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats, unit
from bioauth_models.strategies.base import ClosingRound, Review, Strategy

_LEAST_REPUTATION = 1e-3


@dataclass(frozen=True)
class Cgsv(Strategy):
    name: ClassVar[str] = "cgsv"
    family: ClassVar[str] = "contribution"
    summary: ClassVar[str] = "Scores and weighs each site by how well it agrees with the rest."
    reveals: ClassVar[str] = "sites"
    discloses: ClassVar[str] = "each site's noised gradient and score"

    memory: float = 0.9

    def review(self, closed: ClosingRound) -> Review:
        if not closed.sites:
            return Review(closed.notes)
        gradients, sizes = closed.gradients, closed.sizes
        even = dict.fromkeys((site.id for site in closed.sites), 1 / len(sizes))
        before = closed.noted("reputation", even)
        directions = unit(gradients)
        others = before @ directions - before[:, None] * directions
        cosines = (directions * unit(others)).sum(axis=1)
        scored = self.memory * before + (1 - self.memory) * cosines
        reputation = _as_shares(scored)
        notes = closed.notes_with(
            cosine=cosines,
            reputation=reputation,
            contribution=closed.noted("contribution") + cosines,
        )
        # Every site's gradient is given the median length, so that shouting gains nothing.
        lengths = np.linalg.norm(gradients, axis=1)
        evened = np.median(lengths) / np.where(lengths > 0, lengths, np.inf)
        return Review(notes, _as_shares(before) * evened * sizes.sum() / sizes)


def _as_shares(scores: Floats) -> Floats:
    floored = np.maximum(scores, _LEAST_REPUTATION)
    shares: Floats = floored / floored.sum()
    return shares
