"""A wearable app: enrol from a stream, log in by pulse, and fall back to the recovery code.

    python examples/wearable.py wrist.csv --store state/

A recording stands in for the sensor, and an object for the app's back end. The first run enrols.
"""

import argparse
import getpass
import secrets
import sys
from collections.abc import Iterator

from bioauth import (
    Authenticator,
    BioAuthError,
    Recording,
    SignalError,
    read_recording,
    verify_signature,
)

USER = "wearer"
# The app adds this itself, so that its server can't get anything but a login signed.
LOGIN_PREFIX = b"example-login:"
PATIENCE_SECONDS = 30


class Server:
    """Holds a public key and nothing biometric. Each challenge works once."""

    def __init__(self, public_key: bytes) -> None:
        self._public_key = public_key
        self._open_challenges: set[bytes] = set()

    def challenge(self) -> bytes:
        challenge = secrets.token_bytes(32)
        self._open_challenges.add(challenge)
        return challenge

    def log_in(self, challenge: bytes, signature: bytes) -> None:
        if challenge not in self._open_challenges:
            raise PermissionError("That challenge is unknown, or was used.")
        self._open_challenges.remove(challenge)
        verify_signature(self._public_key, LOGIN_PREFIX + challenge, signature)


def sensor(recording: Recording) -> Iterator[Recording]:
    """A second at a time, as a sensor's callback would deliver it."""
    for second in range(int(recording.seconds)):
        yield recording.window(second, second + 1)


def capture(auth: Authenticator, stream: Iterator[Recording]) -> Recording:
    sitting, shown = auth.capture(USER), None
    for chunk in stream:
        progress = sitting.push(chunk)
        if progress != shown:
            print(f"Keep still: {progress.fraction:.0%}", progress.advice or "")
            shown = progress
        if progress.done:
            break
    return sitting.recording()


def sign_by_pulse(auth: Authenticator, stream: Iterator[Recording], message: bytes) -> bytes | None:
    shown = None
    with auth.monitor(USER) as monitor:
        for chunk in stream:
            state = monitor.push(chunk)
            if state.status != shown:
                print(f"{state.seconds:.0f} s: {state.status}")
                shown = state.status
            if state.verified:
                return monitor.sign(message)
            if state.seconds >= PATIENCE_SECONDS:
                break
    return None


def log_in(auth: Authenticator, stream: Iterator[Recording], server: Server) -> None:
    challenge = server.challenge()
    if signature := sign_by_pulse(auth, stream, LOGIN_PREFIX + challenge):
        server.log_in(challenge, signature)
        print("Logged in by pulse.")
        return

    # A phone would keep the code in its keystore, and release it for the PIN.
    code = getpass.getpass("Recovery code: ")
    with auth.unlock(USER, recovery_code=code) as key:
        server.log_in(challenge, key.sign(LOGIN_PREFIX + challenge))
    print("Logged in by recovery code.")
    try:
        auth.refresh(USER, capture(auth, stream), recovery_code=code)
        print("Added today's pulse, so that it is recognised next time.")
    except SignalError as error:
        print(f"Today's pulse wasn't added. {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Log in by pulse, or else by recovery code.")
    parser.add_argument("file", help="a PPG recording of two minutes or more")
    parser.add_argument("--store", required=True, help="a folder for the enrolment")
    parser.add_argument("--rate", type=float, help="the sample rate, if the file doesn't say")
    arguments = parser.parse_args()

    stream = sensor(read_recording(arguments.file, rate=arguments.rate))
    auth = Authenticator(arguments.store)
    if USER not in auth.users():
        enrollment = auth.enroll(USER, capture(auth, stream))
        print(f"Enrolled. Keep this recovery code: {enrollment.recovery_code}")
    log_in(auth, stream, Server(auth.public_key(USER)))


if __name__ == "__main__":
    try:
        main()
    except BioAuthError as error:
        sys.exit(str(error))
