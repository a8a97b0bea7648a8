"""What an erasure does to the model at once, ahead of the rewind, and what its record admits."""

from collections.abc import Callable
from dataclasses import dataclass

from bioauth.internal.arrays import Floats, Tensors
from bioauth_models.unlearning import Examples, Unlearner
from bioauth_models.unlearning.base import without_momentum
from bioauth_models.unlearning.fedur import TOLERANCE, recover
from bioauth_protocol.erasure_request import ErasureRequest, row_of
from bioauth_protocol.records import RecoveryCheck

DAY = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class ErasureRules:
    """The [forgetting] section of the config."""

    batch_seconds: float = 14 * DAY
    deadline_seconds: float = 30 * DAY
    tolerance: float = TOLERANCE
    examples: Callable[[tuple[int, ...]], Examples | None] = lambda removed: None
    """Takes the labels of those forgotten so far. For None, FedUR uses synthetic examples."""


@dataclass(frozen=True)
class Change:
    """An erasure's immediate effect."""

    method: str
    state: Tensors | None = None
    """None if the model stays as it is until the rewind."""
    gate: RecoveryCheck | None = None


def without_rows(
    unlearner: Unlearner | None, state: Tensors, gone: tuple[int, ...], removed: tuple[int, ...]
) -> Tensors:
    """A state that lacks the labels `gone`, less the rest of those in `removed`."""
    for label in removed:
        if unlearner and label not in gone:
            state, gone = unlearner.without_row(state, row_of(label, gone)), (*gone, label)
    return state


def apply_ascent(
    unlearner: Unlearner,
    state: Tensors,
    ascent: Floats,
    *,
    reference: Tensors,
    label: int,
    removed: tuple[int, ...],
    rules: ErasureRules,
) -> Change:
    """FedUR's server stage, gated against `reference`."""
    row, examples = row_of(label, removed), rules.examples(removed)
    distillation = unlearner.distillation(state, ascent, row, examples)
    result = recover(distillation, reference, tolerance=rules.tolerance)
    gate = RecoveryCheck(result.strength, result.quality_before, result.quality_after)
    if result.state is None:
        return Change("rewind", gate=gate)
    return Change("fedur", without_momentum(result.state), gate)


def remains(change: Change, request: ErasureRequest | None, *, keeps_row: bool) -> tuple[str, ...]:
    """What the record says is left, and for how long."""
    method, sent_ascent = change.method, bool(request and request.ascent)
    sentences = {
        "Until the rewind, the model in training keeps what it learnt from the data.": (
            method == "rewind"
        ),
        "FedUR is approximate: until the rewind, the model in training may keep what it learnt "
        "from the data.": method == "fedur",
        "The ascent wasn't applied, because the model's quality on what remains didn't hold.": (
            method == "rewind" and change.gate is not None
        ),
        "Until the rewind, other people's rows keep what they learnt from this person's beats.": (
            method == "row-removed"
        ),
        "The wearer's roster row, which is their template, as far as their other data trains it. "
        "Forget the person to remove it.": keeps_row,
        "The ascent was sent unnoised, so both servers saw it. The central server has deleted "
        "its copy.": bool(sent_ascent and request and request.epsilon is None),
        "The release that devices run, until the operator promotes a model that was trained "
        "after the rewind. The deadline doesn't cover that.": True,
        "Backups, copies of the log and models that others made or installed earlier, until "
        "their holders delete them.": True,
        "In the log: each device's public key, when it joined and left, and the hashes of what "
        "was deleted.": True,
    }
    return tuple(sentence for sentence, applies in sentences.items() if applies)
