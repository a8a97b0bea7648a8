"""Focal loss (Sarkar et al., 2020), whose gradient is a multiple of the cross-entropy's."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth_models.strategies.base import Batch, Strategy


@dataclass(frozen=True)
class FedFocal(Strategy):
    name: ClassVar[str] = "fed-focal"
    family: ClassVar[str] = "cost-sensitive"
    summary: ClassVar[str] = "Weighs down the beats that the roster already gets right."
    tasks: ClassVar[tuple[str, ...]] = ("roster",)

    gamma: float = 0.5

    def beat_weights(self, batch: Batch) -> Floats:
        return _factor(batch.losses, self.gamma) / _largest_factor(self.gamma)


def _factor(losses: Floats, gamma: float) -> Floats:
    """The slope of (1 − p)^gamma × loss in the loss, where p = exp(−loss)."""
    right, wrong = np.exp(-losses), np.maximum(-np.expm1(-losses), 1e-300)
    factor: Floats = wrong**gamma * (1 + gamma * right * losses / wrong)
    return factor


@cache
def _largest_factor(gamma: float) -> float:
    return float(_factor(np.linspace(0, 20, 2001), gamma).max())
