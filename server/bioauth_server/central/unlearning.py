"""What one erasure does to the model, and what its record must own up to."""

from collections.abc import Callable
from dataclasses import dataclass

from bioauth.internal.arrays import Floats, Tensors
from bioauth_models.unlearning import Examples, Unlearner
from bioauth_models.unlearning.recovery import TOLERANCE, recover, without_momentum
from bioauth_protocol.erasure_request import ForgetRequest, row_of
from bioauth_protocol.records import RecoveryCheck


@dataclass(frozen=True)
class RecoveryRules:
    tolerance: float = TOLERANCE
    examples: Callable[[tuple[int, ...]], Examples | None] = lambda removed: None
    """From the labels of those forgotten so far. With None, synthetic examples stand in."""


@dataclass(frozen=True)
class Unlearned:
    state: Tensors
    method: str
    gate: RecoveryCheck | None = None


def restarted(unlearner: Unlearner | None, first: Tensors, removed: tuple[int, ...]) -> Unlearned:
    if unlearner:
        for label in sorted(removed, reverse=True):
            first = unlearner.without_row(first, label)
    return Unlearned(without_momentum(first), "retraining")


def ascended(
    unlearner: Unlearner,
    state: Tensors,
    ascent: Floats,
    label: int,
    removed: tuple[int, ...],
    rules: RecoveryRules,
) -> Unlearned:
    course = unlearner.course(state, ascent, row_of(label, removed), rules.examples(removed))
    result = recover(course, state, tolerance=rules.tolerance)
    gate = RecoveryCheck(result.strength, result.quality_before, result.quality_after)
    method = "fedur" if result.state else "none"
    return Unlearned(without_momentum(result.state or state), method, gate)


def remains(
    unlearned: Unlearned, request: ForgetRequest | None, *, keeps_row: bool
) -> tuple[str, ...]:
    method = unlearned.method
    sentences = {
        "FedUR is approximate: the model may keep some of what it learnt from the data, "
        "most of all after a noised ascent.": method == "fedur",
        "The ascent wasn't applied, because the model's quality on what remains didn't hold.": (
            method == "none" and unlearned.gate is not None
        ),
        "The model keeps what it learnt from the data, within the privacy budget that was spent. "
        "Its operator can retrain without it.": method == "none",
        "Other people's rows were trained to tell their beats from this person's.": (
            method == "row-removed"
        ),
        "The wearer's roster row, which is their template. Forget the person to remove it.": (
            keeps_row and method != "retraining"
        ),
        "Noised statistics that are pooled over many devices. They fade as rounds go by.": (
            method != "retraining"
        ),
        "The ascent was sent unnoised, so both servers saw it. The central server has deleted "
        "its copy.": bool(request and request.ascent and request.epsilon is None),
        "Backups and copies of the log from before this record, until their holders delete "
        "them.": True,
        "Models that are already installed on devices, until a later release replaces them.": True,
        "In the log: each device's public key, when it joined and left, and the hashes of what "
        "was deleted.": True,
    }
    return tuple(sentence for sentence, applies in sentences.items() if applies)
