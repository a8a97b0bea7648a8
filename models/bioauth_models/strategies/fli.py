"""The federated learning incentiviser (Yu et al., 2020), between sites.

Each round shares out a budget of 1. A site's claim grows with its contribution, with the costs
that it hasn't yet been repaid, and with how long it has waited for them.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from bioauth_models.strategies.base import ClosingRound, Review
from bioauth_models.strategies.cgsv import Cgsv


@dataclass(frozen=True)
class Fli(Cgsv):
    name: ClassVar[str] = "fli"
    family: ClassVar[str] = "incentive"
    summary: ClassVar[str] = "As cgsv, and shares out a budget by contribution, cost and waiting."
    discloses: ClassVar[str] = "each site's noised gradient, score and payouts"

    cost: float = 0.5
    """What a round costs all sites together, in budgets. Each bears it by its devices."""
    merit: float = 1.0
    """The paper's ω: the weight of contribution against debts."""

    def review(self, closed: ClosingRound) -> Review:
        review = super().review(closed)
        if not closed.sites:
            return review
        scored = replace(closed, notes=review.notes)
        worth = np.maximum(scored.noted("cosine"), 0)
        costs = np.where(worth > 0, self.cost * closed.sizes / closed.sizes.sum(), 0)
        regret, waiting = scored.noted("regret"), scored.noted("waiting")
        overdue = np.where(regret > 0, costs, 0)
        claims = self.merit * worth + regret + costs + waiting + overdue
        payouts = claims / max(float(claims.sum()), 1e-12)
        notes = scored.notes_with(
            regret=np.maximum(regret + costs - payouts, 0),
            waiting=np.maximum(waiting + overdue - payouts, 0),
            paid=scored.noted("paid") + payouts,
        )
        return Review(notes, review.weights)
