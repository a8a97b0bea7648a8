"""Making a few people into many: filters that stand for other bodies, sensors and moments.

Each filter is a frequency response, so that all of them apply in one transform.
"""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bioauth.internal.arrays import Floats
from bioauth_lab.pretraining.pool import CLIP_SAMPLES, RATE

Response = NDArray[np.complexfloating[Any, Any]]

_HERTZ = np.maximum(np.fft.rfftfreq(CLIP_SAMPLES, 1 / RATE), 0.02)
_JF = 1j * _HERTZ
# A filter wraps round the ends of a clip, so they are cut off.
_MARGIN = slice(RATE, -RATE // 2)


def sensor(random: Generator, *, undo_high_pass: float) -> Response:
    """A sensor's electronics and its maker's filters."""
    response: Response = np.ones_like(_JF)
    if random.random() < undo_high_pass:
        response *= ((_JF + random.uniform(0.8, 2.5)) / (_JF + 0.3)) ** random.uniform(0.6, 1.5)
    elif random.random() < 0.4:
        response *= _JF / (_JF + random.uniform(0.1, 1.0))
    if random.random() < 0.4:
        response /= 1 + (_HERTZ / random.uniform(4.5, 12)) ** 4
    elif random.random() < 0.5:
        response *= (1 + _JF / random.uniform(3, 10)) / (1 + _JF / 12)
    return response


def reflections(random: Generator, count: int, strength: float) -> Response:
    """Echoes of the pulse wave, as from arteries of other lengths and stiffness."""
    shape = (count, 3, 1)
    delays, blur = random.uniform(0.04, 0.42, shape), random.uniform(0.0, 0.04, shape)
    echoes = np.exp(-2 * np.pi * _JF * delays - 2 * (np.pi * _HERTZ * blur) ** 2)
    response: Response = 1 + (random.normal(0, strength, shape) * echoes).sum(axis=1)
    return response


def filtered(clips: Floats, response: Response, random: Generator, *, noise: float) -> Floats:
    """The clips through `response`, with drift and noise of up to `noise` times their size."""
    ramps = np.linspace(clips[:, 0], clips[:, -1], CLIP_SAMPLES, axis=1)
    spectra = np.fft.rfft(clips - ramps) * response
    level = np.linalg.norm(spectra[:, _HERTZ > 0.7], axis=1, keepdims=True)
    colour = np.maximum(_HERTZ, 0.25) ** -random.uniform(0, 1.5, level.shape)
    colour /= np.linalg.norm(colour, axis=1, keepdims=True)
    phases = np.exp(2j * np.pi * random.random(spectra.shape))
    spectra += level * noise * random.random(level.shape) ** 2 * colour * phases
    return np.fft.irfft(spectra)[:, _MARGIN]
