"""The knobs that suit each method when there is no noise, chosen on BIDMC's training people.

A real round always has noise, so the strategies' own defaults are those that suit ε = 2.
"""

from dataclasses import replace
from typing import Any

from bioauth_lab.experiments.embedded import EmbeddedRoster
from bioauth_models.strategies import Strategy

_RATE = 8.0
_KNOBS: dict[str, tuple[float, dict[str, Any]]] = {
    "fedavg-default-rate": (EmbeddedRoster.learning_rate, {}),
    "class-balanced": (12, {"reference": 0.25}),
    "ccvr": (8, {"rate": 2}),
    "fedic": (8, {"rate": 2}),
    "fedlc": (8, {"tau": 25}),
    "fed-focal": (8, {"gamma": 2}),
    "astraea": (2, {}),
    "iwds": (8, {"reference": 0.25}),
    "q-ffl": (4, {"q": 1, "reference": 0}),
    "afl": (6, {"ascent": 0.2, "reference": 0.1}),
}


class DefaultRate(Strategy):
    """fedavg at the rate that real rounds use, to show how much of a gain is only a longer step."""

    name = "fedavg-default-rate"


def without_noise(strategy: Strategy) -> EmbeddedRoster:
    rate, knobs = _KNOBS.get(strategy.name, (_RATE, {}))
    return EmbeddedRoster(replace(strategy, **knobs), rate)
