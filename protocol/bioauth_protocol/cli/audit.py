"""bioauth audit."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from bioauth.internal.cli import Outcome, Runner
from bioauth_protocol.attachments import LOG_FILE
from bioauth_protocol.audit import AuditReport, audit_folder
from bioauth_protocol.chain import Head
from bioauth_protocol.erasure_record import describe, read_erasure, summary


def audit(parser: ArgumentParser) -> Runner:
    parser.add_argument("folder", type=Path, metavar="DIR", help=f"the folder with {LOG_FILE}")
    pin = parser.add_mutually_exclusive_group()
    pin.add_argument(
        "--erasure",
        type=Path,
        metavar="FILE",
        help="a record from 'bioauth forget': fail unless the log holds it, and say what it means",
    )
    pin.add_argument(
        "--expect",
        type=_record_id,
        metavar="ID",
        help="a record's id, from a source you trust: fail unless the log reaches it",
    )
    return _run


def _record_id(text: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise ArgumentTypeError("a record's id is 64 hexadecimal digits")
    return bytes.fromhex(text)


def _run(arguments: Namespace) -> Outcome:
    erasure = read_erasure(arguments.erasure) if arguments.erasure else None
    expect = erasure.id if erasure else arguments.expect
    report = audit_folder(arguments.folder, expect=expect)
    if report.fault or report.head is None:
        place = f" at line {report.line} of {LOG_FILE}" if report.line else ""
        code = report.fault and report.fault.code
        data = {"passed": False, "fault": code, "line": report.line, "message": str(report.fault)}
        return Outcome(f"Audit failed{place}: {report.fault}", data, ok=False)
    outcome = _passed(report, report.head, pinned=expect is not None)
    return Outcome(f"{outcome.text}\n\n{describe(erasure)}", outcome.data) if erasure else outcome


def _passed(report: AuditReport, head: Head, *, pinned: bool) -> Outcome:
    totals = {
        "record": head.length,
        "round": report.rounds,
        "signed update": report.updates,
        "dropped cohort": report.dropped_cohorts,
    }
    checked = ", ".join(f"{n} {noun}{'' if n == 1 else 's'}" for noun, n in totals.items())
    lines = [
        f"Audit passed: {checked}.",
        "Every signature holds, every sum opens its devices' commitments, "
        "and every model state follows from its sum.",
        f"Federation:  {head.federation.hex()}",
        f"Last record: {head.last.hex()}",
    ]
    if report.signed_only:
        counts = ", ".join(f"{count} {kind}" for kind, count in report.signed_only.items())
        lines.append(f"These rest on the central server's signature, not on a sum: {counts}.")
    if report.erasures:
        lines.append(
            f"Erasures: {len(report.erasures)}. The sums and models of {report.erased_rounds} "
            "earlier rounds are gone, so only their records were checked."
        )
    if head.plan:
        lines.append(f"Round {head.round} has no result: it is still open, or the log stops early.")
    lines.append(
        "The log reaches the expected record. Whether any were cut from its end can't be known."
        if pinned
        else "A log can't show that it is the real one, or that nothing was cut from its end "
        "along with its attachments. Get the latest record's id elsewhere, and pass it to --expect."
    )
    data = {
        "passed": True,
        "records": head.length,
        "rounds": report.rounds,
        "updates": report.updates,
        "dropped_cohorts": report.dropped_cohorts,
        "signed_only": dict(report.signed_only),
        "erasures": list(map(summary, report.erasures)),
        "erased_rounds": report.erased_rounds,
        "release": head.release,
        "open_round": head.round if head.plan else None,
        "federation": head.federation.hex(),
        "last_record": head.last.hex(),
        "state": head.state.hex(),
        "expected_record_found": True if pinned else None,
    }
    return Outcome("\n".join(lines), data)
