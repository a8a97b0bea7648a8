"""From chunks of any size to windows of one size, in bounded memory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bioauth._signal.columns import as_columns, as_floats
from bioauth._signal.limits import MAX_RATE, as_rate, check_rate
from bioauth._signal.recording import Recording
from bioauth._signal.windows import WINDOW_SECONDS
from bioauth.internal.arrays import Floats
from bioauth.internal.errors import InputError, SignalError

Chunk = Recording | ArrayLike | Mapping[str, ArrayLike]

_MAX_KEPT_SAMPLES = int(2 * WINDOW_SECONDS * MAX_RATE)
_CLOCK_RESET_SECONDS = 2.0
_LONGEST_STEP_SECONDS = 1e6
_SLOWEST_SAMPLING_SECONDS = 0.5
_ROUNDING_SECONDS = 1e-4


@dataclass(frozen=True)
class StreamWindow:
    end: float
    """Seconds from the start of the stream."""
    times: Floats
    columns: dict[str, Floats]

    def recording(self) -> Recording:
        if len(self.times) == 0:
            raise SignalError("No samples came. Check that the sensor is on.", code="flat")
        try:
            return Recording(self.columns, timestamps=self.times)
        except InputError as error:
            # A few stray samples around a dropout give no rate. The next window may.
            raise SignalError(str(error)) from error


class Stream:
    """Chunks follow one another with no gap, unless they bring timestamps that show one."""

    def __init__(self, rate: float | None, hop: float) -> None:
        self._rate = None if rate is None else as_rate(rate)
        if self._rate is not None:
            check_rate(self._rate)
        self._hop = hop
        self._next_end = WINDOW_SECONDS
        self._times: Floats = np.empty(0)
        self._columns: dict[str, Floats] = {}
        self._last_stamp: float | None = None
        self.seconds = 0.0

    def push(self, chunk: Chunk, timestamps: ArrayLike | None) -> Iterator[StreamWindow]:
        """Yield each window that the chunk completes."""
        times, columns = self._timed(chunk, timestamps)
        if len(times):
            if columns.keys() == self._columns.keys():
                times = np.concatenate([self._times, times])
                columns = {n: np.concatenate([self._columns[n], columns[n]]) for n in columns}
            self._times, self._columns = times, columns
        try:
            while self._next_end <= self.seconds + _ROUNDING_SECONDS:
                yield self._next_window()
        finally:
            self._forget_the_past()

    def _next_window(self) -> StreamWindow:
        end = self._next_end
        edges = np.array([end - WINDOW_SECONDS, end]) - _ROUNDING_SECONDS
        first, last = np.searchsorted(self._times, edges)
        self._next_end += self._hop
        if first == last:
            # However long a gap is, two empty windows stand for it: its first and its last.
            resumes = self._times[last] if last < len(self._times) else self.seconds
            self._next_end = max(self._next_end, math.floor(resumes / self._hop) * self._hop)
        columns = {name: values[first:last] for name, values in self._columns.items()}
        return StreamWindow(end, self._times[first:last], columns)

    def _forget_the_past(self) -> None:
        needed = np.searchsorted(self._times, self._next_end - WINDOW_SECONDS - _ROUNDING_SECONDS)
        first = max(int(needed), len(self._times) - _MAX_KEPT_SAMPLES)
        if first:
            self._times = self._times[first:].copy()
            self._columns = {name: values[first:].copy() for name, values in self._columns.items()}

    def _timed(
        self, chunk: Chunk, timestamps: ArrayLike | None
    ) -> tuple[Floats, dict[str, Floats]]:
        """The chunk's samples and their times in the stream, whose end moves past them."""
        if isinstance(chunk, Recording):
            if timestamps is not None:
                raise InputError("A Recording has its own timing. Leave timestamps= out.")
            times, columns = _unpacked(chunk)
            return self._follow(times, chunk.seconds), columns
        columns = _raw_columns(chunk)
        count = len(next(iter(columns.values())))
        if timestamps is not None:
            return self._follow_stamps(as_floats(timestamps, "timestamps"), count), columns
        if self._rate is None:
            raise InputError(
                "Bare samples need timing. Give rate= when you start the stream, or timestamps= "
                "with each chunk, or push a Recording.",
                code="no_rate",
            )
        return self._follow(np.arange(count) / self._rate, count / self._rate), columns

    def _follow(self, offsets: Floats, seconds: float) -> Floats:
        times = self.seconds + offsets
        self.seconds += seconds
        return times

    def _follow_stamps(self, stamps: Floats, count: int) -> Floats:
        if stamps.shape != (count,) or not np.isfinite(stamps).all():
            raise InputError(f"Give {count} timestamps in seconds, one for each sample.")
        if count == 0:
            return stamps
        if count >= 8 and np.median(np.diff(stamps)) > _SLOWEST_SAMPLING_SECONDS:
            raise InputError(
                "These timestamps are too far apart for PPG. Give them in seconds.", code="bad_rate"
            )
        steps = np.diff(stamps, prepend=stamps[0] if self._last_stamp is None else self._last_stamp)
        steps[steps < -_CLOCK_RESET_SECONDS] = _CLOCK_RESET_SECONDS
        offsets = np.cumsum(np.minimum(steps, _LONGEST_STEP_SECONDS))
        # Stamps that wobble backwards wait for the clock to catch up.
        steady = np.maximum.accumulate(np.maximum(offsets, 0))
        self._last_stamp = float(stamps[-1] + steady[-1] - offsets[-1])
        return self._follow(steady, float(steady[-1]))


def _raw_columns(chunk: ArrayLike | Mapping[str, ArrayLike]) -> dict[str, Floats]:
    named = hasattr(chunk, "keys") or getattr(getattr(chunk, "dtype", None), "names", None)
    if not named and as_floats(chunk, "samples").ndim > 1:
        # A short chunk's shape can't tell its samples from its channels.
        raise InputError("Push several channels as a dict by name, not as a 2-D array.")
    return as_columns(chunk)


def _unpacked(recording: Recording) -> tuple[Floats, dict[str, Floats]]:
    """Unrepaired, since a chunk may be too short to show what needs repair."""
    segments = recording._segments
    if not segments:
        return np.empty(0), {}
    times = [part.start + np.arange(part.values.shape[1]) / recording.rate for part in segments]
    values = np.concatenate([part.values for part in segments], axis=1)
    return np.concatenate(times), dict(zip(recording.channels, values, strict=True))
