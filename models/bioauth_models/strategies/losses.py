"""A mean loss, measured as two sums of sensitivity 1 together."""

import math

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth_models.strategies.base import Batch

_LARGEST = 3.0
_LEAST = 0.01


def loss_sums(batch: Batch) -> Floats:
    bounded = np.clip(np.nan_to_num(batch.losses, nan=_LARGEST), 0, _LARGEST) / _LARGEST
    sums: Floats = np.array([len(bounded), bounded.sum()]) / math.sqrt(2)
    return sums


def beats_and_losses(sums: Floats) -> tuple[Floats, Floats]:
    """From rows of noised `loss_sums`."""
    beats = np.maximum(sums[:, 0] * math.sqrt(2), 1)
    return beats, _LARGEST * np.clip(sums[:, 1] * math.sqrt(2) / beats, _LEAST, 1)
