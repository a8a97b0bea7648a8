"""Numbers as locales and spreadsheets write them."""

import math
import re

import numpy as np

from bioauth._arrays import Floats

_GROUPING = " \u00a0\u2009\u202f'\u2019"
_NUMBER = re.compile(
    r"""[='"]{0,2}([-+\u2212\u2013]?(?:\d{1,3}(?:[GROUPING]\d{3})+|\d|(?=[.,]\d))[\d.,]*"""
    r"""(?:[eE][-+]?\d+)?)\s?(?:[a-zA-Zµμ%.]{1,6})?"?""".replace("GROUPING", _GROUPING)
)
_TIDY = str.maketrans({"\u2212": "-", "\u2013": "-"} | dict.fromkeys(_GROUPING))
_MISSING = re.compile(r"|[-+]?(nan|inf(inity)?)|n/?a|n\.a\.|null|none|nil|#.*|[-\u2013\u2014?.]+")
_THREE_AFTER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_LONGEST = 64


def bare_number(cell: str) -> str | None:
    """The number in a cell, without its unit or quotes but with its points and commas."""
    found = _NUMBER.fullmatch(cell.strip()) if len(cell) <= _LONGEST else None
    if found is None or re.fullmatch(r"\d{1,2}\.\d{1,2}\.\d{2,4}|0x.*", cell.strip()):
        return None
    return found[1].translate(_TIDY)


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell.strip(" \t\"'").lower()) is not None


def to_floats(cells: list[str]) -> Floats:
    """One column's cells, with NaN for any that isn't a number."""
    if _decimal_mark(cells[:: max(1, len(cells) // 200)]) == ".":
        try:
            return np.array(cells, dtype=np.float64)
        except ValueError:
            pass
    numbers = [cell if cell.isdecimal() else bare_number(cell) or "" for cell in cells]
    return _read(numbers, _decimal_mark(numbers) or _likelier_mark(numbers))


def _read(numbers: list[str], mark: str) -> Floats:
    grouping = "," if mark == "." else "."
    grouped = re.compile(rf"[-+]?\d{{1,3}}(?:[{grouping}]\d{{2,3}})*[{grouping}]\d{{3}}(?!\d)")

    def read(number: str) -> float:
        if grouping in number and grouped.match(number):
            number = number.replace(grouping, "")
        try:
            return float(number.replace(mark, "."))
        except ValueError:
            return math.nan

    return np.array([read(number) for number in numbers], dtype=np.float64)


def _decimal_mark(numbers: list[str]) -> str | None:
    """The decimal mark, or None if every mark could as well group thousands, as in 1,838."""
    votes = {".": 0, ",": 0}
    marked = False
    for number in numbers:
        last = max(number.rfind("."), number.rfind(","))
        if last < 0:
            continue
        marked = True
        if not _THREE_AFTER_MARK.fullmatch(number.strip()):
            mark = number[last]
            votes[mark if number.count(mark) == 1 else ".,".replace(mark, "")] += 1
            if max(votes.values()) >= 20:
                break
    if marked and not any(votes.values()):
        return None
    return "," if votes[","] > votes["."] else "."


def _likelier_mark(numbers: list[str]) -> str:
    """Signals and clocks move in small steps: 1,002 is a thousand after 998, and one after 1."""

    def jumpiness(mark: str) -> float:
        values = _read(numbers, mark)
        sizes = np.abs(values[1:]) + np.abs(values[:-1]) + 1e-12
        return float(np.nansum(np.abs(np.diff(values)) / sizes))

    seen, other = (",", ".") if any("," in number for number in numbers) else (".", ",")
    return other if jumpiness(other) < jumpiness(seen) - 0.5 else seen
