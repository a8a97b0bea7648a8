"""`bioauth forget`: on the wearer's device, or by the operator for one that can't ask."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path

from bioauth.internal.cli import (
    Outcome,
    Runner,
    add_recording_options,
    add_recovery_option,
    load_handler,
)
from bioauth.internal.errors import InputError


def forget(parser: ArgumentParser) -> Runner:
    add = parser.add_argument
    add("level", choices=("recordings", "device", "person"), help="what to forget")
    add("user", metavar="WHO", help="the wearer's name; with --central, a device's id or a label")
    add("file", nargs="?", type=Path, metavar="FILE", help="a fresh pulse, to unlock the key")
    add("--id", nargs="+", default=[], dest="ids", metavar="ID", help="the recordings to forget")
    add("--unnoised", action="store_true", help="forget better, but show both servers the ascent")
    add("--central", metavar="CENTRAL", help="as the operator: the central server's folder or URL")
    add("--retrain", action="store_true", help="with --central: also train again from the start")
    add("--wait", type=float, default=30, metavar="SECONDS", help="for the record (default: 30)")
    add("--out", type=Path, metavar="FILE", help="save the signed record here")
    add("--store", type=Path, metavar="DIR", help="on the device: the folder of enrolments")
    add("--model", type=Path, metavar="ONNX", help="default: the installed model")
    add("--device-secret-file", type=Path, metavar="PATH", help="as for 'bioauth verify'")
    add_recovery_option(parser)
    add_recording_options(parser)
    parser.epilog = (
        "'device' and 'person' also revoke the key and erase the enrolment. It exits 1 until the "
        "record has come; repeating it is safe, and needs no key."
    )
    return _run


def _run(arguments: Namespace) -> Outcome:
    operator, recordings = arguments.central is not None, arguments.level == "recordings"
    mistakes = {
        "Pass --store on the device, or --central as the operator.": (
            operator == (arguments.store is not None)
        ),
        "Only the device itself can forget recordings, or send an ascent.": operator
        and (recordings or arguments.unnoised or arguments.file),
        "'recordings' needs --id, and the other levels take none.": (
            recordings != bool(arguments.ids)
        ),
        "Only the operator can retrain. Pass --central.": arguments.retrain and not operator,
        "--wait must be a number of seconds, from 0.": not 0 <= arguments.wait < math.inf,
    }
    for message, made in mistakes.items():
        if made:
            raise InputError(message)
    return load_handler("forget --central" if operator else "forget --store")(arguments)
