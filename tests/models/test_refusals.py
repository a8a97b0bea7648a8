"""Whether a device refuses a round never depends on its pulse.

The server sees who takes part, with no noise, and a refusal is never charged. So a state that
fails for some pulses alone would answer any question about the wearer, as often as it is asked.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from bioauth import InputError
from bioauth.internal.arrays import unit
from bioauth_models.adaptation import Adaptation
from bioauth_models.checkpoint import Checkpoint
from bioauth_models.inference import embed_beats
from bioauth_models.strategies.base import CLASSES
from bioauth_models.tasks import LocalData, adapt, fleet_adaptation, get_task
from tests.models.hostile import ATTACKS, hostile_state

NETWORK = Checkpoint.load("shipped").tensors
PULSES = np.random.default_rng(0).normal(size=(2, 1, 64)).cumsum(axis=-1)
ROUNDS = "adapt.rounds"


@cache
def cycle_at(task_name, stage):
    """The task, its state before that round of the cycle, and the round's recipe."""
    task = get_task(task_name)
    state = task.start(NETWORK, classes=2) | {ROUNDS: np.float32([stage])}
    if task_name == "fleet":
        return task, state, fleet_adaptation.recipe(state, task_name, task.strategy.name, 400.0)
    return task, state, task.recipe(state)


def wearer(pulse, baseline, count=20):
    beats = np.tile(pulse, (count, 1, 1))
    return LocalData(beats, np.ones(count, int), pulse[None], baseline=baseline)


def overflowing_for_the_first_pulse(state):
    """The first value of an embedding is infinite for one pulse, and finite for the other."""
    features = embed_beats(state | {"output.weight": np.eye(128), "output.bias": 0}, PULSES)
    weight, bias = state["output.weight"].copy(), state["output.bias"].copy()
    weight[0], bias[0] = 1e37 * np.subtract(*unit(features)), np.finfo(np.float32).max
    return state | {"output.weight": weight, "output.bias": bias}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_release_cannot_ask_about_a_pulse_by_failing_for_some():
    """A network of the wrong width fails only where it has finite embeddings to work on."""
    task, state, recipe = cycle_at("adapt", 1)
    asking = overflowing_for_the_first_pulse(cycle_at("adapt", 0)[1])
    updates = [task.contribute(state, recipe, wearer(pulse, asking)) for pulse in PULSES]
    assert [update.any() for update in updates] == [False, True]

    narrow = asking | {name: asking[name][:-1] for name in ("output.weight", "output.bias")}
    for pulse in PULSES:
        with pytest.raises(InputError, match="shape"):
            task.contribute(state, recipe, wearer(pulse, narrow))


def malformed(state):
    """Each way to spoil each tensor that the cycle reads."""
    cycle = adapt.first_statistics(2)
    of_the_fleet_task = sorted({"statistics.mass", "statistics.rounds"} & set(state))
    for name in [*NETWORK, *cycle, *of_the_fleet_task]:
        yield {other: tensor for other, tensor in state.items() if other != name}
        yield state | {name: state[name][None]}
        yield state | {name: np.full_like(state[name], np.nan)}
    for name, count in [(CLASSES, 1.5), (CLASSES, 0), (CLASSES, 5e4), (ROUNDS, -1), (ROUNDS, 1.5)]:
        yield state | {name: np.float32([count])}
    # It fits the made-up people, and so fails only once a wearer has windows.
    yield state | Adaptation(np.zeros((768, 64)), np.eye(64)).tensors()
    yield state | {"adaptation.mean": np.zeros(64, np.float32)}


@pytest.mark.parametrize("count", [0, 20])
@pytest.mark.parametrize("task_name", ["adapt", "fleet"])
def test_a_malformed_state_or_release_is_refused_with_or_without_beats(task_name, count):
    task, state, recipe = cycle_at(task_name, 2)
    first = cycle_at(task_name, 0)[1]
    for wrong in malformed(state):
        with pytest.raises(InputError):
            task.contribute(wrong, recipe, wearer(PULSES[0], first, count))
    for wrong in malformed(first):
        with pytest.raises(InputError):
            task.contribute(state, recipe, wearer(PULSES[0], wrong, count))


@pytest.mark.parametrize("task_name", ["fleet", "roster"])
def test_a_fraction_of_a_class_is_refused_though_no_beat_is_in_it(task_name):
    task = get_task(task_name)
    state = task.start(NETWORK, classes=2)
    recipe, data = task.recipe(state), wearer(PULSES[0], None, count=0)
    with pytest.raises(InputError, match="count"):
        task.contribute(state | {CLASSES: np.float32([2.5])}, recipe, data)


def test_a_whitening_that_has_no_inverse_is_refused_with_or_without_beats():
    task, state, recipe = cycle_at("adapt", 2)
    paired = np.kron(np.eye(32, 64), np.ones((2, 2)))
    scatter = 1e30 * np.eye(64)[np.triu_indices(64)]
    flattening = {"output.weight": np.float32(paired), "adapt.sensor.scatter": np.float32(scatter)}
    for count in (0, 20):
        with pytest.raises(InputError, match="degenerate"):
            task.contribute(state | flattening, recipe, wearer(PULSES[0], state, count))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("stage", range(3), ids=adapt.CYCLE)
def test_no_state_or_release_that_is_accepted_fails_or_lets_a_person_count_for_more(stage):
    task, honest, recipe = cycle_at("adapt", stage)
    beats = np.random.default_rng(0).normal(size=(30, 1, 64)).cumsum(axis=-1)
    norms = []
    for seed, attack in enumerate(2 * ATTACKS):
        random = np.random.default_rng([seed, stage])
        state, release = (hostile_state(honest, attack, random) for _ in range(2))
        baseline = release if adapt.needs_baseline(recipe) else None
        data = replace(wearer(beats[0], baseline, 30), beats=beats, sessions=np.arange(30) // 20)
        norms.append(np.linalg.norm(task.contribute(state, recipe, data)))
    assert 0.4 < np.max(norms) <= 1
