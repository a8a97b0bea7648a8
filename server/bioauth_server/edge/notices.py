"""What devices say of why they send no update.

A notice is unsigned, since signing would trouble the wearer. So it can explain empty rounds and
space them out, but it never ends a round or excludes a device.
"""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable

_LIFETIME_SECONDS = 2 * 24 * 3600


class Notices:
    """The latest from each registered device, in memory. Safe to share between threads."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._latest: OrderedDict[bytes, tuple[tuple[str, int], float]] = OrderedDict()
        self._counts: Counter[tuple[str, int]] = Counter()

    def add(self, device: bytes, code: str, round_number: int) -> None:
        kind = (code, round_number if code == "ready" else 0)  # the next round answers "ready"
        with self._lock:
            self._remove(device)
            self._latest[device] = kind, self._clock()
            self._counts[kind] += 1

    def withdraw(self, device: bytes) -> None:
        with self._lock:
            self._remove(device)

    def counts(self, round_number: int) -> dict[str, int]:
        """How many devices stand by each code, while `round_number` is the latest round."""
        oldest = self._clock() - _LIFETIME_SECONDS
        with self._lock:
            while self._latest and next(iter(self._latest.values()))[1] < oldest:
                self._remove(next(iter(self._latest)))
            self._counts = +self._counts
            return {
                code: count
                for (code, number), count in self._counts.items()
                if code != "ready" or number == round_number
            }

    def _remove(self, device: bytes) -> None:
        if earlier := self._latest.pop(device, None):
            self._counts[earlier[0]] -= 1
