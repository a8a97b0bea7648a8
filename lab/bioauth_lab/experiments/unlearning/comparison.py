"""Every method on one case, timed on the same footing: one process, no encryption, no network."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import mannwhitneyu

from bioauth.internal.arrays import Floats, Tensors
from bioauth_lab.experiments.sweep import DELTA
from bioauth_models.accounting import noise_for
from bioauth_models.tasks import LocalData
from bioauth_models.unlearning import Examples, Unlearner
from bioauth_models.unlearning.ascent import RESERVE_EPSILON, ascend
from bioauth_models.unlearning.recovery import recover
from bioauth_protocol.attachments import encode_state

_MARKER_HEIGHT, _MARKER_PERIOD = 2.0, 8


@dataclass(frozen=True)
class Case:
    """A trained federation, and something that it must forget."""

    unlearner: Unlearner
    published: Tensors
    forgotten: LocalData
    row: int
    retrain: Callable[[], Tensors]
    remaining_bytes: int
    """Of the beats that devices must still hold for a retraining."""
    measure: Callable[[Tensors], dict[str, float]]
    examples: Examples | None = None
    whole_row: bool = False


def chosen_by(seed: int, people: int) -> int:
    """Who is forgotten. Neighbouring seeds choose different people."""
    return int(np.random.default_rng(0).permutation(people)[seed % people])


def marked(beats: Floats) -> Floats:
    """With a ripple that no pulse has, and standardised again."""
    ripple = np.sin(2 * np.pi * np.arange(beats.shape[-1]) / _MARKER_PERIOD)
    rippled = beats + _MARKER_HEIGHT * ripple
    rippled -= rippled.mean(axis=-1, keepdims=True)
    standardised: Floats = rippled / rippled.std(axis=-1, keepdims=True)
    return standardised.astype(np.float32)


def membership_auc(members: Floats, others: Floats) -> float:
    """The chance that a trained-on beat scores above a later beat of the same person."""
    return float(mannwhitneyu(members, others).statistic / (len(members) * len(others)))


def compare(case: Case) -> Iterator[tuple[str, dict[str, float]]]:
    model_bytes = len(encode_state(case.published))
    extra_bytes = {
        "retrain": case.remaining_bytes,
        "fedur-examples": case.examples.beats.nbytes if case.examples else 0,
    }
    for name, method in _methods(case).items():
        began = time.process_time()
        state = method()
        seconds = time.process_time() - began
        costs = {"seconds": seconds, "storage_bytes": model_bytes + extra_bytes.get(name, 0)}
        yield name, case.measure(state) | costs


def _methods(case: Case) -> dict[str, Callable[[], Tensors]]:
    unlearner, published = case.unlearner, case.published
    reserve = noise_for(RESERVE_EPSILON, DELTA, rounds=unlearner.steps)
    still = unlearner.course(published, np.zeros(unlearner.size(published)), case.row, None)

    def fedur(
        noise: float | None = None, examples: Examples | None = None, *, recovering: bool = True
    ) -> Tensors:
        if case.whole_row:  # an ascent moves that row alone, so nothing is left to recover
            return unlearner.without_row(published, case.row)
        ascent = ascend(unlearner, published, case.forgotten, noise=noise)
        course = unlearner.course(published, ascent, case.row, examples)
        return (recover(course, published).state or published) if recovering else course.moved(1.0)

    methods: dict[str, Callable[[], Tensors]] = {
        "none": lambda: published,
        "retrain": case.retrain,
        "fedur": fedur,
        "ascent-only": lambda: fedur(recovering=False),
        "recovery-only": lambda: still.taught(published),
        "fedur-noised": lambda: fedur(reserve),
    }
    if case.examples:
        methods["fedur-examples"] = lambda: fedur(examples=case.examples)
    return methods
