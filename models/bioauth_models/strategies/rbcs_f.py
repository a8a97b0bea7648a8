"""Selection with a participation floor (Huang et al., 2021).

A queue grows for each device that is seated less than the floor, and a bandit learns who is slow.
The central server never sees when an update came, so slow here means missing deadlines.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from bioauth_models.strategies.base import ClosingRound, Notes, Review, Seats, Strategy
from bioauth_models.strategies.selection import places_after, seats_by_site


@dataclass(frozen=True)
class RbcsF(Strategy):
    name: ClassVar[str] = "rbcs-f"
    family: ClassVar[str] = "selection"
    summary: ClassVar[str] = "Prefers devices that deliver, but seats each at least so often."
    discloses: ClassVar[str] = "the fleet's noised gradient, and who missed a round"
    participation: ClassVar[float] = 0.6

    floor: float = 0.4
    """The share of rounds that each device is owed. It must be below `participation`."""
    haste: float = 2.0
    """The paper's V: how long a queue the worst miss rate in a round outweighs."""
    exploration: float = 0.3

    def select(self, notes: Notes, devices: Sequence[str], least: int) -> Seats | None:
        def choose(members: list[str], size: int) -> list[str]:
            queues = notes["queues"]
            misses = {name: self._hopeful_miss_rate(*notes["record"][name]) for name in members}
            by_queue = sorted(members, key=lambda name: (-queues[name], misses[name]))
            options = []
            # For each miss rate that could be the worst, the longest queues within it are best.
            for worst in sorted(set(misses.values())):
                chosen = [name for name in by_queue if misses[name] <= worst][:size]
                if len(chosen) == size:
                    options.append((self.haste * worst - sum(map(queues.get, chosen)), chosen))
            return min(options)[1]

        return seats_by_site(notes, devices, least, self.participation, choose)

    def review(self, closed: ClosingRound) -> Review:
        places = places_after(closed)
        queues, record = dict(closed.notes.get("queues", {})), dict(closed.notes.get("record", {}))
        delivered = {name for site in closed.sites for name in site.devices}
        for name in places:
            seated = not closed.seats or name in closed.seats
            queues[name] = max(queues.get(name, 0.0) + self.floor - seated, 0.0)
            seats, missed = record.get(name, (0, 0))
            record[name] = [seats + seated, missed + (seated and name not in delivered)]
        return Review({"places": places, "queues": queues, "record": record})

    def _hopeful_miss_rate(self, seats: int, missed: int) -> float:
        return max(missed / seats - self.exploration / math.sqrt(seats), 0.0)
