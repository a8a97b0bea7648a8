"""Noise and sampling from the operating system's generator. Nothing here can be seeded."""

import os

import numpy as np
from numpy.typing import NDArray

from bioauth._arrays import Bools, Floats


def standard_normal(count: int) -> Floats:
    """Box and Muller's method. The radius draws on 128 bits: 53 would cut the tails at 8.6."""
    high, low, turn = _words(3 * ((count + 1) // 2)).reshape(3, -1).astype(np.float64) * 2.0**-64
    radius = np.sqrt(-2 * np.log(high + (low + 2.0**-65) * 2.0**-64))
    angle = 2 * np.pi * turn
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count]


def poisson_sample(count: int, rate: float) -> Bools:
    """Choose each of `count` items on its own, with a probability of at most `rate`."""
    if rate >= 1:
        return np.ones(count, dtype=np.bool_)
    return _words(count) < np.uint64(int(rate * 2**64))


def _words(count: int) -> NDArray[np.uint64]:
    return np.frombuffer(os.urandom(8 * count), dtype=np.uint64)
