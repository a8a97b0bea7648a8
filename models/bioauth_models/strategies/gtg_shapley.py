"""Guided truncation gradient Shapley (Liu et al., 2022), between sites.

A coalition's model is rebuilt from its sites' sums, with no retraining. The server has no beats
to test it on, so it uses virtual features.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth_models.strategies.base import HEAD, ClosingRound, Review
from bioauth_models.strategies.moments import Imagining
from bioauth_models.strategies.softmax import errors_and_losses

_LEAST_ORDERS, _MAX_ORDERS = 40, 200
_SETTLED = 0.02


@dataclass(frozen=True)
class GtgShapley(Imagining):
    name: ClassVar[str] = "gtg-shapley"
    family: ClassVar[str] = "contribution"
    summary: ClassVar[str] = "Scores each site by what it adds to others. Learns as fedavg does."
    misfit: ClassVar[str] = "the server would need wearers' raw beats to test each coalition on"
    reveals: ClassVar[str] = "sites"
    discloses: ClassVar[str] = "what ccvr does, and each site's score"

    moment_share: float = 0.3
    shrinkage: float = 1.0
    """A sphere, or a noisy site would earn credit for the scatter that it added itself."""
    tolerance: float = 1e-4
    """A gain in utility that is too small to share out."""

    def review(self, closed: ClosingRound) -> Review:
        if not closed.sites:
            return Review(closed.notes)
        features, labels = self.virtual_features(closed.stepped(np.ones(len(closed.sites))))

        def utility(coalition: frozenset[int]) -> float:
            """The mean chance that it gives the right person."""
            logits = features @ closed.coalition(sorted(coalition))[HEAD].T
            return float(np.exp(-errors_and_losses(logits, labels)[1]).mean())

        values = shapley_values(utility, len(closed.sites), self.tolerance)
        return Review(closed.notes_with(contribution=closed.noted("contribution") + values))


def shapley_values(
    utility: Callable[[frozenset[int]], float], players: int, tolerance: float
) -> Floats:
    """Sampled orders, each player leading in turn, cut short once there is nothing left to gain."""
    worth, random = cache(utility), np.random.default_rng(0)
    nothing, everything = worth(frozenset()), worth(frozenset(range(players)))
    totals, estimate, orders = np.zeros(players), np.zeros(players), 0
    while abs(everything - nothing) > tolerance and orders < _MAX_ORDERS:
        for leader in range(players):
            order = [leader, *(each for each in random.permutation(players) if each != leader)]
            reached = nothing
            for count, player in enumerate(order, start=1):
                if abs(everything - reached) < tolerance:
                    break
                before, reached = reached, worth(frozenset(order[:count]))
                totals[player] += reached - before
        orders += players
        earlier, estimate = estimate, totals / orders
        change = np.abs(estimate - earlier).sum()
        if orders >= _LEAST_ORDERS and change <= _SETTLED * np.abs(estimate).sum():
            break
    return estimate
