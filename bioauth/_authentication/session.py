"""When a session begins, pauses and ends: a state machine with no I/O, no clock and no key.

The monitor feeds it one `Observation` for each window, carries out the `Request`s that come
back, and reports what they gave. The same calls in the same order always give the same states.
"""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

import numpy as np

from bioauth._authentication.tracker import Tracker
from bioauth._signal.windows import WINDOW_SECONDS
from bioauth.internal.arrays import Floats, unit

HOP_SECONDS = 5.0

# Levels of motion: the accelerometer's standard deviation in a window's median second, in g.
_STIRRING = 0.02
"""Enough to explain an unusable window."""
_MOVING = 0.1
"""Enough to bend a usable one."""


class _Sensitivity(NamedTuple):
    """In the scores and distances of `Tracker`."""

    change: float
    """A higher score pauses the session."""
    memory_exponent: float
    jitter_exponent: float
    familiar: float
    """A pulse that comes back this close ends that pause."""


_ALONE = _Sensitivity(1.0, 0.07, 0.3, 1.15)
_WITH_CONTACT = _Sensitivity(1.08, 0.14, 0.1, 1.3)
"""A contact sensor makes a swap unlikely, so it takes more to suspect one."""
_FAMILIAR_AFTER_MOTION = 1.5
_DOUBT, _DOUBT_SECONDS = 0.9, 10.0
_RETURN_WINDOWS = 3
_PAUSE_SECONDS = 60.0
_RUN_BREAK_SECONDS = 60.0
_UNMATCHED_SECONDS = 600.0
_REPEATED_WINDOWS = 4

_ANOTHER_PULSE = 2.0
"""In threshold angles from the evidence so far."""
_RESUME_TRIES = 3

_LEARNED_WINDOWS = 7
_CONFIRMING_WINDOWS = 3
_LEARNING_SECONDS = 900.0

Origin = Literal["pin", "pulse"]


class Status(StrEnum):
    """What a monitor knows of the wearer. It signs only while `VERIFIED`."""

    COLLECTING = "collecting"
    """No verdict yet; or the monitor was closed, the stream stopped or the session grew too old."""
    VERIFIED = "verified"
    """A session is running."""
    POOR_SIGNAL = "poor_signal"
    """The signal has been unusable for too long."""
    OFF_WRIST = "off_wrist"
    """The contact sensor says so, or the signal is flat, missing or has no pulse."""
    ANOTHER_WEARER = "another_wearer"
    """A usable pulse that doesn't match, or that changed abruptly."""
    LOCKED_OUT = "locked_out"
    """Too many mismatches. Wait, or use the recovery code."""


class Signal(StrEnum):
    """What a window holds."""

    USABLE = "usable"
    POOR = "poor"
    NO_PULSE = "no_pulse"
    FLAT = "flat"
    MISSING = "missing"
    REPEATED = "repeated"
    STALE = "stale"


class Request(StrEnum):
    """What the monitor is to do with the window that it just reported."""

    START_EVIDENCE = "start_evidence"
    """Empty the pool of evidence."""
    ADD_EVIDENCE = "add_evidence"
    DECIDE = "decide"
    """Try the pool against the templates, as a counted attempt. Report with `decided`."""
    REVIEW = "review"
    """The same, uncounted: it belongs to an attempt that has been counted."""
    RESUME = "resume"
    """Try the pool against the saved session. Report a success with `resumed`."""
    CHECK = "check"
    """Try the window alone against the templates. Report a success with `matched`."""
    LEARN = "learn"
    """Store the pool as that day's template."""


@dataclass(frozen=True)
class Moment:
    """Seconds of the stream and of the clock. Either can stall, so the faster one counts."""

    stream: float
    clock: float

    def since(self, earlier: "Moment") -> float:
        return max(self.stream - earlier.stream, self.clock - earlier.clock, 0.0)


@dataclass(frozen=True)
class SessionLimits:
    """What an app may set, in seconds. `Authenticator.monitor` describes each."""

    grace: float
    motion_grace: float
    silence_grace: float
    max_session_age: float


@dataclass(frozen=True)
class Observation:
    at: Moment
    """The window's end."""
    signal: Signal
    embedding: Floats | None = None
    quality: float = 0.0
    motion: float = 0.0
    """In g; 0 with no accelerometer."""
    contact: bool = False
    """Whether a contact sensor vouches for the window."""
    spare_attempts: bool = True
    """Whether one more failure would still leave the wearer short of a lockout."""


@dataclass
class _Session:
    origin: Origin
    began: Moment
    pulse_at: Moment
    """When the pulse, the contact sensor or the PIN last spoke for the wearer."""
    proven_at: Moment
    """When a template, the contact sensor or the PIN last did."""
    matched: Moment | None = None
    checked_at: float = -math.inf
    judged_at: float = -math.inf
    change: float = 0.0
    """The tracker's last score."""
    moving_seconds: float = 0.0
    """Of the time since `pulse_at`."""
    paused: Moment | None = None
    returning: list[Floats] = field(default_factory=list)
    """The newest embeddings of a pause."""
    learning_since: Moment | None = None
    learned: int = 0


@dataclass
class _Attempt:
    """One counted attempt, on all the usable windows since it was opened."""

    total: Floats
    newest: list[Floats]
    windows: int = 1
    counted: bool = False


class SessionMachine:
    """Holds no key, but says when the monitor may hold one (`has_session`) and use it."""

    def __init__(
        self, limits: SessionLimits, threshold: float, now: Moment, *, resumable: bool
    ) -> None:
        self.status = Status.COLLECTING
        self._limits = limits
        self._threshold = threshold
        self._session: _Session | None = None
        self._tracker = Tracker(threshold)
        """It outlives a session: the wearer's last hour is still theirs after a PIN."""
        self._attempt: _Attempt | None = None
        self._newly_worn = True
        self._resume_tries = _RESUME_TRIES if resumable else 0
        self._started = self._heard = self._signal_at = now
        self._stale = self._reported_off = False
        self._pulseless_seconds = math.inf
        self._repeats = 0
        self._next_attempt_at = -math.inf

    @property
    def has_session(self) -> bool:
        """True in a pause too, when the key is kept and doesn't sign."""
        return self._session is not None

    @property
    def may_resume(self) -> bool:
        return self._resume_tries > 0

    @property
    def origin(self) -> Origin | None:
        return self._session.origin if self._session else None

    def session_age(self, now: Moment) -> float | None:
        return now.since(self._session.began) if self._session else None

    def pulse_age(self, now: Moment) -> float | None:
        session = self._session
        return now.since(session.matched) if session and session.matched else None

    def recent_pulse(self) -> Floats | None:
        return unit(self._tracker.recent()) if self._session and self._tracker.run_length else None

    # What happens between windows

    def unlock(self, now: Moment) -> None:
        """The PIN was given."""
        earlier = self._session
        session = self._begin("pin", now)
        session.learning_since = self._heard = self._signal_at = now
        self._pulseless_seconds, self._repeats = 0.0, 0
        if earlier and not earlier.paused:
            session.matched = earlier.matched

    def contact(self, *, on_wrist: bool) -> None:
        """The contact sensor's report."""
        if not on_wrist:
            self.end(Status.OFF_WRIST)
            self.allow_attempt()
        elif self._reported_off and self.status is Status.OFF_WRIST:
            self.status = Status.COLLECTING
        self._reported_off = not on_wrist

    def set_locked_out(self, locked_out: bool) -> None:
        """Whether the store refuses attempts now. Only the verdict on a usable pulse shows it."""
        if self.status is Status.LOCKED_OUT and not locked_out:
            self.status = Status.COLLECTING
        elif self.status is Status.ANOTHER_WEARER and locked_out and not self._session:
            self.status = Status.LOCKED_OUT

    def allow_attempt(self) -> None:
        """Start the next attempt afresh: the device was off, or the stored wearer has changed."""
        self._attempt, self._newly_worn = None, True

    def end(self, status: Status) -> None:
        self._session, self._resume_tries, self.status = None, 0, status

    def tick(self, now: Moment) -> None:
        """A stream that stops can't say that the device came off, so the clock has to."""
        self._end_if_too_old(now)
        if not (self._session or self.may_resume):
            return
        sampled = 0.0 if self._stale else min(now.stream - self._heard.stream, WINDOW_SECONDS)
        if now.clock - self._heard.clock - sampled > self._limits.silence_grace:
            self.end(Status.COLLECTING)

    # Windows, and the answers to their requests

    def observe(self, seen: Observation) -> list[Request]:
        self._stale = seen.signal is Signal.STALE
        if self._stale:
            return []
        self._heard = Moment(seen.at.stream, max(seen.at.clock, self._heard.clock))
        self._repeats = self._repeats + 1 if seen.signal is Signal.REPEATED else 0
        self._end_if_too_old(seen.at)
        if not self._session and seen.at.stream < self._next_attempt_at:
            return []
        self._expire(seen)
        if seen.embedding is None:
            self._unusable(seen)
            return []
        self._signal_at, self._pulseless_seconds = seen.at, 0.0
        if self._session:
            return self._follow(self._session, seen, seen.embedding)
        return self._weigh(seen, seen.embedding)

    def decided(
        self, seen: Observation, outcome: Literal["match", "mismatch", "locked_out"]
    ) -> None:
        if outcome == "match":
            self._begin_by_pulse("pulse", seen).matched = seen.at
        elif outcome == "locked_out":
            self.status = Status.LOCKED_OUT
        elif self._attempt:
            self.status, self._attempt.counted = Status.ANOTHER_WEARER, True

    def resumed(self, seen: Observation, origin: Origin, age: float) -> None:
        """`age` is the saved session's, at the moment that this machine was made."""
        began = Moment(self._started.stream - age, self._started.clock - age)
        self._begin_by_pulse(origin, seen).began = began

    def matched(self, seen: Observation) -> None:
        if self._session:
            self._session.matched = self._session.proven_at = seen.at

    # In a session

    def _begin(self, origin: Origin, now: Moment) -> _Session:
        self._session = _Session(origin, now, now, now)
        self._tracker.start_run()
        self._attempt, self._resume_tries, self._newly_worn = None, 0, False
        self.status = Status.VERIFIED
        return self._session

    def _begin_by_pulse(self, origin: Origin, seen: Observation) -> _Session:
        session = self._begin(origin, seen.at)
        session.checked_at = session.judged_at = seen.at.stream
        self._heard = seen.at
        if seen.embedding is not None:
            self._tracker.add(seen.embedding, seen.quality)
        return session

    def _end_if_too_old(self, now: Moment) -> None:
        if self._session and now.since(self._session.began) >= self._limits.max_session_age:
            self.end(Status.COLLECTING)
            self._next_attempt_at = now.stream + WINDOW_SECONDS  # The next needs new samples.

    def _expire(self, seen: Observation) -> None:
        session, now = self._session, seen.at
        if session is None:
            patience = self._limits.motion_grace if seen.contact else self._limits.grace
            if now.since(self._started) > patience + WINDOW_SECONDS:
                self._resume_tries = 0
        elif session.paused:
            if now.since(session.paused) > _PAUSE_SECONDS:
                self.end(self.status)
        elif seen.contact:
            session.pulse_at = session.proven_at = now
            session.moving_seconds = 0.0
        elif now.since(session.proven_at) > _UNMATCHED_SECONDS:
            self.end(Status.COLLECTING)

    def _unusable(self, seen: Observation) -> None:
        if seen.signal in (Signal.FLAT, Signal.MISSING):
            if not seen.contact or seen.at.since(self._signal_at) > self._limits.silence_grace:
                self.end(Status.OFF_WRIST)
                if seen.signal is Signal.FLAT and not seen.contact:
                    self.allow_attempt()
            return
        self._signal_at = seen.at
        if seen.signal is not Signal.NO_PULSE or seen.contact:
            self._pulseless_seconds = 0.0
        elif seen.motion <= _STIRRING:
            self._pulseless_seconds += HOP_SECONDS
        if self._pulseless_seconds >= self._limits.grace:
            if self._session or seen.at.since(self._started) > self._limits.grace:
                self.end(Status.OFF_WRIST)
            self.status = Status.OFF_WRIST
        elif self._repeats >= _REPEATED_WINDOWS:
            self.end(Status.POOR_SIGNAL)
        elif self._session:
            self._wait_for_pulse(self._session, seen)
        else:
            self.status = Status.POOR_SIGNAL

    def _wait_for_pulse(self, session: _Session, seen: Observation) -> None:
        """Motion is no evidence either way, so it stops the grace period's clock for a while."""
        session.moving_seconds += HOP_SECONDS * (seen.motion > _STIRRING)
        waited, limits = seen.at.since(session.pulse_at), self._limits
        excused = min(session.moving_seconds, max(limits.motion_grace - limits.grace, 0.0))
        # Or an impostor could hold a half-noticed swap open by shaking the device.
        doubted = session.change > _DOUBT and waited >= _DOUBT_SECONDS
        if (doubted or waited - excused > limits.grace) and not session.paused:
            self._pause(session, Status.POOR_SIGNAL, seen.at)

    def _pause(self, session: _Session, status: Status, now: Moment) -> None:
        session.paused, session.returning, session.learning_since = now, [], None
        self.status = status
        if not len(self._tracker):
            self.end(status)  # There is no pulse yet to know the wearer by.

    def _follow(self, session: _Session, seen: Observation, embedding: Floats) -> list[Request]:
        tracker, now = self._tracker, seen.at
        sensitivity = _WITH_CONTACT if seen.contact else _ALONE
        if session.paused:
            suspected = self.status is Status.ANOTHER_WEARER or session.change > _DOUBT
            familiar = sensitivity.familiar if suspected else _FAMILIAR_AFTER_MOTION
            session.returning = [*session.returning, embedding][-_RETURN_WINDOWS:]
            if tracker.unfamiliarity(session.returning) > familiar:
                return []
            session.paused, self.status = None, Status.VERIFIED
        elif seen.motion > _MOVING and tracker.run_length:
            if not seen.contact and tracker.unfamiliarity([embedding]) > _FAMILIAR_AFTER_MOTION:
                self._wait_for_pulse(session, seen)
                return []
            session.pulse_at, session.moving_seconds = now, 0.0
            return self._check(session, now)
        # A change counts against a contact sensor only if it came while the wrist was still.
        if seen.contact and now.stream - session.judged_at > _RUN_BREAK_SECONDS:
            tracker.start_run()
        session.pulse_at, session.moving_seconds, session.judged_at = now, 0.0, now.stream
        tracker.add(embedding, seen.quality)
        session.change, doubtful = tracker.change(
            sensitivity.memory_exponent, sensitivity.jitter_exponent
        )
        if session.change > sensitivity.change:
            tracker.drop(doubtful)
            self._pause(session, Status.ANOTHER_WEARER, now)
            session.returning = [embedding]
            return []
        return self._learn(session, now) + self._check(session, now)

    def _check(self, session: _Session, now: Moment) -> list[Request]:
        if now.stream - session.checked_at < WINDOW_SECONDS:
            return []
        session.checked_at = now.stream
        return [Request.CHECK]

    def _learn(self, session: _Session, now: Moment) -> list[Request]:
        """The first still windows after the PIN, once a few more have shown no change."""
        since = session.learning_since
        if since is None or now.since(since) > _LEARNING_SECONDS:
            return []
        if now.stream - since.stream < WINDOW_SECONDS:
            return []  # Some of this window was sampled before the PIN.
        session.learned += 1
        if session.learned == 1:
            return [Request.START_EVIDENCE, Request.ADD_EVIDENCE]
        if session.learned <= _LEARNED_WINDOWS:
            return [Request.ADD_EVIDENCE]
        if session.learned < _LEARNED_WINDOWS + _CONFIRMING_WINDOWS:
            return []
        session.learning_since = None
        return [Request.LEARN]

    # Without a session

    def _weigh(self, seen: Observation, embedding: Floats) -> list[Request]:
        """Retries add to one attempt. As separate ones, each would be an impostor's new chance."""
        if self.may_resume:
            first = self._resume_tries == _RESUME_TRIES
            self._resume_tries -= 1
            self.status = Status.COLLECTING
            return [Request.START_EVIDENCE] * first + [Request.ADD_EVIDENCE, Request.RESUME]
        attempt = self._attempt
        if attempt:
            attempt.newest = [*attempt.newest, embedding][-_RETURN_WINDOWS:]
        if self.status is not Status.LOCKED_OUT:
            self.status = Status.ANOTHER_WEARER
        # Only putting the device on may spend the last attempt before a lockout.
        put_off = attempt is not None and not attempt.counted  # By a lockout.
        if self._newly_worn or put_off or (seen.spare_attempts and self._is_another_pulse(attempt)):
            self._attempt, self._newly_worn = _Attempt(embedding, [embedding]), False
            return [Request.START_EVIDENCE, Request.ADD_EVIDENCE, Request.DECIDE]
        if attempt is None:
            return []
        attempt.total, attempt.windows = attempt.total + embedding, attempt.windows + 1
        return [Request.ADD_EVIDENCE] + [Request.REVIEW] * _is_look(attempt.windows)

    def _is_another_pulse(self, attempt: _Attempt | None) -> bool:
        if attempt is None:
            return True
        cosine = float(unit(np.sum(attempt.newest, axis=0)) @ unit(attempt.total))
        return math.acos(min(max(cosine, -1), 1)) > _ANOTHER_PULSE * math.acos(self._threshold)


def _is_look(windows: int) -> bool:
    """At 1, 2, 3, 4, 6, 8, 12, 16, 24... windows, so that an attempt gets few looks in all."""
    odd_part = windows // (windows & -windows)
    return odd_part in (1, 3)
