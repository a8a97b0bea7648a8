"""The methods under comparison, all from the same start and on the same beats."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from bioauth.internal.scoring.metrics import ErrorCurve
from bioauth_lab.experiments.bppvfl.averaging import FedAvg, LocalTraining, NbAFL
from bioauth_lab.experiments.embedded import Embedded, EmbeddedRoster
from bioauth_lab.experiments.sweep import Sweep, terms_for
from bioauth_models.strategies import DEFAULT_STRATEGY, Strategy, get_strategy
from bioauth_models.strategies.softmax import log_softmax
from bioauth_models.tasks import LocalData
from bioauth_models.tasks.roster import HEAD
from bioauth_protocol.records import MAX_MIN_COHORT, Terms

ROUNDS = 20
_PROXIMAL = 0.1

Knobs = Mapping[str, float]


class Roster:
    """One device for each person, with their earlier beats. The later ones test the result."""

    def __init__(self, people: list[Embedded]) -> None:
        self.devices = [
            LocalData(person.training, np.full(len(person.training), row), person.training[:0])
            for row, person in enumerate(people)
        ]
        self._tests = np.concatenate([person.test for person in people])
        counts = [len(person.test) for person in people]
        self._own = np.repeat(np.eye(len(people), dtype=bool), counts, axis=0)

    def metrics(self, sweep: Sweep) -> dict[str, float]:
        scores = log_softmax(self._tests @ sweep.task.finish(sweep.state)[HEAD].T)
        curve = ErrorCurve.of(scores[self._own], scores[~self._own])
        return {
            "accuracy": 1 - curve.equal_error_rate(),
            "identification": float(np.mean(scores.argmax(axis=1) == self._own.argmax(axis=1))),
            "loss": float(-scores[self._own].mean()),
        }


@dataclass(frozen=True)
class Method:
    label: str
    begin: Callable[[list[LocalData], Knobs, float, int], Sweep]
    """From the devices, the knobs, ε and a seed."""
    knobs: Knobs
    """The best of 'bioauth experiment bppvfl-tuning'. Ours keeps what the product ships with."""
    is_private: bool = True


def _fedavg(devices: list[LocalData], knobs: Knobs, epsilon: float, seed: int) -> Sweep:
    task = LocalTraining(Strategy(), knobs["learning_rate"], int(knobs["steps"]))
    return FedAvg(task, task.start({}, classes=len(devices)), devices, seed=seed)


def _nbafl(devices: list[LocalData], knobs: Knobs, epsilon: float, seed: int) -> Sweep:
    """`reach` is the learning rate as a share of the bound, since the noise grows with that."""
    bound = knobs["bound"]
    task = LocalTraining(Strategy(), bound * knobs["reach"], int(knobs["steps"]), _PROXIMAL, bound)
    state = task.start({}, classes=len(devices))
    return NbAFL(task=task, state=state, devices=devices, seed=seed, epsilon=epsilon, rounds=ROUNDS)


def _bioauth(devices: list[LocalData], knobs: Knobs, epsilon: float, seed: int) -> Sweep:
    return _securely_aggregated(
        devices, knobs, _terms(epsilon, min(len(devices), MAX_MIN_COHORT)), seed
    )


def _local_noise(devices: list[LocalData], knobs: Knobs, epsilon: float, seed: int) -> Sweep:
    """As if there were no encryption, so that each device must add the whole of the noise."""
    return _securely_aggregated(devices, knobs, _terms(epsilon, 1), seed)


def _securely_aggregated(devices: list[LocalData], knobs: Knobs, terms: Terms, seed: int) -> Sweep:
    task = EmbeddedRoster(get_strategy(DEFAULT_STRATEGY), **knobs)
    return Sweep(task, task.start({}, classes=len(devices)), devices, terms, seed=seed)


@cache
def _terms(epsilon: float, min_cohort: int) -> Terms:
    return terms_for(epsilon, rounds=ROUNDS, min_cohort=min_cohort)


METHODS = {
    "fedavg": Method("FedAvg", _fedavg, {"learning_rate": 100, "steps": 3}, is_private=False),
    "nbafl": Method("NbAFL", _nbafl, {"bound": 10, "reach": 3, "steps": 1}),
    "local-noise": Method("Ours, all noise local", _local_noise, {"learning_rate": 0.25}),
    "bioauth": Method("Ours", _bioauth, {}),
}
