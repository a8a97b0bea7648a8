"""The growing delay after failed attempts, and a clock that is hard to cheat."""

import math
import os
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bioauth.internal.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Lockout:
    """After `attempts` failures in a row, wait `delay` seconds, doubled by each further failure."""

    attempts: int = 5
    delay: float = 30.0
    max_delay: float = 86_400.0

    def __post_init__(self) -> None:
        try:
            valid = isinstance(self.attempts, int) and self.attempts >= 1
            valid = valid and 0 < self.delay <= self.max_delay < math.inf
        except TypeError:
            valid = False
        if not valid:
            raise InputError("A lockout needs attempts ≥ 1, and 0 < delay ≤ max_delay in seconds.")


@dataclass(frozen=True)
class Instant:
    """A moment on two clocks: the wall's, and a steady one that started with `boot`."""

    wall: float
    boot: str
    uptime: float

    def since(self, earlier: "Instant") -> float:
        """Seconds passed. The wall clock, which can be set, counts only across a restart."""
        if self.boot == earlier.boot:
            return max(self.uptime - earlier.uptime, 0.0)
        return max(self.wall - earlier.wall, self.uptime)


def seconds_to_wait(lockout: Lockout, failures: int, last: Instant | None, now: Instant) -> float:
    if last is None or failures < lockout.attempts:
        return 0.0
    doublings = min(failures - lockout.attempts, 64)
    delay = min(lockout.delay * 2.0**doublings, lockout.max_delay)
    return max(delay - now.since(last), 0.0)


def system_clock() -> Instant:
    if sys.platform == "linux" and (boot := _linux_boot_id()):
        # Unlike the monotonic clock, this one runs on while the device sleeps.
        return Instant(time.time(), boot, time.clock_gettime(time.CLOCK_BOOTTIME))
    process, started = _process_start()
    return Instant(time.time(), process, time.monotonic() - started)


@cache
def _linux_boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


@cache
def _process_start() -> tuple[str, float]:
    return os.urandom(16).hex(), time.monotonic()
