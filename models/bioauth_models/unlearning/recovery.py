"""The server's stage: distillation, and the gate that decides whether to publish its result."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from bioauth.internal.arrays import Tensors
from bioauth_models.unlearning.base import Course
from bioauth_protocol.model_step import VELOCITY

ALPHA = 0.5
TEMPERATURE = 2.0
TOLERANCE = 0.03
"""The most quality that one request may cost."""
_STRENGTHS = (1.0, 0.5, 0.25)


@dataclass(frozen=True)
class Recovery:
    state: Tensors | None
    """None if quality didn't hold at any strength."""
    strength: float
    """The share of the radius that was applied."""
    quality_before: float
    quality_after: float


def recover(course: Course, published: Tensors, *, tolerance: float = TOLERANCE) -> Recovery:
    """Apply as much of the ascent as distillation can recover from."""
    before = after = course.quality(published)
    for strength in _STRENGTHS:
        state = course.taught(course.moved(strength))
        finite = all(np.isfinite(tensor).all() for tensor in state.values())
        after = course.quality(state) if finite else 0.0
        if finite and after >= before - tolerance:
            return Recovery(state, strength, before, after)
    return Recovery(None, 0.0, before, after)


def distillation_loss(student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    """(1 − α)·soft + α·hard, from logits. T² keeps the soft gradient's size as T changes."""
    soft = functional.kl_div(
        (student / TEMPERATURE).log_softmax(dim=1),
        (teacher / TEMPERATURE).log_softmax(dim=1),
        reduction="batchmean",
        log_target=True,
    )
    hard = functional.cross_entropy(student, labels)
    return (1 - ALPHA) * TEMPERATURE**2 * soft + ALPHA * hard


def without_momentum(state: Tensors) -> Tensors:
    """Momentum holds recent gradients, and would write the forgotten beats back in."""
    return {name: tensor for name, tensor in state.items() if not name.startswith(VELOCITY)}
