"""Imbalanced weight decay sampling (Tang et al., 2021).

Each beat gets the weight that it would have been sampled with. Sampling by a device's own counts
would let one beat change the others' chances, so the counts are the fleet's.
"""

from dataclasses import dataclass
from typing import ClassVar

from bioauth.internal.arrays import Floats, Tensors
from bioauth_models.strategies.base import rounds_in
from bioauth_models.strategies.histogram import Counting, counts, effective_weights


@dataclass(frozen=True)
class Iwds(Counting):
    name: ClassVar[str] = "iwds"
    family: ClassVar[str] = "balance enhancement"
    summary: ClassVar[str] = "Balances the classes at first, and less with each round."
    tasks: ClassVar[tuple[str, ...]] = ("roster",)
    misfit: ClassVar[str] = "its effective numbers are meant for one person's beats"

    first_beta: float = 0.9999
    last_beta: float = 0.99
    decay: float = 0.95
    reference: float = 0.6

    def class_weights(self, state: Tensors) -> Floats:
        left = self.decay ** rounds_in(state)
        beta = self.last_beta + (self.first_beta - self.last_beta) * left
        return effective_weights(counts(state), beta, self.reference)
