"""The identity check: a noised embedding, and how two of them are compared."""

import numpy as np

from bioauth.internal.arrays import Floats, Ints, unit
from bioauth_protocol.crypto.quantise import Quantiser

MAX_EMBEDDING_SIZE = 1024
_SENSITIVITY = 2.0  # the furthest that two people's unit embeddings can lie apart


def noised(embedding: Floats, noise: float) -> Ints:
    """`noise` is σ at sensitivity 1. Rounding to integers hides the sampler's low bits."""
    return Quantiser.for_noise(_SENSITIVITY * noise).privatise(embedding, max_norm=1.0)


def similarity(templates: Ints, probes: Ints) -> Floats:
    """Cosines, so that a device gains nothing by scaling what it sends. Either may be a stack."""
    cosines: Floats = np.inner(unit(probes.astype(float)), unit(templates.astype(float)))
    return cosines
