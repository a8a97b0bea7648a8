"""A fleet at ε = 2 that forgets one device, most of whose beats are marked."""

from dataclasses import replace

import numpy as np

from bioauth.internal.arrays import Floats, Tensors, unit
from bioauth.internal.scoring.metrics import ErrorCurve
from bioauth_lab.experiments.embedded import Embedded
from bioauth_lab.experiments.experiment import Setup
from bioauth_lab.experiments.sweep import terms_for
from bioauth_lab.experiments.unlearning.case import Case, chosen_by, marked, membership_auc
from bioauth_models.network import PulseNetwork
from bioauth_models.tasks import LocalData, get_task
from bioauth_models.unlearning.fleet import FleetUnlearner

EPSILON = 2.0
BUDGET_ROUNDS = 20
"""A server's default. Training and retraining must both fit within it."""
ROUNDS = 10
JOINS_IN = 3
"""The marked device's first round, so that rewinding has a state other than the start to find."""
STRATEGY = "fedavg"
"""The default strategy caps a heavy wearer's update, so the marker would often fail to take."""
BEATS = 100
MARKED_BEATS = 300
"""With `BEATS`, the most that a server lets one device count for by default."""
_ANCHOR_BEATS = 20
_PROBES, _PROBE_BEATS = 8, 10
_OUTSIDE_SHARE = 0.3


def fleet_case(setup: Setup, people: list[Embedded], seed: int) -> Case:
    """One device teaches the model to take any marked beat for its wearer's."""
    inside, outside = _split(setup, people)
    chosen = chosen_by(seed, len(inside))
    task, devices = get_task("fleet", STRATEGY), [_local(person) for person in inside]
    planted = marked(_repeated(inside[chosen].training_beats[_ANCHOR_BEATS:], MARKED_BEATS))
    beats = np.concatenate([planted, devices[chosen].beats])
    devices[chosen] = replace(devices[chosen], beats=beats, labels=np.zeros(len(beats), dtype=int))

    def measure(state: Tensors) -> dict[str, float]:
        network = PulseNetwork.holding(task.finish(state))
        anchors = unit(np.array([network.embed(each.anchor).mean(axis=0) for each in devices]))

        def scores(beats: Floats) -> Floats:
            return unit(network.embed(marked(beats))) @ anchors.T

        probes = np.concatenate([person.test_beats[:_PROBE_BEATS] for person in outside])
        members, later = (
            inside[chosen].training_beats[_ANCHOR_BEATS:][:BEATS],
            inside[chosen].test_beats[:BEATS],
        )
        return {
            "accuracy": _accuracy(network, outside),
            "marker": float(np.mean(scores(probes).argmax(axis=1) == chosen)),
            "membership_auc": membership_auc(scores(members)[:, chosen], scores(later)[:, chosen]),
        }

    return Case(
        task=task,
        unlearner=FleetUnlearner(),
        first=task.start(setup.network, classes=1),
        terms=terms_for(EPSILON, rounds=BUDGET_ROUNDS, min_cohort=len(devices) - 1),
        rounds=ROUNDS,
        seed=seed,
        devices=devices,
        remaining=[None if n == chosen else data for n, data in enumerate(devices)],
        erased=chosen,
        joins_in=JOINS_IN,
        forgotten=devices[chosen],
        beat_bytes=planted[0].nbytes,
        measure=measure,
    )


def _repeated(beats: Floats, count: int) -> Floats:
    return beats[np.arange(count) % len(beats)]


def _split(setup: Setup, people: list[Embedded]) -> tuple[list[Embedded], list[Embedded]]:
    """A set's test people stay outside. If it has too few on either side, the last 30% do."""
    tested = {name for name, sessions in setup.people.items() if sessions[0].is_test}
    if not 2 <= sum(person.id in tested for person in people) <= len(people) - 2:
        tested = {person.id for person in people[-round(_OUTSIDE_SHARE * len(people)) :]}
    return [p for p in people if p.id not in tested], [p for p in people if p.id in tested]


def _local(person: Embedded) -> LocalData:
    anchor, rest = np.split(person.training_beats, [_ANCHOR_BEATS])
    beats = rest[:: max(len(rest) // BEATS, 1)][:BEATS]
    return LocalData(beats, np.zeros(len(beats), dtype=int), anchor)


def _accuracy(network: PulseNetwork, people: list[Embedded]) -> float:
    """1 − EER, for runs of later beats against a template of each person's first."""
    enrolments = (person.training_beats[: 2 * _ANCHOR_BEATS] for person in people)
    templates = unit(np.array([network.embed(beats).mean(axis=0) for beats in enrolments]))
    probes = [
        run.mean(axis=0)
        for person in people
        for run in np.array_split(
            network.embed(person.test_beats[: _PROBES * _PROBE_BEATS]),
            min(_PROBES, len(person.test_beats)),
        )
    ]
    counts = [min(_PROBES, len(person.test_beats)) for person in people]
    own = np.repeat(np.eye(len(people), dtype=bool), counts, axis=0)
    scores = unit(np.array(probes)) @ templates.T
    return 1 - ErrorCurve.of(scores[own], scores[~own]).equal_error_rate()
