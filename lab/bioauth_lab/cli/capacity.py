"""`bioauth capacity`."""

import sys
import tempfile
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from bioauth.internal.cli import Outcome, Runner
from bioauth.internal.errors import InputError
from bioauth_lab.capacity.load import Capacity, measure
from bioauth_lab.evaluation.tables import aligned
from bioauth_server.web.config import check_range

LEAST_RATE = 30
MOST_MB = 500
_GROWTH_MB = 15
"""Allowed from a tenth of the updates to all: about ten updates' size, for the allocator's luck."""


def capacity(parser: ArgumentParser) -> Runner:
    add = parser.add_argument
    add("--updates", type=int, default=1000, metavar="N", help="in the round (default: 1000)")
    add("--senders", type=int, default=4, metavar="N", help="uploading at once (default: 4)")
    add("--seconds", type=float, default=300, metavar="S", help="give up after (default: 300)")
    add("--dir", type=Path, metavar="DIR", help="on the disk to test (default: the temporary one)")
    return _run


def _run(arguments: Namespace) -> Outcome:
    check_range("--updates", arguments.updates, (10, 10_000))
    check_range("--senders", arguments.senders, (1, 64))
    check_range("--seconds", arguments.seconds, (1, 3000))
    if sys.platform != "linux":
        raise InputError("This benchmark reads /proc, and so needs Linux.")
    with tempfile.TemporaryDirectory(prefix="bioauth-", dir=arguments.dir) as folder:
        found = measure(
            Path(folder, "fleet"), arguments.updates, arguments.senders, arguments.seconds
        )
    targets = {
        "rate": found.updates_per_second >= LEAST_RATE,
        "memory": found.edge_mb_after_release < MOST_MB,
        "growth": found.edge_mb - found.edge_mb_at_a_tenth <= _GROWTH_MB,
    }
    missed = [name for name, holds in targets.items() if not holds]
    verdict = f"MISSED: {', '.join(missed)}" if missed else "Every target holds."
    text = f"{aligned(_rows(found))}\n{verdict}"
    return Outcome(text, {**asdict(found), "missed": missed}, ok=not missed)


def _rows(found: Capacity) -> list[list[str]]:
    tenth, updates = found.updates // 10, found.updates
    return [
        [f"{updates} updates of {found.update_bytes / 1e6:.2f} MB", "Measured", "Target"],
        ["Updates a second", f"{found.updates_per_second:.1f}", f"≥ {LEAST_RATE}"],
        ["Edge CPU for each, ms", f"{found.edge_cpu_ms_per_update:.1f}", ""],
        ["Edge peak memory before any, MB", f"{found.edge_mb_idle:.0f}", ""],
        [f"  after {tenth}", f"{found.edge_mb_at_a_tenth:.0f}", ""],
        [f"  after {updates}", f"{found.edge_mb:.0f}", f"≤ {_GROWTH_MB} more"],
        ["  after the release", f"{found.edge_mb_after_release:.0f}", f"< {MOST_MB}"],
        ["Edge disk, MB", f"{found.edge_disk_mb:.0f}", ""],
        ["Releasing and verifying, s", f"{found.closing_seconds:.1f}", ""],
        ["Central CPU for each update, ms", f"{found.central_cpu_ms_per_update:.1f}", ""],
        ["Central peak memory, MB", f"{found.central_mb:.0f}", ""],
    ]
