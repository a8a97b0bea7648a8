"""What the tasks share: laying out an update of sensitivity 1, and adapting the clip bound."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bioauth._arrays import Floats, Tensors
from bioauth._errors import InputError
from bioauth._protocol.step import Recipe, Segment

BEATS = "statistics.beats"
LOG_CLIP = "statistics.log_clip"
# A public guess at a device's beats. It errs high, which makes the first steps small.
_FIRST_BEATS = 400.0
_BEATS_KEEP = 0.5
_CLIP_SPEED = 0.4
_CLIP_RANGE = (1e-4, 1e4)
# Room for float32's rounding in the norms.
_HEADROOM = 0.999
_BOOKKEEPING = {BEATS: 0.1, LOG_CLIP: 0.1}


@dataclass(frozen=True)
class Part:
    """Tensors to which one beat adds at most 1, in L2 norm over all of them."""

    sizes: Mapping[str, int]
    share: float
    """Its share of the squared sensitivity, and so of the privacy budget."""


class Layout:
    """A task's parts, followed by a count of beats and a vote on the clip bound."""

    def __init__(self, task: str, *parts: Part) -> None:
        self._task = task
        spare = 1 - sum(weight**2 for weight in _BOOKKEEPING.values())
        scale = spare / sum(part.share for part in parts)
        self._sizes = {name: size for part in parts for name, size in part.sizes.items()}
        self._sizes |= dict.fromkeys(_BOOKKEEPING, 1)
        weights = {name: math.sqrt(part.share * scale) for part in parts for name in part.sizes}
        self._weights = {name: _HEADROOM * w for name, w in (weights | _BOOKKEEPING).items()}

    def segment(self, name: str, gain: float, *, keep: float = 1, momentum: float = 0) -> Segment:
        """`gain` applies to the mean device's sum, before it was weighted."""
        return Segment(name, self._sizes[name], gain / self._weights[name], keep, momentum)

    def recipe(self, state: Tensors, segments: list[Segment]) -> Recipe:
        """The clip bound moves towards the median gradient norm (Andrew et al., 2021)."""
        low, high = map(math.log, _CLIP_RANGE)
        clip = math.exp(min(max(state[LOG_CLIP].item(), low), high))
        bookkeeping = [
            self.segment(BEATS, 1 - _BEATS_KEEP, keep=_BEATS_KEEP),
            self.segment(LOG_CLIP, _CLIP_SPEED / beats_per_device(state)),
        ]
        return Recipe(self._task, clip, (*segments, *bookkeeping))

    def check(self, recipe: Recipe) -> None:
        shape = [(segment.tensor, segment.length) for segment in recipe.segments]
        if recipe.task != self._task or shape != list(self._sizes.items()):
            raise InputError(f"This round's recipe isn't one for the {self._task} task.")
        if not 0 < recipe.clip < math.inf:
            raise InputError(f"A clip bound must be a positive number, not {recipe.clip}.")

    def update(self, sums: Mapping[str, Floats], norms: Floats, clip: float) -> Floats:
        """The weighted vector, from each part's sum over beats and each beat's gradient norm."""
        votes = np.where(norms > clip, 1.0, -1.0)
        values = {**sums, BEATS: np.array(float(len(norms))), LOG_CLIP: np.array(votes.sum())}
        return np.concatenate(
            [self._weights[name] * np.ravel(values[name]).astype(float) for name in self._sizes]
        )


def first_statistics(clip: float) -> Tensors:
    return {
        BEATS: np.full(1, _FIRST_BEATS, dtype=np.float32),
        LOG_CLIP: np.full(1, math.log(clip), dtype=np.float32),
    }


def beats_per_device(state: Tensors) -> float:
    """From earlier rounds' noised counts."""
    return max(float(state[BEATS].item()), 1.0)


def clipped_rows(rows: Floats, bound: float) -> Floats:
    """Each row clipped to `bound` and divided by it. A row that isn't finite becomes zero."""
    finite = np.where(np.isfinite(rows).all(axis=1, keepdims=True), rows, 0).astype(np.float64)
    clipped: Floats = finite / np.maximum(np.linalg.norm(finite, axis=1, keepdims=True), bound)
    return clipped
