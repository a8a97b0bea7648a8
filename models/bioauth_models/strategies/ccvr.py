"""Classifier calibration with virtual representations (Luo et al., 2021)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats, Tensors
from bioauth_models.strategies.base import HEAD, rounds_in
from bioauth_models.strategies.moments import Imagining
from bioauth_models.strategies.softmax import fitted


@dataclass(frozen=True)
class Ccvr(Imagining):
    name: ClassVar[str] = "ccvr"
    family: ClassVar[str] = "virtual features"
    summary: ClassVar[str] = "Retrains the roster on a balanced set drawn from summed moments."

    steps: int = 60
    rate: float = 0.2

    def calibrated(self, state: Tensors) -> Floats:
        head = state[HEAD]
        if not rounds_in(state):
            return head
        features, labels = self.virtual_features(state)
        targets = np.eye(len(head))[labels]
        return fitted(head, features, targets, steps=self.steps, rate=self.rate * len(head))
