"""Dates and times of day, as seconds. Only the differences between them matter."""

import math
import re
from datetime import date

import numpy as np

from bioauth.internal.arrays import Floats

_DAY = 86_400
_MOMENT = re.compile(
    r"""["'\[]?(?:(?P<day>[^:]{4,40}?)[\sT_,]+)??"""
    r"(?P<first>\d{1,4}):(?P<second>\d\d?)(?::(?P<third>\d\d?))?(?:[.,:](?P<fraction>\d+))?"
    r"\s?(?P<half>[AaPp])?(?:\.?[Mm]\.?)?\s?(?:[A-Z]{1,4})?"
    r"""\s?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?["'\]]?"""
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_FIELD_ORDERS = [(0, 1, 2), (2, 1, 0), (2, 0, 1)]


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
    """Days since the earliest, in the order of fields that keeps them closest together."""
    readings = []
    for order in _FIELD_ORDERS:
        try:
            numbers = np.array([_ordinal(day or "", order) for day in days], dtype=np.float64)
            readings.append(numbers - numbers.min())
        except (ValueError, IndexError, OverflowError):
            continue
    return min(readings, key=lambda numbers: float(numbers.max()), default=None)


def _ordinal(day: str, order: tuple[int, int, int]) -> int:
    tokens = re.findall(r"\d+|[a-z]{3}", day.lower())
    fields = [
        int(token) if token.isdigit() else _MONTHS.index(token) + 1
        for token in tokens
        if token.isdigit() or token in _MONTHS
    ]
    year, month, day_of_month = (fields[index] for index in order)
    return date(year if year > 99 else 2000 + year, month, day_of_month).toordinal()
