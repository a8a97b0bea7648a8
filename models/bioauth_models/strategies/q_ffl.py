"""q-fair learning (Li et al., 2020): a device's gradient counts by its loss to the power q.

A device can't scale by its own loss, since one beat would then move the whole update. It reports
the loss with noise, and the next plan hands it back as the weight of its seat.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth_models.strategies.base import (
    Batch,
    ClosingRound,
    Notes,
    Review,
    Seats,
    Statistic,
    Strategy,
)
from bioauth_models.strategies.losses import beats_and_losses, loss_sums

_REPORT = "report.loss"


@dataclass(frozen=True)
class QFfl(Strategy):
    name: ClassVar[str] = "q-ffl"
    family: ClassVar[str] = "local objective"
    summary: ClassVar[str] = "Gives more weight to the devices with a higher loss."
    reveals: ClassVar[str] = "devices"
    discloses: ClassVar[str] = "each device's count of beats and mean loss, with its own noise"

    q: float = 0.3
    size_power: float = 0.0
    """At 0 the objective counts each device once, and at 1 each beat."""
    report_share: float = 0.2
    memory: float = 0.9
    """Weights come a round late, so they swing unless the losses are smoothed."""
    least_weight: float = 0.01
    reference: float = 0.6
    """The share of devices that keep a weight of 1, since a lower one costs signal."""

    def report(self, classes: int) -> Statistic:
        return Statistic(_REPORT, 2, self.report_share)

    def measure(self, batch: Batch) -> dict[str, Floats]:
        return {_REPORT: loss_sums(batch)}

    def select(self, notes: Notes, devices: Sequence[str], least: int) -> Seats | None:
        weights = notes.get("weights")
        return {name: weights.get(name, 1.0) for name in devices} if weights else None

    def seat_pace(self, weights: Floats) -> float:
        """In part only: the worst device would otherwise take a step meant for all."""
        return float(weights.mean() ** -0.5)

    def review(self, closed: ClosingRound) -> Review:
        sums = dict(closed.notes.get("loss_sums", {}))
        for name, report in closed.reports.items():
            past = np.array(sums.get(name, report))
            sums[name] = (self.memory * past + (1 - self.memory) * report).tolist()
        if not closed.reports:
            return Review(closed.notes)
        names = sorted(sums)
        beats, losses = beats_and_losses(np.array([sums[name] for name in names]))
        shares = self.shares(names, beats, losses, closed.notes)
        # An update is a sum over beats, so a share of the objective is spread over them.
        per_beat = shares / beats
        full = np.quantile(per_beat[per_beat > 0], 1 - self.reference)
        weights = np.clip(per_beat / full, self.least_weight, 1)
        return Review(
            {
                "loss_sums": sums,
                "shares": dict(zip(names, shares.tolist(), strict=True)),
                "weights": dict(zip(names, weights.tolist(), strict=True)),
            }
        )

    def shares(self, names: list[str], beats: Floats, losses: Floats, notes: Notes) -> Floats:
        """Each device's part of the objective's gradient."""
        pulls = beats**self.size_power * (losses / losses.max()) ** self.q
        shares: Floats = pulls / pulls.sum()
        return shares
