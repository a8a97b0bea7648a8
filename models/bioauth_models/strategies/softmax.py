"""A linear classifier's loss and gradient."""

import numpy as np

from bioauth.internal.arrays import Floats, Ints

_MOMENTUM = 0.9


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    normalised: Floats = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return normalised


def errors_and_losses(logits: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """For each row, the cross-entropy's gradient at the logits, and the cross-entropy."""
    log_odds, own = log_softmax(logits), (np.arange(len(labels)), labels)
    errors = np.exp(log_odds)
    errors[own] -= 1
    return errors, -log_odds[own]


def softmax(logits: Floats) -> Floats:
    odds: Floats = np.exp(log_softmax(logits))
    return odds


def fitted(head: Floats, embeddings: Floats, targets: Floats, *, steps: int, rate: float) -> Floats:
    """`head` after descent on the mean cross-entropy against each row's target distribution."""
    weights, inputs = head.astype(np.float32), embeddings.astype(np.float32)
    wanted, velocity = targets.astype(np.float32), np.zeros_like(weights)
    for _ in range(steps):
        gradient = (softmax(inputs @ weights.T) - wanted).T @ inputs / max(len(inputs), 1)
        velocity = (_MOMENTUM * velocity - rate * gradient).astype(np.float32)
        weights += velocity
    return weights
