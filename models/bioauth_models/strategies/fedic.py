"""Calibrated distillation (Shang et al., 2022).

The paper's server holds a balanced set of real samples. Here that would be wearers' raw beats, so
virtual features stand in. The ensemble's members are the sites' models, never the devices'.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats, Ints, Tensors
from bioauth_models.strategies.base import HEAD, ClosingRound, Review, rounds_in
from bioauth_models.strategies.ccvr import Ccvr
from bioauth_models.strategies.softmax import errors_and_losses, fitted, softmax

_ENSEMBLE_STEPS, _ENSEMBLE_RATE = 5, 0.2
_TEACHER_STEPS, _TEACHER_RATE = 30, 0.1


@dataclass(frozen=True)
class FedIc(Ccvr):
    name: ClassVar[str] = "fedic"
    family: ClassVar[str] = "distillation"
    summary: ClassVar[str] = "Distils a calibrated ensemble of the sites' models into the roster."
    reveals: ClassVar[str] = "sites"
    discloses: ClassVar[str] = "what ccvr does, for each site"

    imitation: float = 0.5
    """The teacher's share of the student's loss. True labels have the rest."""

    def review(self, closed: ClosingRound) -> Review:
        """Weigh the sites' models so that their ensemble does best on the balanced set."""
        if len(closed.sites) < 2:
            return Review({})
        features, labels = self.virtual_features(closed.stepped(np.ones(len(closed.sites))))
        members = np.array([closed.coalition([n])[HEAD] for n in range(len(closed.sites))])
        shares = plain = closed.sizes / closed.sizes.sum()
        for _ in range(_ENSEMBLE_STEPS):
            errors, _ = errors_and_losses(features @ np.tensordot(shares, members, 1).T, labels)
            slopes = np.tensordot(members, errors.T @ features, 2)
            slopes = (slopes - slopes.mean()) / max(float(np.ptp(slopes)), 1e-12)
            shares = softmax(np.log(shares) - _ENSEMBLE_RATE * slopes)
        return Review({}, shares / plain)

    def calibrated(self, state: Tensors) -> Floats:
        head = state[HEAD]
        if not rounds_in(state):
            return head
        features, labels = self.virtual_features(state)
        tuned = features @ super().calibrated(state).T
        teacher = softmax(calibrated_teacher(features @ head.T, tuned, features, labels))
        targets = self.imitation * teacher + (1 - self.imitation) * np.eye(len(head))[labels]
        return fitted(head, features, targets, steps=self.steps, rate=self.rate * len(head))


def calibrated_teacher(ensemble: Floats, tuned: Floats, features: Floats, labels: Ints) -> Floats:
    """Logits: the ensemble's, scaled and shifted by class, gated with the fine-tuned model's."""
    classes = ensemble.shape[1]
    scale, shift, gate = np.ones(classes), np.zeros(classes), np.zeros(features.shape[1])
    logits, per_class = ensemble, _TEACHER_RATE * classes / len(labels)
    size = max(float(np.mean(ensemble**2)), 1.0)
    for _ in range(_TEACHER_STEPS):
        adjusted = scale * ensemble + shift
        trust = (1 + np.tanh(features @ gate / 2))[:, None] / 2
        logits = trust * adjusted + (1 - trust) * tuned
        errors, _ = errors_and_losses(logits, labels)
        scale -= per_class / size * (errors * trust * ensemble).sum(axis=0)
        shift -= per_class * (errors * trust).sum(axis=0)
        gate -= per_class * (errors * (adjusted - tuned) * trust * (1 - trust)).sum(1) @ features
    return logits
