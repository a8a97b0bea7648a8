"""Astraea's mediators (Duan et al., 2021): groups of devices whose classes add up evenly.

Each round seats one group at each site, until every device has had its turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth.internal.errors import InputError
from bioauth_models.strategies.base import (
    Batch,
    ClosingRound,
    Notes,
    Review,
    Seats,
    Statistic,
    Strategy,
)
from bioauth_models.strategies.histogram import histogram
from bioauth_models.strategies.selection import places_after, seats_by_site
from bioauth_protocol.records import MAX_REPORT_VALUES

_REPORT = "report.class_counts"


@dataclass(frozen=True)
class Astraea(Strategy):
    name: ClassVar[str] = "astraea"
    family: ClassVar[str] = "client selection"
    summary: ClassVar[str] = "Seats, in turn, groups of devices whose classes add up evenly."
    reveals: ClassVar[str] = "devices"
    discloses: ClassVar[str] = "each device's count of each class, with its own noise"
    participation: ClassVar[float] = 0.5

    report_share: float = 0.1

    def report(self, classes: int) -> Statistic:
        if classes > MAX_REPORT_VALUES:
            raise InputError(f"astraea takes up to {MAX_REPORT_VALUES} classes. Choose another.")
        return Statistic(_REPORT, classes, self.report_share)

    def measure(self, batch: Batch) -> dict[str, Floats]:
        return {_REPORT: histogram(batch)}

    def select(self, notes: Notes, devices: Sequence[str], least: int) -> Seats | None:
        def mediator(members: list[str], size: int) -> list[str]:
            held = np.maximum([notes["class_counts"][name] for name in members], 0)
            turns = np.array([notes["last_turn"][name] for name in members], dtype=float)
            # Those who have waited longest come first, and balance decides among them.
            total, chosen = np.zeros(held.shape[1]), []
            for _ in range(size):
                waiting = np.flatnonzero(turns == turns.min())
                best = waiting[distance_from_even(total + held[waiting]).argmin()]
                total, turns[best] = total + held[best], np.inf
                chosen.append(members[best])
            return chosen

        return seats_by_site(notes, devices, least, self.participation, mediator)

    def review(self, closed: ClosingRound) -> Review:
        held, reports = dict(closed.notes.get("class_counts", {})), closed.notes.get("reports", {})
        reports = reports | {name: reports.get(name, 0) + 1 for name in closed.reports}
        for name, report in closed.reports.items():
            mean = np.array(held.get(name, report))
            held[name] = (mean + (report - mean) / reports[name]).round(2).tolist()
        turn = closed.notes.get("turn", 0) + 1
        turns = closed.notes.get("last_turn", {}) | dict.fromkeys(
            [*closed.seats, *closed.reports], turn
        )
        notes = {"class_counts": held, "reports": reports, "turn": turn, "last_turn": turns}
        return Review(notes | {"places": places_after(closed)})


def distance_from_even(counts: Floats) -> Floats:
    """Each row's Kullback–Leibler divergence from the uniform distribution."""
    shares = (counts + 1e-9) / (counts + 1e-9).sum(axis=-1, keepdims=True)
    divergence: Floats = (shares * np.log(shares * counts.shape[-1])).sum(axis=-1)
    return divergence
