"""Which column is the clock, and in what unit."""

import re

import numpy as np

from bioauth._readers.source import Source
from bioauth._signal.channels import (
    has_heart_rate_values,
    heart_rate_error,
    is_counter,
    pulse_channels,
)
from bioauth._signal.limits import MAX_RATE, MIN_RATE
from bioauth._signal.names import Role, find_name, role_of, words
from bioauth.internal.arrays import Floats
from bioauth.internal.errors import InputError

_UNITS = {
    r"ns|nsecs?|nanos?|nanoseconds?": 1e-9,
    r"us|μs|μsecs?|usecs?|micros|microseconds?": 1e-6,
    r"ms|msecs?|millis|millisecs?|milliseconds?": 1e-3,
    r"s|secs?|seconds?": 1.0,
    r"mins?|minutes?": 60.0,
}
_UNIX_SECONDS = (1e9, 2.2e9)
_SPREADSHEET_DAYS = (20_000, 80_000)
_RATE_COLUMN = r"fs|srate|sampl\w* ?(rate|freq\w*)( hz)?"
_SAMPLE = 100_000


def timed_source(
    format: str,
    columns: dict[str, Floats],
    rate: float | None,
    channel: str | None,
    *,
    named: bool,
    dates: dict[str, Floats] | None = None,
    file_rate: float | None = None,
) -> Source:
    """`rate` and `channel` are the caller's; `dates` are columns that are in seconds already."""
    file_rate = file_rate or _rate_column(columns)
    picked = find_name(channel, list(columns)) if isinstance(channel, str) else None
    clocks = dict(dates or {})
    counts_rows = None
    for index, (name, values) in enumerate(columns.items()):
        role = role_of(name)
        unlabelled = role is Role.UNKNOWN and (index == 0 or not named) and len(columns) > 1
        if name == picked or not (role is Role.TIME or (unlabelled and is_counter(values))):
            continue
        unit = _named_unit(name) or _inferred_unit(values)
        if unit is not None:
            clocks[name] = values * unit
        elif role is Role.TIME:
            counts_rows = name
    if clocks:
        best = max(clocks, key=lambda name: _merit(clocks[name]))
        signals = {name: values for name, values in columns.items() if name not in clocks}
        return Source(format, signals or columns, file_rate, clocks[best])
    if counts_rows and not (rate or file_rate):
        first = pulse_channels(columns, channel)[0]
        if role_of(first) is Role.HEART_RATE and has_heart_rate_values(columns[first]):
            raise heart_rate_error(first)
        raise InputError(
            f"The sample rate is needed: {counts_rows!r} counts in ones and names no unit. "
            "Pass the rate in Hz, as rate= or --rate (1000 if those are milliseconds).",
            code="no_rate",
        )
    return Source(format, columns, file_rate)


def _rate_column(columns: dict[str, Floats]) -> float | None:
    for name, values in columns.items():
        if re.fullmatch(_RATE_COLUMN, words(name)):
            rates = np.unique(values[values > 0])
            return float(rates[0]) if len(rates) == 1 else None
    return None


def _named_unit(name: str) -> float | None:
    text = words(name)
    for pattern, unit in _UNITS.items():
        if re.search(rf"(?:\b|time|timestamp)(?:{pattern})\b", text):
            return unit
    return None


def _inferred_unit(values: Floats) -> float | None:
    """Units are 1,000 apart and rates only 40, so one unit fits at most. None for a row count."""
    stamps = values[:_SAMPLE][np.isfinite(values[:_SAMPLE])]
    if len(stamps) < 2:
        return 1.0
    middle = float(np.median(stamps))
    span = max(1, len(stamps) // 8)
    step = float(np.median(np.abs(stamps[span:] - stamps[:-span]))) / span
    step = step or float(np.ptp(stamps)) / len(stamps)
    units = [1.0, 1e-3, 1e-6, 1e-9]
    unix = [unit for unit in units if _UNIX_SECONDS[0] < middle * unit < _UNIX_SECONDS[1]]
    # Microseconds since start-up pass through the range of Unix seconds, but in long strides.
    if unix and step * unix[0] < 2:
        return unix[0]
    if np.mean(np.abs(np.diff(stamps)) == 1) > 0.9:
        return None
    if _SPREADSHEET_DAYS[0] < middle < _SPREADSHEET_DAYS[1]:
        units.append(86_400.0)
    # Generous, so that a rate just out of range is refused as what it is.
    return next((unit for unit in units if 0.5 / MAX_RATE < step * unit < 10 / MIN_RATE), 1.0)


def _merit(seconds: Floats) -> tuple[float, float]:
    """A sensor's own clock has more distinct stamps than a phone's, and steadier ones."""
    steps = np.abs(np.diff(seconds[:_SAMPLE]))
    moving = steps[steps > 0]
    if len(moving) == 0:
        return 0.0, 0.0
    return round(len(moving) / len(steps), 2), -float(np.mean(np.abs(moving - np.median(moving))))
