"""Dates and times of day, as seconds. Only the differences between them matter.

dateutil reads each distinct date once. It would take a minute for a million rows, and refuses the
times that loggers write (59:58.5, 127:00:01, 12:00:01:250), so those are split off first.
"""

import math
import re
from contextlib import suppress
from datetime import datetime

import numpy as np
from dateutil import parser

from bioauth.internal.arrays import Floats

_DAY = 86_400
_MOMENT = re.compile(
    r"""["'\[]?(?:(?P<day>[^:]{4,40}?)[\sT_,]+)??"""
    r"(?P<first>\d{1,4}):(?P<second>\d\d?)(?::(?P<third>\d\d?))?(?:[.,:](?P<fraction>\d+))?"
    r"\s?(?P<half>[AaPp])?(?:\.?[Mm]\.?)?\s?(?:[A-Z]{1,4})?"
    r"""\s?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?["'\]]?"""
)
_FIELD_ORDERS = [(False, True), (True, False), (False, False)]
"""dateutil's dayfirst and yearfirst."""
_MOST_DAYS = 2000


def is_moment(cell: str) -> bool:
    return len(cell) < 80 and _MOMENT.fullmatch(cell.strip()) is not None


class DateColumn:
    """Collects a column in pieces, since only the whole of it tells day from month."""

    def __init__(self) -> None:
        self._days: dict[str | None, int] = {}
        self._wraps_after = _DAY

    def read(self, cells: list[str]) -> Floats:
        """Two rows: the time of day, and which of the column's dates it falls on."""
        return np.array([self._read_one(cell) for cell in cells]).reshape(-1, 2).T

    def join(self, pieces: list[Floats]) -> Floats:
        times, days = np.concatenate([np.empty((2, 0)), *pieces], axis=1)
        known = np.isfinite(times)
        numbers = _day_numbers(list(self._days))
        seconds: Floats = times.copy()
        if numbers is not None:
            seconds[known] += _DAY * numbers[days[known].astype(int)]
        else:
            turns = np.rint(np.diff(times[known], prepend=times[known][:1]) / self._wraps_after)
            seconds[known] -= self._wraps_after * np.cumsum(turns)
        return seconds

    def _read_one(self, cell: str) -> tuple[float, float]:
        found = _MOMENT.fullmatch(cell.strip()) if len(cell) < 80 else None
        if found is None:
            return math.nan, math.nan
        day, first, second, third, fraction, half, sign, hours, minutes = found.groups()
        if third is None and day is None and half is None:
            # A spreadsheet shows fine times as minutes and seconds.
            self._wraps_after = 3600
            seconds = 60.0 * int(first) + int(second)
        else:
            hour = int(first) % 12 + 12 * (half in "Pp") if half else int(first)
            seconds = 3600.0 * hour + 60 * int(second) + int(third or 0)
        if fraction:
            seconds += float(f"0.{fraction}")
        if sign:
            seconds -= int(f"{sign}1") * (3600 * int(hours) + 60 * int(minutes or 0))
        return seconds, self._days.setdefault(day, len(self._days))


def _day_numbers(days: list[str | None]) -> Floats | None:
    """Days since the earliest. None if they can't be read, which leaves midnight to tell.

    01/02 and 02/02 are neighbours or a month apart. A recording has no gap of a month, so the order
    of fields that keeps the days closest together is taken.
    """
    if len(days) > _MOST_DAYS or None in days:
        return None
    readings = []
    for day_first, year_first in _FIELD_ORDERS:
        with suppress(ValueError, OverflowError):
            numbers = np.array([_ordinal(day or "", day_first, year_first) for day in days], float)
            readings.append(numbers - numbers.min())
    return min(readings, key=lambda numbers: float(numbers.max()), default=None)


def _ordinal(day: str, day_first: bool, year_first: bool) -> int:
    text = re.sub(r"[^\x20-\x7e]+|_", " ", day)
    day_first &= re.match(r"\d{4}", text) is None
    # dateutil fills in what a date lacks, which two different defaults bring to light.
    first, second = (
        parser.parse(text, default=default, dayfirst=day_first, yearfirst=year_first, ignoretz=True)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if first != second:
        raise ValueError(f"{day!r} is no whole date")
    return first.toordinal()
