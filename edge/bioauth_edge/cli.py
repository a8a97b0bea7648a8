"""The commands of a device in a federation."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from bioauth import Recording
from bioauth.internal.cli import (
    Outcome,
    Runner,
    add_recording_options,
    add_recovery_option,
    add_wearer_options,
    answering_no,
    open_authenticator,
    read,
    read_recovery_code,
)
from bioauth.internal.errors import InputError
from bioauth.internal.files import write_atomically
from bioauth.internal.progress import note
from bioauth_edge.member import Member, TrainingReport
from bioauth_protocol.erasure_record import read_erasure, summary
from bioauth_protocol.http.invite_token import MAX_TOKEN_LENGTH
from bioauth_protocol.model_step import REVEALS
from bioauth_protocol.records import PRIVACY_UNITS

_POLICY_OPTIONS = (
    "epsilon",
    "local_epsilon",
    "min_cohort",
    "privacy_unit",
    "reveals",
    "min_helpers",
    "helpers",
)


def join(parser: ArgumentParser) -> Runner:
    parser.add_argument("invite", metavar="INVITE", help="the operator's token; - reads stdin")
    _add_unlock_options(parser)
    policy = parser.add_argument_group("policy", "The limits to which every round is held.")
    policy.add_argument(
        "--sensitivity",
        default="normal",
        metavar="TIER",
        help="low, normal or high: a budget of ε = 8, 2 or 0.5 (default: normal)",
    )
    policy.add_argument("--epsilon", type=float, metavar="E", help="another budget")
    policy.add_argument("--local-epsilon", type=float, metavar="E", help="if the servers collude")
    policy.add_argument(
        "--min-cohort", type=int, metavar="K", help="the fewest updates in a sum (default: 10)"
    )
    policy.add_argument("--privacy-unit", choices=PRIVACY_UNITS, help="default: beat")
    policy.add_argument(
        "--reveals", choices=REVEALS, help="the finest figures to be published (default: sites)"
    )
    policy.add_argument(
        "--min-helpers", type=int, metavar="N", help="the fewest independent helpers (default: 0)"
    )
    policy.add_argument(
        "--helper",
        dest="helpers",
        action="append",
        default=[],
        metavar="ID",
        help="a helper that every round must have, besides the invite's; repeat it for more",
    )

    @answering_no
    def run(arguments: Namespace) -> Outcome:
        invite = arguments.invite
        if invite == "-":
            invite = sys.stdin.read(2 * MAX_TOKEN_LENGTH)
        member, (probe, code) = _member(arguments), _factors(arguments)
        options = {name: getattr(arguments, name) for name in _POLICY_OPTIONS}
        report = member.join(
            invite, probe, recovery_code=code, sensitivity=arguments.sensitivity, **options
        )
        return _outcome(member, report, f"Joined as device {member.id}.")

    return run


def train(parser: ArgumentParser) -> Runner:
    _add_unlock_options(parser)
    parser.add_argument(
        "--wait",
        type=float,
        default=0,
        metavar="SECONDS",
        help="wait this long for a round to open, and for its result (default: 0)",
    )

    @answering_no
    def run(arguments: Namespace) -> Outcome:
        member, (probe, code) = _member(arguments), _factors(arguments)
        note("Catching up with the log, then training if a round is open.")
        return _outcome(member, member.train(probe, recovery_code=code, wait=arguments.wait))

    return run


def sync(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)

    def run(arguments: Namespace) -> Outcome:
        member = _member(arguments)
        return _outcome(member, member.sync())

    return run


def login(parser: ArgumentParser) -> Runner:
    _add_unlock_options(parser)
    parser.add_argument("--challenge", required=True, metavar="HEX", help="from the edge server")
    parser.add_argument("--audience", required=True, metavar="APP", help="the app to log in to")
    parser.add_argument(
        "--identity-epsilon",
        type=float,
        metavar="E",
        help="also send a noised embedding, and spend this much of the budget",
    )

    @answering_no
    def run(arguments: Namespace) -> Outcome:
        member, (probe, code) = _member(arguments), _factors(arguments)
        proof = member.login(
            arguments.challenge,
            probe,
            audience=arguments.audience,
            recovery_code=code,
            identity_epsilon=arguments.identity_epsilon,
        )
        return Outcome(json.dumps(proof), proof)

    return run


def add_data(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="a few minutes of the wearer")
    parser.add_argument(
        "--days", type=float, default=30, metavar="N", help="keep it this long (default: 30)"
    )
    add_recording_options(parser)

    @answering_no
    def run(arguments: Namespace) -> Outcome:
        name = _member(arguments).add_recording(
            read(arguments.file, arguments), days=arguments.days
        )
        return Outcome(f"Kept for training as {name}, for {arguments.days:g} days.", {"id": name})

    return run


def list_data(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)

    def run(arguments: Namespace) -> Outcome:
        recordings = _member(arguments).recordings()
        lines = [
            f"{each.id}  {each.beats:>3} beats  until "
            f"{datetime.fromtimestamp(each.expires, UTC):%Y-%m-%d}  "
            f"spent ε = {each.epsilon:.3g} (local {each.local_epsilon:.3g})"
            for each in recordings
        ]
        data = {"recordings": list(map(asdict, recordings))}
        return Outcome("\n".join(lines) or "No training data.", data)

    return run


def drop_data(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)
    chosen = parser.add_mutually_exclusive_group(required=True)
    chosen.add_argument("--id", nargs="+", dest="ids", metavar="ID", help="these recordings")
    chosen.add_argument("--all", action="store_true", help="every recording")

    def run(arguments: Namespace) -> Outcome:
        removed = _member(arguments).remove_recordings(arguments.ids)
        return Outcome(f"Erased: {', '.join(removed) or 'nothing'}.", {"removed": removed})

    return run


def _add_unlock_options(parser: ArgumentParser) -> None:
    add_wearer_options(parser)
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="a fresh pulse, to unlock the key"
    )
    add_recovery_option(parser)
    add_recording_options(parser)


def _factors(arguments: Namespace) -> tuple[Recording | None, str | None]:
    if arguments.file and arguments.recovery_code_file:
        raise InputError("Pass either a recording or --recovery-code-file, not both.")
    return (
        (read(arguments.file, arguments), None)
        if arguments.file
        else (None, read_recovery_code(arguments))
    )


@answering_no
def forget(arguments: Namespace) -> Outcome:
    """The device's half of `bioauth forget`."""
    probe, code = _factors(arguments)
    report = _member(arguments).forget(
        arguments.level,
        probe,
        recovery_code=code,
        recordings=arguments.ids,
        fedur=arguments.fedur,
        noised=not arguments.unnoised,
        via=arguments.via,
        wait=arguments.wait,
    )
    if report.record is None:
        return Outcome(report.message, {"status": report.status, "message": report.message}, False)
    if arguments.out:
        write_atomically(arguments.out, report.record.read_bytes())
    path = arguments.out or report.record
    data = {"status": report.status, "file": str(path), **summary(read_erasure(path))}
    return Outcome(f"{report.message}\nKeep the signed record: {path}", data)


def _member(arguments: Namespace) -> Member:
    return Member(open_authenticator(arguments), arguments.user)


def _outcome(member: Member, report: TrainingReport, headline: str | None = None) -> Outcome:
    lines = [headline or report.message]
    if report.installed:
        lines.append(f"Installed a new model: {member.model}. The wearer's key is the same.")
    lines.append(f"Spent in all: ε = {report.epsilon:.3g} (local {report.local_epsilon:.3g}).")
    data = {**asdict(report), "device": member.id, "model": member.model and str(member.model)}
    return Outcome("\n".join(lines), data, ok=report.status not in ("no_round", "no_sum"))
