"""One wear, impostor, restart or swap, each on a new device with its wearer enrolled."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from bioauth import Lockout, Monitor, MonitorState, Recording, Status
from bioauth.internal.authentication import HOP_SECONDS
from bioauth.internal.model import Model
from bioauth_lab.experiments.replay import HOUR, WEARER, ReplayedWearable, new_device
from bioauth_lab.experiments.splicing import splice, unbroken
from bioauth_lab.experiments.wear.wears import Wear

CONTACT, PULSE_ALONE, NO_PIN = "contact", "pulse-alone", "no-pin"
"""What the app passes: contact and motion; motion; or nothing, and it never asks for the PIN."""
PATIENCE_SECONDS = 30.0
_FRESH_SECONDS = 30.0
_OWNERS_MORNING_SECONDS = 180.0
_LEAD_SECONDS = {CONTACT: (120.0, 900.0), PULSE_ALONE: (60.0, 300.0)}
_RESTART_LEAD_SECONDS = (30.0, 300.0)
_WATCH_SECONDS = 60.0
_TAIL_SECONDS = 10.0


@dataclass
class Timeline:
    wear: Wear
    method: str
    statuses: list[Status] = field(default_factory=list)
    """After each hop."""
    pins: list[float] = field(default_factory=list)
    """When the PIN was needed, in seconds. The one that began the wear isn't among them."""
    fresh_hops: int = 0
    """Those at which `sign(max_age=30)` would have signed."""


@dataclass(frozen=True)
class Swap:
    noticed_after: float
    held_at_end: bool


@dataclass
class _App:
    device: ReplayedWearable
    code: str
    method: str
    monitor: Monitor

    def push(self, wear: Wear, end: float) -> MonitorState:
        """The hop that ends at `end`."""
        start = end - HOP_SECONDS
        motion = wear.motion.between(start, end) if wear.motion else None
        return self.push_chunk(wear.recording.window(start, end), motion)

    def push_chunk(self, chunk: Recording, motion: np.ndarray | None) -> MonitorState:
        self.device.wait(HOP_SECONDS)
        simulated = self.method == CONTACT and chunk.on_wrist is None
        return self.monitor.push(
            chunk, motion=None if self.method == NO_PIN else motion, on_wrist=simulated or None
        )

    def live(self, wear: Wear, seconds: float) -> Timeline:
        """Begin by PIN, and give it again after each 30 s without the key."""
        timeline, lost_at = Timeline(wear, self.method), math.inf
        if self.method != NO_PIN:
            self.monitor.unlock(recovery_code=self.code)
        for end in _hops(0, min(seconds, wear.seconds)):
            state = self.push(wear, end)
            timeline.statuses.append(state.status)
            timeline.fresh_hops += state.pulse_age is not None and state.pulse_age <= _FRESH_SECONDS
            lost_at = math.inf if state.verified else min(lost_at, end)
            if end - lost_at >= PATIENCE_SECONDS and self.method != NO_PIN:
                self.monitor.unlock(recovery_code=self.code)
                timeline.pins.append(end)
                lost_at = math.inf
        return timeline


def wear(model: Model, worn: Wear, method: str) -> Timeline:
    with _app(model, worn, method) as app:
        return app.live(worn, math.inf)


def impostor(model: Model, owner: Wear, other: Wear) -> bool:
    """Whether they get the key in up to an hour, once the owner has taught it that day's pulse."""
    with _app(model, owner, CONTACT) as app:
        app.live(owner, _OWNERS_MORNING_SECONDS)
        app.monitor.push([], on_wrist=False)
        return any(app.push(other, end).verified for end in _hops(0, min(other.seconds, HOUR)))


def restart(model: Model, worn: Wear, random: np.random.Generator) -> float | None:
    """Seconds of stream until a crashed app is verified again. None if it wasn't before."""
    lead = _some_lead(worn, _RESTART_LEAD_SECONDS, _WATCH_SECONDS + HOP_SECONDS, random)
    with _app(model, worn, CONTACT) as app:
        app.live(worn, lead)
        if not app.monitor.state.verified:
            return None
        app.device.wait(HOP_SECONDS)
        app.monitor, back = app.device.auth.monitor(WEARER), lead + HOP_SECONDS
        ends = _hops(back, back + _WATCH_SECONDS)
        return next((end - back for end in ends if app.push(worn, end).verified), math.inf)


def swap(
    model: Model, owner: Wear, other: Wear, method: str, random: np.random.Generator
) -> Swap | None:
    """None if a signal is broken at the join, or if the owner didn't hold the key there."""
    lead = _some_lead(owner, _LEAD_SECONDS[method], _TAIL_SECONDS + HOP_SECONDS, random)
    stop = lead + _TAIL_SECONDS + random.uniform(0, HOP_SECONDS)
    length, rate = _WATCH_SECONDS + 2 * HOP_SECONDS, owner.recording.rate
    start = random.uniform(0, other.seconds - length)
    tail = unbroken(owner.recording.window(lead, stop), owner.channel, rate)
    rest = unbroken(other.recording.window(start, start + length), other.channel, rate)
    if tail is None or rest is None:
        return None
    samples, join = splice(tail, rest, rate)
    spliced, held = Recording({owner.channel: samples}, rate), []
    with _app(model, owner, method) as app:
        app.live(owner, lead)
        for end in _hops(0, join + _WATCH_SECONDS):
            begin = end - HOP_SECONDS
            before = owner.motion_between(lead + min(begin, join), lead + min(end, join))
            after = other.motion_between(start + max(begin - join, 0), start + max(end - join, 0))
            motion = None
            if before is not None and after is not None:
                motion = np.concatenate([before, after + _tilt(owner, lead + join, other, start)])
            held.append((end - join, app.push_chunk(spliced.window(begin, end), motion).verified))
    if not [holds for since, holds in held if since <= 0][-1]:
        return None
    released = [since for since, holds in held if since > 0 and not holds]
    return Swap(min(released, default=math.inf), held_at_end=held[-1][1])


def _tilt(owner: Wear, join: float, other: Wear, start: float) -> np.ndarray | float:
    """What makes gravity agree at the join, so that the join itself shows no motion."""
    before, after = owner.motion_between(join - 1, join), other.motion_between(start, start + 1)
    if before is None or after is None or not (len(before) and len(after)):
        return 0.0
    return np.asarray(before.mean(axis=0) - after.mean(axis=0))


def _some_lead(
    worn: Wear, limits: tuple[float, float], left_over: float, random: np.random.Generator
) -> float:
    longest = min(limits[1], worn.seconds - left_over)
    return random.uniform(min(limits[0], longest), longest) // HOP_SECONDS * HOP_SECONDS


def _hops(start: float, stop: float) -> list[float]:
    return [start + hop * HOP_SECONDS for hop in range(1, int((stop - start) / HOP_SECONDS) + 1)]


@contextmanager
def _app(model: Model, worn: Wear, method: str) -> Iterator[_App]:
    with new_device(model, lockout=Lockout()) as device:
        code = device.auth.enroll(WEARER, worn.enrollment).recovery_code
        yield _App(device, code, method, device.auth.monitor(WEARER))
