"""Continuous authentication: the key is held only while the stream shows the wearer's pulse."""

import math
import threading
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from numpy.typing import ArrayLike

from bioauth._authentication.probe import Probe
from bioauth._authentication.stream import Chunk, Stream, StreamWindow
from bioauth._authentication.tracker import HOP_SECONDS, Tracker
from bioauth._authentication.verifier import PulseVerifier
from bioauth._keys.lockout import Instant
from bioauth._keys.signing import UnlockedKey
from bioauth._keys.wearer import Wearer
from bioauth._signal.windows import WINDOW_SECONDS
from bioauth.internal.errors import LockedOut, NotRecognized, SignalError, UnknownUser
from bioauth.internal.model import Model

GRACE_SECONDS = 30.0
"""How long the key outlasts the last usable window."""
RECHECK_SECONDS = 60.0
MAX_UNMATCHED_SECONDS = 600.0
"""How long continuity alone holds the key, without a match to a stored template."""
_SILENCE_SECONDS = GRACE_SECONDS + 2 * HOP_SECONDS


class Status(StrEnum):
    COLLECTING = "collecting"
    VERIFIED = "verified"
    POOR_SIGNAL = "poor_signal"
    OFF_WRIST = "off_wrist"
    ANOTHER_WEARER = "another_wearer"
    LOCKED_OUT = "locked_out"


@dataclass(frozen=True)
class MonitorState:
    """True while the wearer is verified."""

    status: Status
    seconds: float
    """How much of the stream has been pushed."""
    retry_after: float = 0.0
    advice: str | None = None
    """Why the last window was unusable, and what to do about it."""

    @property
    def verified(self) -> bool:
        return self.status is Status.VERIFIED

    def __bool__(self) -> bool:
        return self.verified


@dataclass
class _Session:
    key: UnlockedKey
    model: Model
    tracker: Tracker
    matched_at: float
    usable_at: float
    usable_on_clock: Instant

    def rides_out(self, now: float) -> bool:
        return now - self.usable_at <= GRACE_SECONDS and not self.tracker.is_lost(now)


class Monitor:
    """Watches one wearer's stream. One thread may push while another signs."""

    def __init__(self, verifier: PulseVerifier, user: str, rate: float | None) -> None:
        self._verifier = verifier
        self._user = verifier.store.read(user).name
        self._stream = Stream(rate, HOP_SECONDS)
        self._lock = threading.RLock()
        self._session: _Session | None = None
        self._status = Status.COLLECTING
        self._advice: str | None = None
        self._retry_after = 0.0
        self._attempted_at = self._pulse_seen_at = -math.inf

    @property
    def state(self) -> MonitorState:
        with self._lock:
            self._expire()
            return MonitorState(self._status, self._stream.seconds, self._retry_after, self._advice)

    def push(self, chunk: Chunk, *, timestamps: ArrayLike | None = None) -> MonitorState:
        """Add the next samples, however few or many, and return the state after them."""
        with self._lock:
            self._expire()
            for window in self._stream.push(chunk, timestamps):
                try:
                    self._step(window)
                except BaseException:
                    self.close()
                    raise
            return self.state

    def sign(self, message: bytes) -> bytes:
        """A DER signature, or `NotRecognized` unless the wearer is verified now."""
        with self._lock:
            self._expire()
            self._wearer()
            if self._session is None:
                raise NotRecognized(
                    f"{self._user!r} isn't verified: the monitor says {self._status}. "
                    "Push more of their pulse, or use the recovery code.",
                    code="not_verified",
                )
            return self._session.key.sign(message)

    def close(self) -> None:
        """Let go of the key. Pushing on verifies the wearer afresh."""
        with self._lock:
            self._release(Status.COLLECTING)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _step(self, window: StreamWindow) -> None:
        wearer = self._wearer()
        try:
            self._judge(wearer, Probe(window.recording(), wearer.channel), window.end)
        except SignalError as error:
            self._unusable(error, window.end)
        self._retry_after = 0.0 if self._session else self._verifier.seconds_to_wait(self._wearer())

    def _judge(self, wearer: Wearer, probe: Probe, now: float) -> None:
        session = self._session
        model = session.model if session else self._verifier.proven_model(wearer)
        embedding = probe.under(model).embedding
        self._advice, self._pulse_seen_at = None, now
        if session and session.tracker.continues_with(embedding, now):
            session.usable_at, session.usable_on_clock = now, self._verifier.clock()
            self._recheck(session, probe, now)
        else:
            self._attempt(probe, model, now)

    def _unusable(self, error: SignalError, now: float) -> None:
        self._advice = str(error)
        if error.code not in ("flat", "no_pulse"):
            self._pulse_seen_at = now
        if error.code == "flat":
            self._release(Status.OFF_WRIST)
        elif self._session is None or not self._session.rides_out(now):
            # Hard motion also looks like no pulse, but seldom for long.
            pulseless = now - self._pulse_seen_at >= GRACE_SECONDS
            self._release(Status.OFF_WRIST if pulseless else Status.POOR_SIGNAL)

    def _attempt(self, probe: Probe, model: Model, now: float) -> None:
        """Getting the key is an attempt like any other, and no two share a sample."""
        if now - self._attempted_at < WINDOW_SECONDS:
            if self._session:
                self._release(Status.ANOTHER_WEARER)
            return
        self._release(Status.COLLECTING)
        try:
            key = UnlockedKey(self._verifier.attempt(self._user, probe))
        except LockedOut:
            self._status = Status.LOCKED_OUT
            return
        except NotRecognized:
            self._status = Status.ANOTHER_WEARER
        else:
            tracker = Tracker(probe.under(model).embedding, model.threshold, now)
            self._session = _Session(key, model, tracker, now, now, self._verifier.clock())
            self._status = Status.VERIFIED
        self._attempted_at = now

    def _recheck(self, session: _Session, probe: Probe, now: float) -> None:
        """Tie the session back to a stored template, which is also when templates are learned."""
        unmatched = now - session.matched_at
        if unmatched >= MAX_UNMATCHED_SECONDS:
            self._attempt(probe, session.model, now)
        elif unmatched >= RECHECK_SECONDS and now % WINDOW_SECONDS == 0:
            try:
                self._verifier.attempt(self._user, probe, counted=False)
            except NotRecognized:
                return
            session.matched_at = now

    def _wearer(self) -> Wearer:
        """The stored wearer. A key that was revoked meanwhile is let go."""
        try:
            wearer = self._verifier.store.read(self._user)
        except UnknownUser:
            self._release(Status.COLLECTING)
            raise
        if self._session and self._session.key.public_key != wearer.public_key:
            self._release(Status.COLLECTING)
        return wearer

    def _expire(self) -> None:
        """A stream that stops can't say that the device came off, so the clock has to."""
        session = self._session
        if session and self._verifier.clock().since(session.usable_on_clock) > _SILENCE_SECONDS:
            self._release(Status.COLLECTING)

    def _release(self, status: Status) -> None:
        if self._session:
            self._session.key.close()
        self._session, self._status = None, status
