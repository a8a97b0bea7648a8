"""CGSV's reward (Xu et al., 2021): a site gets as much of each step as its reputation earns."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth_models.strategies.base import HEAD, ClosingRound, Review
from bioauth_models.strategies.cgsv import Cgsv


@dataclass(frozen=True)
class CgsvRewards(Cgsv):
    name: ClassVar[str] = "cgsv-rewards"
    family: ClassVar[str] = "reward"
    summary: ClassVar[str] = "As cgsv, and keeps for each site a roster graded by its score."
    tasks: ClassVar[tuple[str, ...]] = ("roster",)
    misfit: ClassVar[str] = "every result would hold a whole network for each site"
    discloses: ClassVar[str] = "each site's noised gradient, score and graded roster"

    altruism: float = 1.0
    """The paper's β. The larger it is, the more alike the rewards."""

    def review(self, closed: ClosingRound) -> Review:
        review = super().review(closed)
        if review.weights is None:
            return review
        step = (closed.stepped(review.weights)[HEAD] - closed.state[HEAD]).ravel()
        scored = replace(closed, notes=review.notes)
        earned = np.tanh(self.altruism * scored.noted("reputation"))
        quotas = earned / earned.max()
        first = {site.id: closed.state[HEAD].ravel() for site in closed.sites}
        rosters = scored.noted("roster", first) + [graded(step, quota) for quota in quotas]
        return Review(scored.notes_with(quota=quotas, roster=rosters.round(5)), review.weights)


def graded(step: Floats, quota: float) -> Floats:
    """That share of the step's values, largest first, and zeros for the rest."""
    kept = np.argsort(-np.abs(step), kind="stable")[: int(quota * len(step))]
    sparse = np.zeros(len(step))
    sparse[kept] = step[kept]
    return sparse
