"""Is this still the pulse that was verified? A cumulative-sum test, on angles."""

import math
from collections import deque

import numpy as np

from bioauth._arrays import Floats, unit

HOP_SECONDS = 5.0

# In units of the angle of the model's threshold, so that they follow its calibration.
_TOLERATED_ANGLE = 0.8
_DOUBT_LIMIT = 0.5

_ADAPTATION = 0.15
_HELD_BACK_WINDOWS = 2


class Tracker:
    """Follows slow change in one wearer's pulse, and gathers doubt at a sudden one."""

    def __init__(self, embedding: Floats, threshold: float) -> None:
        self._reference = embedding
        self._threshold_angle = max(math.acos(threshold), 1e-6)
        self._doubt = 0.0
        self._windows = 1
        self._held_back: deque[Floats] = deque()

    def continues_with(self, embedding: Floats) -> bool:
        angle = math.acos(np.clip(self._reference @ embedding, -1, 1)) / self._threshold_angle
        self._doubt = max(0.0, self._doubt + angle - _TOLERATED_ANGLE)
        if self._doubt:
            self._held_back.clear()
        else:
            self._adapt(embedding)
        return self._doubt <= _DOUBT_LIMIT

    def _adapt(self, embedding: Floats) -> None:
        # A window that straddles a swap must not pull the reference towards the newcomer.
        self._held_back.append(embedding)
        if len(self._held_back) > _HELD_BACK_WINDOWS:
            self._windows += 1
            weight = max(1 / self._windows, _ADAPTATION)
            moved = (1 - weight) * self._reference + weight * self._held_back.popleft()
            self._reference = unit(moved)
