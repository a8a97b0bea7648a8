"""The search that chose each method's knobs in the bppvfl experiment."""

from itertools import product

import numpy as np

from bioauth.internal.errors import InputError
from bioauth.internal.progress import track
from bioauth_lab.evaluation.tables import aligned
from bioauth_lab.experiments.bppvfl.methods import METHODS, ROUNDS, Knobs, Roster
from bioauth_lab.experiments.embedded import embedded_people
from bioauth_lab.experiments.experiment import Findings, Setup
from bioauth_lab.threads import one_thread

EPSILONS = (0.5, 2.0)
GRIDS: list[tuple[str, dict[str, tuple[float, ...]]]] = [
    ("fedavg", {"learning_rate": (30, 100, 200, 400), "steps": (1, 3)}),
    ("nbafl", {"bound": (10, 30, 100), "reach": (0.7, 1, 1.4), "steps": (1, 3)}),
    ("nbafl", {"bound": (10, 30), "reach": (2, 3), "steps": (1,)}),
    ("nbafl", {"bound": (3, 10), "reach": (6,), "steps": (1,)}),
    ("local-noise", {"learning_rate": (0.1, 0.25, 0.5, 1, 2)}),
    ("bioauth", {"learning_rate": (0.5, 1, 2, 4)}),
]


def run(setup: Setup) -> Findings:
    if any(sitting.is_test for sittings in setup.people.values() for sitting in sittings):
        raise InputError("Nothing may be tuned on test people. Pass --dataset bidmc-training.")
    roster, findings = Roster(embedded_people(setup)), Findings()
    trials = [
        (name, dict(zip(grid, values, strict=True)))
        for name, grid in GRIDS
        for values in product(*grid.values())
    ]
    with one_thread():
        for name, knobs in track(trials, "Trying settings"):
            setting = " ".join(f"{knob}={value:g}" for knob, value in knobs.items())
            findings.add(setting, name, {"accuracy": _accuracy(roster, name, knobs, setup.seed)})
    ranked = sorted(findings.results, key=lambda result: result.value)
    best = {result.method: result for result in ranked}
    rows = [[name, result.setting, f"{result.value:.4f}"] for name, result in best.items()]
    findings.summary = aligned([["Method", "Best knobs", "Mean accuracy"], *rows])
    return findings


def _accuracy(roster: Roster, name: str, knobs: Knobs, seed: int) -> float:
    method, accuracies = METHODS[name], []
    for epsilon in EPSILONS if method.is_private else EPSILONS[:1]:
        sweep = method.begin(roster.devices, knobs, epsilon, seed)
        sweep.run(ROUNDS)
        accuracies.append(roster.metrics(sweep)["accuracy"])
    return float(np.mean(accuracies))
