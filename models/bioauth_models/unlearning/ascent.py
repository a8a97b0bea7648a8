"""The device's stage: climbing the loss on the beats to forget, within a ball."""

import math

import numpy as np

from bioauth.internal.arrays import Floats, Tensors, unit
from bioauth.internal.errors import InputError
from bioauth_models.tasks.base import LocalData
from bioauth_models.unlearning.base import Unlearner
from bioauth_protocol.crypto.quantise import within_norm
from bioauth_protocol.crypto.randomness import standard_normal

RESERVE_EPSILON = 1.0
"""What a noised ascent costs by default."""


def ascend(
    unlearner: Unlearner,
    state: Tensors,
    data: LocalData,
    *,
    noise: float | None,
    max_norm: float | None = None,
) -> Floats:
    """The move away from the published `state`, in radii.

    Each step's gradient gets noise of this deviation, unless it is None. A `max_norm` of 1 makes
    the noise cover all the beats together. All that follows the noise is free of charge.
    """
    if len(data.beats) == 0:
        raise InputError("An ascent needs the beats to forget, and none were given.")
    ascent: Floats = np.zeros(unlearner.size(state))
    # Long enough that steps in unrelated directions, as noise makes them, still reach the edge.
    stride = 1 / math.sqrt(unlearner.steps)
    for _ in range(unlearner.steps):
        gradient = unlearner.gradient(state, ascent, data)
        if max_norm is not None:
            gradient = within_norm(gradient, max_norm)
        if noise is not None:
            gradient = gradient + noise * standard_normal(len(gradient))
        ascent = within_norm(ascent + stride * unit(gradient), 1.0)
    return ascent
