"""The commands that work on a store of wearers."""

import math
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import wraps
from pathlib import Path

from bioauth._authentication.authenticator import Authenticator
from bioauth._cli.command import Outcome, Runner
from bioauth._cli.recordings import add_recording_options, read
from bioauth._keys.primitives import SECRET_BYTES
from bioauth._keys.store import is_store
from bioauth.internal.errors import InputError, LockedOut, NotRecognized
from bioauth.internal.files import write_atomically

RECOVERY_CODE_VARIABLE = "BIOAUTH_RECOVERY_CODE"
MAX_MESSAGE_BYTES = 64 * 2**20
_MAX_SECRET_FILE_BYTES = 1024


def enroll(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="a recording of each sitting"
    )
    add_recording_options(parser)

    def run(arguments: Namespace) -> Outcome:
        sittings = [read(path, arguments) for path in arguments.files]
        enrollment = open_authenticator(arguments, create=True).enroll(arguments.user, sittings)
        public_key, code = enrollment.public_key.hex(), enrollment.recovery_code
        return Outcome(
            f"Enrolled {arguments.user}.\nPublic key: {public_key}\n{_code_notice(code)}",
            {"user": arguments.user, "public_key": public_key, "recovery_code": code},
        )

    return run


def verify(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="about 10 s of pulse")
    add_recording_options(parser)

    def run(arguments: Namespace) -> Outcome:
        decision = open_authenticator(arguments).verify(
            arguments.user, read(arguments.file, arguments)
        )
        text = {
            "match": f"Accepted: this is {arguments.user}.",
            "mismatch": f"Rejected: this isn't {arguments.user}'s pulse.",
            "locked_out": "Rejected: too many failures in a row.",
        }[decision.reason]
        if decision.retry_after:
            text += f" Wait {math.ceil(decision.retry_after)} s, or use the recovery code."
        data = _verdict(arguments, decision.accepted, decision.reason, decision.retry_after)
        return Outcome(text, data, ok=decision.accepted)

    return run


def sign(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="the pulse; omit for the recovery code"
    )
    message = parser.add_mutually_exclusive_group(required=True)
    message.add_argument("--message", metavar="TEXT", help="sign this text")
    message.add_argument("--message-file", type=Path, metavar="PATH", help="sign this file")
    parser.add_argument("--out", type=Path, metavar="PATH", help="also write the signature, as DER")
    add_recovery_option(parser)
    add_recording_options(parser)

    @answering_no
    def run(arguments: Namespace) -> Outcome:
        if arguments.message_file:
            message = _read_limited(arguments.message_file, MAX_MESSAGE_BYTES)
        else:
            message = os.fsencode(arguments.message)
        if arguments.file and arguments.recovery_code_file:
            raise InputError("Pass either a recording or --recovery-code-file, not both.")
        auth = open_authenticator(arguments)
        if arguments.file:
            key = auth.unlock(arguments.user, read(arguments.file, arguments))
        else:
            key = auth.unlock(arguments.user, recovery_code=_required_code(arguments))
        with key:
            signature = key.sign(message)
        if arguments.out:
            write_atomically(arguments.out, signature)
        data = {"signature": signature.hex(), "public_key": key.public_key.hex()}
        return Outcome(signature.hex(), {"user": arguments.user, "accepted": True, **data})

    return run


def refresh(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="about a minute of today's pulse")
    add_recovery_option(parser)
    add_recording_options(parser)

    @answering_no
    def run(arguments: Namespace) -> Outcome:
        recording = read(arguments.file, arguments)
        open_authenticator(arguments).refresh(
            arguments.user, recording, recovery_code=read_recovery_code(arguments)
        )
        text = f"Added a template for {arguments.user}. The key is the same."
        return Outcome(text, {"user": arguments.user, "accepted": True})

    return run


def new_code(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)
    add_recovery_option(parser)

    @answering_no
    def run(arguments: Namespace) -> Outcome:
        auth = open_authenticator(arguments)
        code = auth.rotate_recovery_code(arguments.user, recovery_code=_required_code(arguments))
        data = {"user": arguments.user, "accepted": True, "recovery_code": code}
        return Outcome(_code_notice(code), data)

    return run


def users(parser: ArgumentParser) -> Runner:
    _add_store_options(parser)

    def run(arguments: Namespace) -> Outcome:
        auth = open_authenticator(arguments)
        public_keys = {user: auth.public_key(user).hex() for user in auth.users()}
        return Outcome(
            "\n".join(public_keys), {"users": list(public_keys), "public_keys": public_keys}
        )

    return run


def remove(parser: ArgumentParser) -> Runner:
    add_wearer_options(parser)

    def run(arguments: Namespace) -> Outcome:
        open_authenticator(arguments).remove(arguments.user)
        return Outcome(f"Removed {arguments.user}.", {"user": arguments.user, "removed": True})

    return run


def add_wearer_options(parser: ArgumentParser) -> None:
    parser.add_argument("user", metavar="USER", help="the wearer's name")
    _add_store_options(parser)


def _add_store_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--store", type=Path, required=True, metavar="DIR", help="the folder of enrolments"
    )
    parser.add_argument("--model", type=Path, metavar="ONNX", help="default: the shipped model")
    parser.add_argument(
        "--device-secret-file",
        type=Path,
        metavar="PATH",
        help=f"{SECRET_BYTES} bytes, raw or in hex (default: a 0600 file in the store)",
    )


def add_recovery_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--recovery-code-file",
        type=Path,
        metavar="PATH",
        help=f"holds the recovery code; - is stdin (default: ${RECOVERY_CODE_VARIABLE})",
    )


def open_authenticator(arguments: Namespace, *, create: bool = False) -> Authenticator:
    if not create and not is_store(arguments.store):
        raise InputError(
            f"{arguments.store} isn't a store. Check --store, or run 'bioauth enroll' first.",
            code="no_store",
        )
    secret = _device_secret(arguments.device_secret_file) if arguments.device_secret_file else None
    return Authenticator(arguments.store, model=arguments.model, device_secret=secret)


def _device_secret(path: Path) -> bytes:
    data = _read_limited(path, _MAX_SECRET_FILE_BYTES)
    if len(data) == SECRET_BYTES:
        return data
    try:
        return bytes.fromhex(data.decode())
    except ValueError:
        raise InputError(f"{path} must hold {SECRET_BYTES} bytes, raw or in hex.") from None


def read_recovery_code(arguments: Namespace) -> str | None:
    path = arguments.recovery_code_file
    if path is None:
        return os.environ.get(RECOVERY_CODE_VARIABLE) or None
    if str(path) == "-":
        return str(sys.stdin.readline(_MAX_SECRET_FILE_BYTES))
    return _read_limited(path, _MAX_SECRET_FILE_BYTES).decode("utf-8-sig", errors="replace")


def _required_code(arguments: Namespace) -> str:
    code = read_recovery_code(arguments)
    if code is None:
        raise InputError(
            "This needs the recovery code. "
            f"Pass --recovery-code-file, or set {RECOVERY_CODE_VARIABLE}."
        )
    return code


def _read_limited(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit:,} bytes. Check the path.")
    return data


def _code_notice(code: str) -> str:
    return f"Recovery code: {code}\nKeep it safe: it unlocks the key, and can't be shown again."


def _verdict(arguments: Namespace, accepted: bool, reason: str, wait: float) -> dict[str, object]:
    return {"user": arguments.user, "accepted": accepted, "reason": reason, "retry_after": wait}


def answering_no(run: Callable[[Namespace], Outcome]) -> Runner:
    """Not being recognised is an answer, with exit 1, rather than bad input."""

    @wraps(run)
    def answer(arguments: Namespace) -> Outcome:
        try:
            return run(arguments)
        except NotRecognized as refusal:
            wait = refusal.retry_after if isinstance(refusal, LockedOut) else 0.0
            data = _verdict(arguments, False, refusal.code, wait)
            return Outcome(f"Rejected. {refusal}", {**data, "message": str(refusal)}, ok=False)

    return answer
