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
    add("--fedur", action="store_true", help="also send a noised FedUR ascent, which acts at once")
    add("--unnoised", action="store_true", help="as --fedur, with no noise: both servers see it")
    add("--via", metavar="URL", help="on the device: ask this edge server, or the central server")
    add("--central", metavar="CENTRAL", help="as the operator: the central server's folder or URL")
    add("--retrain", action="store_true", help="with --central: rewind to the start at once")
    add("--wait", type=float, default=30, metavar="SECONDS", help="for the record (default: 30)")
    add("--out", type=Path, metavar="FILE", help="save the signed record here")
    add("--store", type=Path, metavar="DIR", help="on the device: the folder of enrolments")
    add("--model", type=Path, metavar="ONNX", help="default: the installed model")
    add("--device-secret-file", type=Path, metavar="PATH", help="as for 'bioauth verify'")
    add_recovery_option(parser)
    add_recording_options(parser)
    parser.epilog = (
        "The signed record states a deadline, by which the model is rewound to before the data "
        "first contributed. 'device' and 'person' also revoke the key and erase the enrolment. "
        "It exits 1 until the record has come; repeating it is safe, and needs no key."
    )
    return _run


def _run(arguments: Namespace) -> Outcome:
    operator, recordings = arguments.central is not None, arguments.level == "recordings"
    ascent = arguments.fedur or arguments.unnoised
    mistakes = {
        "Pass --store on the device, or --central as the operator.": (
            operator == (arguments.store is not None)
        ),
        "Only the device itself can forget recordings, send an ascent or use --via.": operator
        and (recordings or ascent or arguments.file or arguments.via),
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
