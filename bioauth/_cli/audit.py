"""bioauth audit."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from bioauth._cli.command import Outcome, Runner
from bioauth._protocol.attachments import LOG_FILE
from bioauth._protocol.audit import AuditReport, audit_folder
from bioauth._protocol.chain import Head


def audit(parser: ArgumentParser) -> Runner:
    parser.add_argument("folder", type=Path, metavar="DIR", help=f"the folder with {LOG_FILE}")
    parser.add_argument(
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
    report = audit_folder(arguments.folder, expect=arguments.expect)
    if report.fault or report.head is None:
        place = f" at line {report.line} of {LOG_FILE}" if report.line else ""
        code = report.fault and report.fault.code
        data = {"passed": False, "fault": code, "line": report.line, "message": str(report.fault)}
        return Outcome(f"Audit failed{place}: {report.fault}", data, ok=False)
    return _passed(report, report.head, pinned=arguments.expect is not None)


def _passed(report: AuditReport, head: Head, *, pinned: bool) -> Outcome:
    lines = [
        f"Audit passed: {head.length} records, {report.rounds} rounds, "
        f"{report.updates} signed updates, {report.dropped_cohorts} dropped cohorts.",
        "Every signature holds, every sum opens its devices' commitments, "
        "and every model state follows from its sum.",
        f"Federation:  {head.federation.hex()}",
        f"Last record: {head.last.hex()}",
    ]
    if report.signed_only:
        counts = ", ".join(f"{count} {kind}" for kind, count in report.signed_only.items())
        lines.append(f"These rest on the central server's signature, not on a sum: {counts}.")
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
        "release": head.release,
        "open_round": head.round if head.plan else None,
        "federation": head.federation.hex(),
        "last_record": head.last.hex(),
        "state": head.state.hex(),
        "expected_record_found": True if pinned else None,
    }
    return Outcome("\n".join(lines), data)
