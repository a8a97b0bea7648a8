"""One strategy on one uneven fleet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bioauth.internal.arrays import Floats, Ints, Tensors
from bioauth_lab.experiments.embedded import EmbeddedRoster
from bioauth_lab.experiments.sweep import Sweep, terms_for
from bioauth_lab.imbalance import metrics
from bioauth_lab.imbalance.tuned import without_noise
from bioauth_models.strategies import Strategy
from bioauth_models.strategies.base import HEAD
from bioauth_models.tasks import LocalData

ROUNDS = 20
SEEDS = 3


@dataclass(frozen=True)
class Fleet:
    devices: Sequence[LocalData]
    partition: Ints
    tests: Sequence[Floats]
    """Each person's later beats, embedded."""
    sites: Sequence[int]
    epsilon: float | None
    seed: int

    def task(self, strategy: Strategy) -> EmbeddedRoster:
        return EmbeddedRoster(strategy) if self.epsilon else without_noise(strategy)

    def trained(self, strategy: Strategy, kind: type[Sweep] = Sweep) -> Sweep:
        """With the *k* that `bioauth simulate` would choose."""
        task = self.task(strategy)
        k = max(int(np.bincount(self.sites).min() * strategy.participation), 1)
        terms = terms_for(self.epsilon, rounds=ROUNDS, min_cohort=k) if self.epsilon else None
        state = task.start({}, classes=len(self.tests))
        sweep = kind(task, state, self.devices, terms, self.sites, self.seed)
        sweep.run(ROUNDS)
        return sweep

    def confusion(self, finished: Tensors) -> Floats:
        """Of naming each test beat's person, among everyone."""
        labels = np.repeat(np.arange(len(self.tests)), [len(beats) for beats in self.tests])
        named = (np.concatenate(self.tests) @ finished[HEAD].T).argmax(axis=1)
        return metrics.confusion(labels, named, len(self.tests))

    def device_accuracies(self, recalls: Floats) -> Floats:
        """Each device's people, in its own proportions. One with no beats is left out."""
        held = self.partition[self.partition.sum(axis=1) > 0]
        accuracies: Floats = held @ recalls / held.sum(axis=1)
        return accuracies
