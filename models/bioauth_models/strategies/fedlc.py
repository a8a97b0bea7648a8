"""Logit calibration by label margins (Zhang et al., 2022).

The paper takes each device's own counts. One beat would then change every other beat's gradient,
so the margins come from the fleet's noised counts.
"""

from dataclasses import dataclass
from typing import ClassVar

from bioauth.internal.arrays import Floats, Tensors
from bioauth_models.strategies.histogram import Counting, counts


@dataclass(frozen=True)
class FedLc(Counting):
    name: ClassVar[str] = "fedlc"
    family: ClassVar[str] = "classifier calibration"
    summary: ClassVar[str] = "Asks for a wider margin around people with few beats."
    tasks: ClassVar[tuple[str, ...]] = ("roster",)

    tau: float = 10.0

    def offsets(self, state: Tensors) -> Floats:
        margins: Floats = self.tau * counts(state) ** -0.25
        return -margins
