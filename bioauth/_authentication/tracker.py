"""Is this still the same pulse? Change detection against the session's own past."""

import math

import numpy as np

from bioauth.internal.arrays import Floats

REMEMBERED_WINDOWS = 720
"""An hour, so that the wearer's earlier postures and moods stay familiar."""
_SMOOTHING = 3
"""Windows in each remembered mean."""
_SPANS = (4, 8)
"""How many of the newest windows are tested together."""
_STRADDLING = 2
"""Windows that a swap can mix. They count on neither side."""

# A distance says less with a short memory, a noisy pulse or poor windows.
_USUAL_MEMORY = 100
_USUAL_JITTER, _JITTER_RANGE, _JITTER_WINDOWS = 0.9, (0.5, 1.5), 12
_FEWEST_JITTERS = 2
_USUAL_QUALITY, _QUALITY_SLOPE = 0.8, 0.8


class Tracker:
    """Remembers one session's embeddings, and scores the newest against the rest.

    Distances are Euclidean, in units of the distance at the model's threshold.
    """

    def __init__(self, threshold: float) -> None:
        self._unit = max(math.sqrt(2 - 2 * threshold), 1e-6)
        self._windows: list[Floats] = []
        self._qualities: list[float] = []
        self._jitters: list[float] = []
        self._means: Floats = np.empty((0, 0))
        self._run_start = 0

    def __len__(self) -> int:
        return len(self._windows)

    @property
    def run_length(self) -> int:
        return len(self) - self._run_start

    def add(self, embedding: Floats, quality: float) -> None:
        windows = self._windows
        windows.append(np.asarray(embedding, dtype=np.float64) / self._unit)
        self._qualities.append(quality)
        # Neighbouring windows share half their samples, so jitter skips one.
        jitter = np.linalg.norm(windows[-1] - windows[-3]) if len(windows) > 2 else _USUAL_JITTER
        self._jitters.append(float(jitter))
        mean = _mean(windows[max(len(windows) - _SMOOTHING, self._run_start) :])
        self._means = np.vstack([self._means, mean]) if len(self._means) else mean[None]
        if len(windows) > REMEMBERED_WINDOWS:
            del windows[0], self._qualities[0], self._jitters[0]
            self._means, self._run_start = self._means[1:], max(self._run_start - 1, 0)

    def start_run(self) -> None:
        """Take the next window on trust: only a change after it counts."""
        self._run_start = len(self)

    def change(self, memory_exponent: float, jitter_exponent: float) -> tuple[float, int]:
        """How unlike the past the newest windows are, and how many of them are in doubt.

        The larger the exponents, the more a young session and a jittery pulse are forgiven.
        """
        best = 0.0, 0
        for span in _SPANS:
            if len(self) - span <= self._run_start:
                break
            past = max(len(self) - span - _STRADDLING, self._run_start + 1)
            distance = self._distance(_mean(self._windows[-span:]), past)
            memory = (past / _USUAL_MEMORY) ** memory_exponent
            score = distance * memory * self._confidence(past, span, jitter_exponent)
            best = max(best, (score, len(self) - past))
        return best

    def unfamiliarity(self, embeddings: list[Floats]) -> float:
        """How far the mean of `embeddings` is from the nearest that is remembered."""
        return self._distance(_mean(embeddings) / self._unit, len(self))

    def drop(self, count: int) -> None:
        """Forget the newest windows, which may be another person's."""
        keep = len(self) - count
        del self._windows[keep:], self._qualities[keep:], self._jitters[keep:]
        self._means = self._means[:keep]

    def recent(self) -> Floats:
        """The mean of the newest few embeddings."""
        return _mean(self._windows[-min(*_SPANS, self.run_length) :]) * self._unit

    def _distance(self, mean: Floats, past: int) -> float:
        offsets = self._means[:past] - mean
        return math.sqrt(np.einsum("ij,ij->i", offsets, offsets).min())

    def _confidence(self, past: int, span: int, jitter_exponent: float) -> float:
        jitters = self._jitters[max(2, past - _JITTER_WINDOWS) : past]
        if len(jitters) < _FEWEST_JITTERS:
            jitters = [min(self._jitters[2:])]  # The least, since a swap raises the others.
        low, high = _JITTER_RANGE
        jitter = min(max(sum(jitters) / len(jitters), low), high)
        quality = sum(self._qualities[-span:]) / span
        return float(
            (_USUAL_JITTER / jitter) ** jitter_exponent
            * math.exp(_QUALITY_SLOPE * (quality - _USUAL_QUALITY))
        )


def _mean(embeddings: list[Floats]) -> Floats:
    total: Floats = sum(embeddings[1:], embeddings[0])
    return total / len(embeddings)
