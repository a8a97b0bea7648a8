"""`bioauth backup`, `restore` and `rotate-key`."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from bioauth.internal.cli import Outcome, Runner
from bioauth.internal.errors import MissingExtra
from bioauth_server.central.backup import Backup, back_up
from bioauth_server.central.config import TOKEN_FILE, central_folder
from bioauth_server.cli.connection import add_central, connect
from bioauth_server.cli.folders import new_folder


def backup(parser: ArgumentParser) -> Runner:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the central server's folder")
    parser.add_argument("file", type=Path, metavar="FILE", help="the zip file to make")
    return _backup


def _backup(arguments: Namespace) -> Outcome:
    index = back_up(central_folder(arguments.folder), arguments.file)
    data = {
        "file": str(arguments.file),
        "federation": index.federation.hex(),
        "records": index.records,
        "bytes": arguments.file.stat().st_size,
    }
    text = (
        f"Wrote {index.records} records to {arguments.file}. "
        "It holds the signing key, unencrypted: keep it as secret as the server."
    )
    return Outcome(text, data)


def restore(parser: ArgumentParser) -> Runner:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="what 'bioauth backup' wrote")
    add("folder", type=Path, metavar="DIR", help="a new or empty folder")
    add("--database-url", metavar="URL", help="an empty database, or '' for SQLite")
    add("--key", type=Path, metavar="FILE", help="the signing key, if it was rotated since")
    source = parser.add_mutually_exclusive_group().add_argument
    source(
        "--from",
        dest="sources",
        action="append",
        metavar="URL",
        help="take newer records from this server (default: every edge server); may be repeated",
    )
    source("--offline", action="store_true", help="take none; anyone who saw some refuses the log")
    parser.epilog = "Stop the old central server first, and leave the edge servers running."
    return _restore


def _restore(arguments: Namespace) -> Outcome:
    try:
        from bioauth_server.central import restore as restoring
    except ModuleNotFoundError as error:
        raise MissingExtra("'bioauth restore'", "central") from error

    with closing(Backup(arguments.file)) as source, new_folder(arguments.folder) as draft:
        restored = restoring.restore(
            source,
            draft,
            sources=[] if arguments.offline else arguments.sources,
            database_url=arguments.database_url,
            key_file=arguments.key,
        )
    lines = [
        f"Restored {restored.records_from_backup} records from the backup, and "
        f"{restored.records_from_edges} newer ones. The next round is {restored.next_round}.",
        f"Unused invites are void, and {arguments.folder / TOKEN_FILE} is new.",
        *(
            f"Edge server {edge[:8]} has no URL here. Give it with 'bioauth add-edge --key'."
            for edge in restored.edges_without_url
        ),
    ]
    if arguments.offline:
        lines.append(
            "Whatever followed the backup is lost, revocations and erasures too: repeat them. "
            "Devices and edge servers that saw any of it will refuse this log."
        )
    return Outcome("\n".join(lines), {**asdict(restored), "folder": str(arguments.folder)})


def rotate_key(parser: ArgumentParser) -> Runner:
    add_central(parser)
    return _rotate_key


def _rotate_key(arguments: Namespace) -> Outcome:
    with connect(arguments.central) as client:
        answer = client.json("POST", "/v1/admin/successions", repeatable=False)
    text = (
        f"The log is now signed by key {answer['fingerprint']}. Devices follow by themselves.\n"
        "Take a backup now: the earlier ones hold the old key."
    )
    return Outcome(text, answer)
