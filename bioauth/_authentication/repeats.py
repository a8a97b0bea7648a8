"""Noticing samples that a stream has sent before, as a clip on a loop does."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from bioauth.internal.arrays import Floats

_SPAN_SECONDS = 2.0
"""Of a fingerprint. Even a weak, coarsely quantised pulse never repeats so many samples."""
_FEWEST_CHANGES = 16
"""A sensor that sticks or saturates repeats itself honestly."""
_BASE = 0x9E3779B97F4A7C15
_KEPT_A_WINDOW = 5
_KEPT = 3600
"""An hour's fingerprints."""
_HITS = 4
"""Of about 8 that a wholly repeated window has."""


class RepeatDetector:
    """Keeps a fingerprint for each second, and looks for them at every sample of a window."""

    def __init__(self) -> None:
        self._fingerprints = np.zeros(_KEPT, np.uint64)
        self._ends = np.full(_KEPT, np.inf)
        self._next = 0
        self._span = 0

    def is_repeat(self, samples: Floats, rate: float, start: float, end: float) -> bool:
        """Whether half or more of a window came, bit for bit, before `start`. Remembers it."""
        # Fixed once, since a measured rate wobbles and fingerprints must stay comparable.
        self._span = self._span or round(_SPAN_SECONDS * rate)
        fingerprints = _rolling_hashes(samples, self._span)
        if len(fingerprints) == 0:
            return False
        ordered = np.sort(fingerprints)
        earlier = self._fingerprints[self._ends <= start + 1e-3]
        found = earlier[
            ordered[ordered.searchsorted(earlier).clip(max=len(ordered) - 1)] == earlier
        ]
        hits = np.count_nonzero(np.isin(ordered, found)) if len(found) else 0

        # The window before this one covered its first half.
        picks = (np.arange(_KEPT_A_WINDOW) + 3.5) / 8 * len(fingerprints)
        slots = slice(self._next, self._next + _KEPT_A_WINDOW)
        self._fingerprints[slots], self._ends[slots] = fingerprints[picks.astype(int)], end
        self._next = slots.stop % _KEPT
        return bool(hits >= _HITS)


def _rolling_hashes(samples: Floats, span: int) -> NDArray[np.uint64]:
    """A polynomial hash, modulo 2⁶⁴, of each run of `span` samples that varies."""
    bits = np.ascontiguousarray(samples, dtype=np.float64).view(np.uint64)
    if len(bits) <= span:
        return bits[:0]
    changes = np.cumsum(bits[1:] != bits[:-1])
    varied = changes[span - 1 :] - changes[: len(bits) - span] >= _FEWEST_CHANGES
    bits = bits ^ (bits >> np.uint64(32))  # Whole numbers differ only in their top bits.
    sums = np.cumsum(bits * _powers(_BASE, len(bits)))
    inverses = _powers(pow(_BASE, -1, 2**64), len(bits) - span)
    hashes: NDArray[np.uint64] = ((sums[span:] - sums[:-span]) * inverses)[varied]
    return hashes


@lru_cache(maxsize=8)
def _powers(base: int, count: int) -> NDArray[np.uint64]:
    return np.cumprod(np.full(count, base, np.uint64), dtype=np.uint64)
