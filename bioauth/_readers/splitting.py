"""How the lines of a text file divide into cells: by a separator, or as a serial log."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bioauth._arrays import Floats
from bioauth._readers.dates import is_moment
from bioauth._readers.numbers import bare_number, is_missing, to_floats
from bioauth._signal.channels import is_counter
from bioauth._signal.names import Role, role_of

_MOST = 0.6
_STAMPED = re.compile(r"\s*(?:\[([^\]]{1,40})\]:?|([\d:.,/T -]{1,40}?)\s?(?:-+>|=?>|:\s))\s*(.*)")
_LEADING_TIME = re.compile(r"\s*((?:[\d/.-]{8,10}[ T])?\d\d?:\d\d:\d\d[.,]?\d*|[\d.]+)[\s,;]+(.*)")
_LABELLED = re.compile(r"(?<![\w:])([^\W\d][\w ]{0,30}?)\s?[=:\[]\s*([-+]?\d+(?:\.\d+)?)(?![\d:])")


@dataclass(frozen=True)
class Splitter:
    format: str
    split: Callable[[str], list[str]]
    names: list[str] | None = None
    """For a log that labels each value."""
    separator: str | None = None
    """Set if splitting at it is all that a line without quotes needs."""


def choose_splitter(lines: list[str]) -> Splitter:
    """`lines` are the first of the file, without blank lines and comments."""
    sample = lines[:: max(1, len(lines) // 200)]
    if log := _serial_log(sample):
        return log
    for separator in "\t;|":
        rows = [_separated(separator)(line) for line in sample]
        if usual_width(rows) > 1 and _readable_share(rows) > 0:
            return Splitter("table", _separated(separator), separator=separator)
    by_comma = _separated(",")
    options = [by_comma, str.split, _whole]
    if _commas_are_decimal(lines):
        options = [_whole]
    elif all(re.search(r"\d \d{3}\b|^\S+$", line) for line in sample[5:-5]) and (
        len({len(line.split()) for line in sample[5:-5]}) > 1
    ):
        options = [by_comma, _whole]  # thousands set off by spaces
    best = max(options, key=lambda split: round(_readable_share(list(map(split, sample))), 1))
    return Splitter("table", best, separator="," if best is by_comma else None)


def usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in rows if any(map(is_value, row[:20])))
    return widths.most_common(1)[0][0] if widths else 0


def is_value(cell: str) -> bool:
    return bare_number(cell) is not None or is_moment(cell)


def _readable_share(rows: list[list[str]]) -> float:
    # "125430 139569" is two values, so a number with a space in it counts for a little less.
    scores = [
        0.0
        if not is_value(cell)
        else 0.8
        if re.fullmatch(r"[-\d.,]+ [\d., ]+", cell.strip())
        else 1.0
        for row in rows
        for cell in row[:20]
        if not is_missing(cell)
    ]
    return float(np.mean(scores)) if scores else 0.0


def _whole(line: str) -> list[str]:
    return [line.strip(' \t"')]


def _separated(separator: str) -> Callable[[str], list[str]]:
    def split(line: str) -> list[str]:
        if '"' not in line:
            return line.split(separator)
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return line.split(separator)
        # A spreadsheet of another locale puts a whole line in one cell, and quotes it.
        whole_line = len(cells) == 1 and separator in cells[0] and bare_number(cells[0]) is None
        return cells[0].split(separator) if whole_line else cells

    return split


def _commas_are_decimal(lines: list[str]) -> bool:
    """Whether lines like 12,5 are one number each, not two columns."""
    numeric = [line.strip() for line in lines if bare_number(line) is not None]
    pairs = [line.split(",") for line in numeric if "," in line]
    if len(numeric) < _MOST * len(lines) or not pairs or '"' in numeric[0]:
        return False
    header = lines[: [line.strip() for line in lines].index(numeric[0])][-1:]
    if header and "," in header[0] and any(map(_is_known, header[0].split(","))):
        return False
    if len(pairs) < 0.98 * len(numeric):
        return True
    if any(len(pair) != 2 or not pair[1].lower().split("e")[0].isdecimal() for pair in pairs):
        return False
    whole, fraction = (to_floats([pair[side] for pair in pairs]) for side in (0, 1))
    if any(re.match(r"0\d", pair[1]) for pair in pairs):
        return True
    if is_counter(whole):
        return False
    joined = to_floats([",".join(pair) for pair in pairs])
    limit = 0.5 if len(np.unique(whole)) > 10 else min(0.5, 0.9 * _jumpiness(joined))
    return _jumpiness(fraction) >= limit


def _is_known(name: str) -> bool:
    return role_of(name) is not Role.UNKNOWN


def _jumpiness(values: Floats) -> float:
    values = values[np.abs(values) < 1e30]
    return float(np.abs(np.diff(values)).mean() / (values.std() or 1)) if len(values) > 1 else 0.0


def _serial_log(lines: list[str]) -> Splitter | None:
    stamps = [_stamp_and_rest(line, _STAMPED)[0] for line in lines]
    pattern = _STAMPED if sum(map(bool, stamps)) >= _MOST * len(lines) else _LEADING_TIME
    parts = [_stamp_and_rest(line, pattern) for line in lines]
    labels = Counter(
        tuple(label for label, _ in _LABELLED.findall(rest[:400])) for _, rest in parts
    )
    labels.pop((), None)
    if labels.total() >= _MOST * len(lines):
        return _labelled_log(labels, pattern)
    if pattern is not _STAMPED:
        return None

    def split(line: str) -> list[str]:
        stamp, rest = _stamp_and_rest(line, _STAMPED)
        return [stamp, *re.split(r"\s*[,;]\s*|\s+", rest.strip())] if stamp else [line]

    return Splitter("serial log", split)


def _labelled_log(labels: Counter[tuple[str, ...]], pattern: re.Pattern[str]) -> Splitter:
    """A log such as `red=1021, ir=2210`. Lines with other labels are other messages."""

    def merit(names: tuple[str, ...]) -> tuple[bool, int]:
        return any(role_of(name) in (Role.PULSE, Role.LIGHT) for name in names), labels[names]

    names = max(labels, key=merit)

    def split(line: str) -> list[str]:
        stamp, rest = _stamp_and_rest(line, pattern)
        values = dict(_LABELLED.findall(rest[:400]))
        if not all(name in values for name in names):
            return []
        return [stamp, *(values[name] for name in names)]

    return Splitter("serial log", split, ["log time", *names])


def _stamp_and_rest(line: str, pattern: re.Pattern[str]) -> tuple[str, str]:
    if found := pattern.match(line):
        *stamps, rest = found.groups()
        stamp = next((stamp for stamp in stamps if stamp), "").strip()
        if is_value(stamp) and rest:
            return stamp, rest
    return "", line
