"""Timing rivals side by side, on a machine that may be doing other things."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

_LEAST_TURNS = 3


@dataclass(frozen=True)
class Figure:
    """One row of the table, with its target as a lower or an upper bound."""

    name: str
    meaning: str
    value: float | None
    """None if it couldn't be measured, and `detail` then says why."""
    detail: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def holds(self) -> bool | None:
        if self.value is None:
            return None
        too_low = self.at_least is not None and not self.value >= self.at_least
        too_high = self.at_most is not None and not self.value <= self.at_most
        return not (too_low or too_high)


@dataclass(frozen=True)
class Measured:
    figures: list[Figure]
    raw: Mapping[str, float] = field(default_factory=dict)
    """The times and sizes behind the ratios. Each name ends in its unit."""


def best_seconds(
    rivals: Mapping[str, Callable[[], object]],
    seconds: float,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """Each rival's best time, from taking turns for about `seconds` after one untimed call.

    Other programs can only add time, and turns expose every rival to the same ones.
    """
    for work in rivals.values():
        work()
    best = dict.fromkeys(rivals, math.inf)
    deadline, turns = time.monotonic() + seconds, 0
    while turns < _LEAST_TURNS or time.monotonic() < deadline:
        for name, work in rivals.items():
            began = clock()
            work()
            best[name] = min(best[name], clock() - began)
        turns += 1
    return best


def beside(ours: float, theirs: float) -> str:
    return f"{1000 * ours:.3g} ms beside {1000 * theirs:.3g} ms"


def in_seconds(times: Mapping[str, float]) -> dict[str, float]:
    return {f"{name}_seconds": value for name, value in times.items()}
