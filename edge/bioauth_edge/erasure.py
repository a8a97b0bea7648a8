"""A wearer's way through being forgotten. Each step can be repeated after a crash."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from bioauth import Authenticator
from bioauth.internal.errors import BioAuthError, InputError, UnknownUser
from bioauth_edge.membership import Home
from bioauth_edge.training_data import StoredBeats, TrainingData
from bioauth_protocol.erasure_record import describe, read_erasure
from bioauth_protocol.wire import digest

if TYPE_CHECKING:
    from bioauth_edge.edge_client import Link, Unlock


@dataclass(frozen=True)
class ErasureReport:
    status: Literal["unsent", "waiting", "done"]
    message: str
    record: Path | None
    """The signed record, for the person to keep and for `bioauth audit --erasure`."""


def ask(
    link: "Link",
    entries: Sequence[StoredBeats],
    unlock: "Unlock",
    *,
    level: str,
    ids: Sequence[str],
    noised: bool,
) -> None:
    """Sign the request and keep it, unless that was done before. It needs no network."""
    device, held = link.device, {entry.id: entry for entry in entries}
    ledger = device.ledger
    if unknown := [name for name in ids if name not in held and not ledger.knows(name)]:
        raise InputError(
            f"No training recording has the id {unknown[0]!r}. List them to see their ids.",
            code="unknown_recording",
        )
    names = [name for name in ids or held if name not in ledger.forgotten]
    if level == "recordings" and not names:
        return
    with suppress(BioAuthError):  # an ascent from an older model is better than none
        link.catch_up()
    beats = {name: held[name].beats if name in held else np.zeros(0) for name in names}
    anchors = [held[name].anchor for name in names if name in held]
    with unlock() as key:
        anchor = np.concatenate(anchors or [np.zeros(0)])
        device.forget(level, beats, anchor=anchor, key=key, noised=noised)


def erase_locally(link: "Link", home: Home, auth: Authenticator, user: str) -> None:
    """Delete what the requests so far cover. The ledger stays, and holds no signal."""
    with suppress(UnknownUser), home.locked():
        public_key = auth.public_key(user)
        membership = home.membership()
        if membership is None or digest(public_key) != membership.device:
            return  # the wearer has enrolled again since
        if link.device.is_leaving:
            auth.remove(user)
        else:
            training_data = TrainingData(home.training, auth._verifier.store.secret, public_key)
            training_data.remove(
                [name for name in training_data.ids() if name in link.device.ledger.forgotten]
            )


def wait_for_record(link: "Link", home: Home, polls: Iterable[None]) -> ErasureReport:
    """Send the requests, and follow the log until their records come or `polls` run out."""
    device = link.device
    if problem := link.send_requests():
        kept = "The request is signed and kept, but hasn't arrived. Repeat this to send it."
        return ErasureReport("unsent", f"{problem} {kept}", None)
    for _ in polls:
        if device.requests():
            link.catch_up()
        if not device.requests():
            if device.is_leaving:
                with home.locked():
                    home.leave()
                device.leave()
            return report(home)
    text = (
        "The central server has the request, and carries it out when the open round ends. "
        "Repeat this to collect the record."
    )
    return ErasureReport("waiting", text, None)


def report(home: Home) -> ErasureReport:
    if not (records := home.records()):
        raise InputError("These recordings were retired before, and their record isn't here.")
    return ErasureReport("done", describe(read_erasure(records[-1])), records[-1])
