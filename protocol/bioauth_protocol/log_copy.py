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
from bioauth_protocol.records import Erasure, Genesis, Record, decode_record


def attachments_of(records: Iterable[Record]) -> set[bytes]:
    """Those that a whole copy of this log holds: an export, a backup or a restored server.

    An erasure leaves only the first state, which owes nothing to any device.
    """
    first: set[bytes] = set()
    later: set[bytes] = set()
    for record in records:
        if isinstance(record, Erasure):
            later.clear()
        (first if isinstance(record, Genesis) else later).update(record.attachments)
    return first | later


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
