"""Robust decoupling (Chen and Chao, 2022): a balanced shared roster, and a personal one on top."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats, Ints, Tensors
from bioauth_models.strategies.histogram import Counting, counts
from bioauth_models.strategies.softmax import fitted


@dataclass(frozen=True)
class FedRod(Counting):
    name: ClassVar[str] = "fedrod"
    family: ClassVar[str] = "personalisation"
    summary: ClassVar[str] = "Trains a balanced roster, which a shared device fits to its users."
    tasks: ClassVar[tuple[str, ...]] = ("roster",)

    gamma: float = 2.0
    steps: int = 20
    rate: float = 1.0

    def offsets(self, state: Tensors) -> Floats:
        """Balanced softmax."""
        return self.gamma * np.log(counts(state))

    def personal(self, head: Floats, embeddings: Floats, labels: Ints) -> Floats:
        # Fitted to one person, a roster would learn to give that name to any stranger.
        if len(np.unique(labels)) < 2:
            return head
        return fitted(head, embeddings, np.eye(len(head))[labels], steps=self.steps, rate=self.rate)
