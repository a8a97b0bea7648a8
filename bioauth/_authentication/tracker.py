"""Is this still the pulse that was verified? A cumulative-sum test, on angles."""

import math
from collections import deque

import numpy as np

from bioauth.internal.arrays import Floats, unit

HOP_SECONDS = 5.0

# Angles and doubt are in units of the threshold's angle, so that they follow calibration. An
# artefact spoils two or three windows and a swap spoils all, so one window's say is capped.
_MOST_DOUBT_A_WINDOW = 0.3
_PLAINLY_ANOTHER_ANGLE = 2.5
_PLAINLY_ANOTHER_DOUBT = 0.5
_DOUBT_LIMIT = 0.9
_LONGEST_DOUBT_SECONDS = 25.0

_REMEMBERED_WINDOWS = 60
_HELD_BACK_WINDOWS = 2
_ADAPTATION = 0.15


class Tracker:
    """Follows slow change in one wearer's pulse, and gathers doubt at a sudden one."""

    def __init__(self, embedding: Floats, threshold: float, now: float) -> None:
        self._threshold_angle = max(math.acos(threshold), 1e-6)
        self._mean = embedding
        self._remembered = deque([embedding], maxlen=_REMEMBERED_WINDOWS)
        self._held_back: deque[Floats] = deque()
        self._doubt = 0.0
        self._familiar_at = now

    def continues_with(self, embedding: Floats, now: float) -> bool:
        nearest = np.max(np.array([self._mean, *self._remembered]) @ embedding)
        angle = math.acos(np.clip(nearest, -1, 1)) / self._threshold_angle
        if angle > _PLAINLY_ANOTHER_ANGLE:
            self._doubt += _PLAINLY_ANOTHER_DOUBT
        else:
            self._doubt = max(0.0, self._doubt + min(angle - 1, _MOST_DOUBT_A_WINDOW))
        if angle <= 1:
            self._familiar_at = now
        if self._doubt:
            self._held_back.clear()
        else:
            self._remember(embedding)
        return not self.is_lost(now)

    def is_lost(self, now: float) -> bool:
        """Too much doubt, or doubt that has stood too long, which motion must not prolong."""
        overdue = now - self._familiar_at >= _LONGEST_DOUBT_SECONDS
        return self._doubt > (_MOST_DOUBT_A_WINDOW if overdue else _DOUBT_LIMIT)

    def _remember(self, embedding: Floats) -> None:
        # A window that straddles a swap must not make the newcomer familiar.
        self._held_back.append(embedding)
        if len(self._held_back) > _HELD_BACK_WINDOWS:
            self._remembered.append(self._held_back.popleft())
            weight = max(1 / len(self._remembered), _ADAPTATION)
            self._mean = unit((1 - weight) * self._mean + weight * self._remembered[-1])
