"""A copy of the log in a folder, as an auditor needs it."""

from collections.abc import Iterable
from pathlib import Path

from bioauth.internal.errors import InputError
from bioauth.internal.files import write_atomically
from bioauth.internal.progress import track
from bioauth_protocol.attachments import (
    ATTACHMENTS_FOLDER,
    LOG_FILE,
    Attachments,
    Fetch,
    fetch_checked,
)
from bioauth_protocol.records import (
    Deletion,
    Erasure,
    Genesis,
    Promotion,
    Record,
    Release,
    Rollout,
    decode_record,
)


def attachments_of(records: Iterable[Record]) -> set[bytes]:
    """Those that a whole copy of this log holds: an export, a backup or a restored server.

    A deletion leaves the first state, which owes nothing to any device, and the models in service.
    """
    first: tuple[bytes, ...] = ()
    in_service: tuple[bytes, ...] = ()
    last_named: dict[bytes, int] = {}
    checkpoint = 0
    for record in records:
        last_named |= dict.fromkeys(record.attachments, record.index)
        match record:
            case Genesis():
                first = record.attachments
            case Promotion(fallback=fallback) if fallback:
                in_service = (record.model, fallback)
            case Release():
                in_service = (record.model,)
            case Rollout(share=1.0):
                in_service = in_service[:1]
            case Erasure(deadline=0):
                checkpoint, in_service = record.index, ()
            case Deletion():
                checkpoint = record.before
    return {*first, *in_service, *(n for n, index in last_named.items() if index >= checkpoint)}


def copy_log(lines: list[bytes], fetch: Fetch, folder: Path) -> None:
    """Write the log and its attachments, replacing any log that `folder` holds."""
    if (folder / "keys" / "signing.pem").exists():
        raise InputError(f"{folder} holds a server's keys. Export the log to another folder.")
    names = attachments_of(map(decode_record, lines))
    copies = Attachments(folder / ATTACHMENTS_FOLDER)
    for name in track(names, "Copying attachments"):
        copies.put(fetch_checked(fetch, name))
    write_atomically(folder / LOG_FILE, b"".join(line + b"\n" for line in lines))
    copies.keep_only(names)
