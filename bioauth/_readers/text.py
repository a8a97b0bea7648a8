"""Text files: tables, serial logs and devices' exports."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from bioauth._readers.dates import is_moment
from bioauth._readers.layout import TableLayout, find_layout, is_content
from bioauth._readers.numbers import bare_number, is_missing, to_floats
from bioauth._readers.source import Source, unknown_format
from bioauth._readers.table import Table
from bioauth._readers.timing import timed_source
from bioauth._signal.columns import unnamed_channel
from bioauth._signal.limits import MAX_RATE
from bioauth._signal.names import Role, role_of
from bioauth.internal.arrays import Floats
from bioauth.internal.errors import InputError

_PIECE_CHARACTERS = 2**20
_LONGEST_LINE = 2**26
_LINES_TO_SNIFF = 5000
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_EMPATICA_RATES = {1.0: "HR", 4.0: "EDA or TEMP", 32.0: "ACC", 64.0: "BVP"}


def read_text(path: Path, rate: float | None, channel: str | None) -> Source:
    with path.open(encoding=_encoding(path), errors="replace") as file:
        pieces = _pieces(file)
        head, *more = [next(pieces, []), next(pieces, [])]
        content = [line for line in head[:_LINES_TO_SNIFF] if is_content(line)]
        if not content:
            raise InputError("The file is empty. Export the recording again.", code="empty_file")
        if content[0].lstrip().startswith(("{", "<", "[{")):
            raise unknown_format("this is JSON or markup")
        if across := _channels_in_rows([*head, *more[0]]):
            return timed_source(
                "row of samples", _after_file(across, path), rate, channel, named=False
            )
        layout = find_layout(head[:_LINES_TO_SNIFF])
        body = _without_cut_line(layout, head[len(layout.preamble) :], more[0], pieces)
        columns, dates = Table(layout, channel).read(body)
    if not dates and (empatica := _empatica(layout, columns)):
        return empatica
    if not layout.named and len(columns) == 1:
        columns = _after_file({"ppg": next(iter(columns.values()))}, path)
    return timed_source(
        layout.format,
        columns,
        rate,
        channel,
        named=layout.named,
        dates=dates,
        file_rate=layout.rate,
    )


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(2**16)
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 3 and min(even, odd) < len(start) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    # A serial port can begin with a few bytes of rubbish, and a logger can pad its file with zeros.
    text = start.rstrip(b"\0") or start
    if len(re.findall(rb"[\x00-\x08\x0e-\x19]", text)) > 0.02 * len(text):
        raise unknown_format("this is binary data")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def _pieces(file: TextIO) -> Iterator[list[str]]:
    """Whole lines, about a megabyte at a time. The last is empty if the file ends a line."""
    while text := file.read(_PIECE_CHARACTERS):
        rest = file.readline(_LONGEST_LINE)
        if len(rest) == _LONGEST_LINE:
            raise InputError(
                f"A line is over the limit of {_LONGEST_LINE >> 20} MiB. Write one sample a line.",
                code="too_large",
            )
        yield re.sub("[\0\x1a\ufeff]", "", text + rest).split("\n")


def _without_cut_line(
    layout: TableLayout, first: list[str], second: list[str], rest: Iterator[list[str]]
) -> Iterator[list[str]]:
    """Drop a last line that stops short, as when a logger loses power: 21 may have been 2161."""
    lines = first + second
    for following in rest:
        yield lines[:-20]
        lines = lines[-20:] + following
    if lines and lines[-1]:
        *earlier, last = (layout.splitter.split(line) for line in lines[-20:] if line)
        shapes = [(len(row), len(row[-1])) for row in earlier if row]
        if last and shapes and (len(last), len(last[-1])) < min(shapes):
            lines.pop()
    yield lines


def _channels_in_rows(lines: list[str]) -> dict[str, Floats] | None:
    """A file with each channel on one long line, perhaps after its name."""
    content = [line for line in lines[:100] if is_content(line)]
    if len(content) > 16:
        return None
    rows = []
    for line in content:
        text = line.strip().strip("[]()")
        separator = next((mark for mark in ("\t", ";", ", ", " ") if text.count(mark) > 30), ",")
        cells = text.rstrip(separator).split(None if separator == " " else separator)
        if len(cells) > 30 and sum(bare_number(cell) is not None for cell in cells[:30]) > 20:
            rows.append(cells)
    if not rows or len({len(row) for row in rows}) > 1:
        return None
    columns = {}
    for index, row in enumerate(rows):
        labelled = bare_number(row[0]) is None and not is_missing(row[0])
        name = row[0].strip(' "')[:80] if labelled else unnamed_channel(index, len(rows))
        columns[name] = to_floats(row[labelled:])
    return columns


def _after_file(columns: dict[str, Floats], path: Path) -> dict[str, Floats]:
    """A bare column in HR.csv or RR.txt takes the file's name, so that its content is checked."""
    if list(columns) == ["ppg"] and path.stem.upper() in ("HR", "RR", "RRI", "IBI", "PPI"):
        return {path.stem: columns["ppg"]}
    return columns


def _empatica(layout: TableLayout, columns: dict[str, Floats]) -> Source | None:
    """An E4 file has no header: the start, then the rate, then the samples."""
    values = next(iter(columns.values()))
    above = [line.split(",")[0] for line in layout.preamble if is_content(line)]
    if len(values) < 3 or any(role_of(name) is Role.TIME for name in columns):
        return None
    if 1e9 < values[0] < 4e9 and 0 < values[1] <= MAX_RATE and not abs(values[2]) > 1e8:
        rate, samples = float(values[1]), values[2:]
    elif above and is_moment(above[-1]) and values[0] in _EMPATICA_RATES:
        rate, samples = float(values[0]), values[1:]
    else:
        return None
    name = "ACC" if len(columns) == 3 else _EMPATICA_RATES.get(rate, "BVP").replace("ACC", "BVP")
    return Source("Empatica E4", {name: np.asarray(samples)}, rate)
