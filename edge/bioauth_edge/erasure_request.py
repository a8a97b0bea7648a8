"""Making a device's request to be forgotten: the ascent, what it costs, and the signature."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bioauth.internal.arrays import Floats, Tensors
from bioauth_edge.ledger import Ledger
from bioauth_edge.policy import Policy
from bioauth_models.accounting import noise_for
from bioauth_models.tasks import LocalData, Task
from bioauth_models.unlearning import get_unlearner
from bioauth_models.unlearning.ascent import ascend
from bioauth_protocol.erasure_request import ForgetRequest, encode_ascent
from bioauth_protocol.records import Terms
from bioauth_protocol.signing import Signer, sign
from bioauth_protocol.wire import attach, digest

_AS_GOOD_AS_NONE = 1e-3
"""The least noise that a ledger can hold. It marks an unnoised ascent with an ε past any budget."""


@dataclass(frozen=True)
class Wish:
    level: str
    recordings: Mapping[str, Floats]
    """Beats by id. Those of a recording that has expired are empty."""
    anchor: Floats
    noised: bool


@dataclass(frozen=True)
class Ascent:
    payload: bytes = b""
    epsilon: float | None = None


def paid_ascent(
    task: Task, policy: Policy, ledger: Ledger, state: Tensors, wish: Wish
) -> tuple[Ascent, Ledger]:
    """An empty ascent where one would do no good, or the reserve is gone."""
    unlearner, noised = get_unlearner(task), wish.noised
    used = {name: each for name, each in wish.recordings.items() if ledger.of(name) and len(each)}
    if unlearner is None or not used or (wish.level == "person" and unlearner.rows(state)):
        return Ascent(), ledger
    whole_person = policy.privacy_unit == "person"
    noise = noise_for(policy.reserve, policy.delta, rounds=unlearner.steps)
    terms = Terms(
        noise=noise if noised else _AS_GOOD_AS_NONE,
        min_cohort=1,
        sampling_rate=1.0,
        privacy_unit=policy.privacy_unit,
        max_norm=1.0,
    )
    # A recording is forgotten only once, so its reserve is always there. A person has just one.
    if noised and whole_person and ledger.reserve_used:
        return Ascent(), ledger
    beats = np.concatenate(list(used.values()))
    move = ascend(
        unlearner,
        state,
        LocalData(beats, np.zeros(len(beats), dtype=int), wish.anchor),
        noise=noise if noised else None,
        max_norm=1.0 if noised and whole_person else None,
    )
    for _ in range(unlearner.steps):
        ledger = ledger.charged(terms, used)
    ledger = replace(ledger, reserve_used=ledger.reserve_used or noised)
    return Ascent(encode_ascent(move), policy.reserve if noised else None), ledger


def signed_request(
    federation: bytes, level: str, ascent: Ascent, key: Signer
) -> tuple[ForgetRequest, bytes]:
    request = ForgetRequest(
        federation=federation,
        device=digest(key.public_key),
        level=level,
        nonce=secrets.token_bytes(16),
    )
    if ascent.payload:
        request = replace(request, ascent=digest(ascent.payload), epsilon=ascent.epsilon)
    request = sign(request, key)
    return request, attach(request, ascent.payload)
