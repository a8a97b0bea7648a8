"""`bioauth forget`, on the device."""

from argparse import Namespace

from bioauth._cli.command import Outcome
from bioauth._cli.wearers import _answering_no
from bioauth._files import write_atomically
from bioauth._protocol.erasure import read_erasure, summary
from bioauth_edge.cli import _factors, _member


@_answering_no
def run(arguments: Namespace) -> Outcome:
    probe, code = _factors(arguments)
    report = _member(arguments).forget(
        arguments.level,
        probe,
        recovery_code=code,
        recordings=arguments.ids,
        noised=not arguments.unnoised,
        wait=arguments.wait,
    )
    if report.record is None:
        return Outcome(report.message, {"status": report.status, "message": report.message}, False)
    if arguments.out:
        write_atomically(arguments.out, report.record.read_bytes())
    path = arguments.out or report.record
    data = {"status": report.status, "file": str(path), **summary(read_erasure(path))}
    return Outcome(f"{report.message}\nKeep the signed record: {path}", data)
