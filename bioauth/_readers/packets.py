"""What a radio link does to rows: other sensors' rows among them, and packets sent twice."""

import re
from dataclasses import dataclass

import numpy as np

from bioauth._signal.context import accelerometer_axes, contact_flag
from bioauth._signal.names import Role, is_optical, role_of, words
from bioauth.internal.arrays import Bools, Floats, Ints

_ROWS_TO_JUDGE = 4000
_LARGEST_PACKET = 512
_COUNTER_NAME = (
    r".*\b(index|idx|n ?seq|seq|sequence|count(er)?|packet|package|pkt|frame|id|number|num|cnt)\b.*"
    r"|n|no|nr|row"
)


@dataclass(frozen=True)
class SequenceColumn:
    """A column that numbers the samples, or the packets that they came in."""

    name: str
    packet_size: int
    """1 for a column that numbers the samples."""


def without_other_sensors(
    columns: dict[str, Floats], picked: str | None
) -> tuple[dict[str, Floats], Bools | None]:
    """Where each row is one sensor's reading: the pulse's rows, and which those were.

    An empty pulse cell is otherwise a missing sample. Motion and contact move to the rows kept.
    """
    pulses = [picked] if picked else list(filter(is_optical, columns))
    if not pulses or len(columns) == 1:
        return columns, None
    keep = np.any([np.isfinite(columns[name]) for name in pulses], axis=0)
    if keep.all() or not keep.any():
        return columns, None
    foreign = np.zeros(len(keep), dtype=bool)
    for name, values in columns.items():
        filled = np.isfinite(values)
        if name not in pulses and filled[keep].mean() < min(0.7, 5 * filled[~keep].mean()):
            foreign |= filled & ~keep
    if np.count_nonzero(foreign) < 0.8 * np.count_nonzero(~keep):
        return columns, None
    kept = {name: values[~foreign] for name, values in columns.items()}
    rows = np.flatnonzero(~foreign)
    for name in accelerometer_axes(list(columns)) or []:
        if len(readings := np.flatnonzero(np.isfinite(columns[name]))):
            kept[name] = np.interp(rows, readings, columns[name][readings])
    if flag := contact_flag(columns):
        kept[flag[0]] = flag[1][rows]
    return kept, ~foreign


def find_sequence(columns: dict[str, Floats], picked: str | None) -> SequenceColumn | None:
    found = []
    for name, values in columns.items():
        role = role_of(name)
        named_so = role is Role.OTHER and re.fullmatch(_COUNTER_NAME, words(name))
        if name == picked or len(columns) == 1 or not (named_so or role is Role.UNKNOWN):
            continue
        size = _packet_size(values[:_ROWS_TO_JUDGE])
        if size and np.isfinite(values).all():
            found.append(SequenceColumn(name, size))
    return min(found, key=lambda column: column.packet_size, default=None)


def _packet_size(values: Floats) -> int | None:
    """How many rows share each number, if the numbers go up in ones."""
    steps = np.diff(values)
    changes = np.flatnonzero(steps)
    if len(changes) < 8 or (values != np.rint(values)).any():
        return None
    if max(np.mean(steps[changes] == 1), np.mean(steps[changes] == -1)) < 0.7:
        return None
    sizes = np.diff(changes)
    size = int(np.median(sizes))
    # A slow signal also moves in ones, but after waits of any length.
    return size if np.mean(np.abs(sizes - size) <= 1 + size // 4) > 0.7 else None


def unwrapped(counter: Floats) -> Floats:
    """A counter that starts again from zero when it is full, as if it had kept counting."""
    steps = np.diff(counter)
    span = float(np.ptp(counter)) if len(counter) else 0.0
    if not ((steps < -span / 2).any() and (steps > 0).any()):
        return counter
    in_ones = np.median(steps[steps > 0]) == 1
    modulus = span + 1 if in_ones else 2 ** np.ceil(np.log2(span + 1))
    counted: Floats = counter - modulus * np.r_[0, np.cumsum(np.rint(steps / modulus))]
    return counted


def repeated_blocks(signal: Floats) -> Bools | None:
    """The second copies, if many packets were sent twice. It needs no sequence number."""
    head = signal[:_ROWS_TO_JUDGE]
    lags = range(1, min(_LARGEST_PACKET, len(head) // 8) + 2)
    equal = [np.count_nonzero(head[lag:] == head[:-lag]) / max(1, len(head) - lag) for lag in lags]
    for size, (before, here, after) in enumerate(zip(equal, equal[1:], equal[2:], strict=False), 2):
        # A few samples repeat by chance, so small packets must nearly all have come twice.
        least = 0.35 if size < 6 else 0.05
        if least < here < 0.9 and here > 1.3 * max(before, after) and max(equal[size:]) < 0.9:
            copies = _copies(signal, size)
            if copies.mean() > least and copies.sum() >= 3 * size:
                return copies
    return None


def _copies(signal: Floats, size: int) -> Bools:
    same = signal[size:] == signal[:-size]
    starts, stops = np.flatnonzero(np.diff(same, prepend=False, append=False)).reshape(-1, 2).T
    blocks = (stops - starts) // size
    # Many equal blocks in a row are a flat signal.
    chosen = (blocks > 0) & (blocks < 4)
    edges = np.zeros(len(signal) + 1, dtype=np.int8)
    edges[starts[chosen] + size] += 1
    edges[starts[chosen] + size * (blocks[chosen] + 1)] -= 1
    return np.cumsum(edges[:-1], dtype=np.int8) > 0


def resent_rows(signal: Floats, numbers: Floats, packet_size: int) -> Bools | None:
    """The rows whose sequence number and sample have both come before."""
    numbers = unwrapped(numbers)
    places = numbers
    if packet_size > 1:
        within = np.diff(numbers) == 0
        if np.mean(np.diff(signal)[within] == 0) < 0.99:  # or else these are copies of one sample
            ranks = _ranks_in_packets(numbers, packet_size)
            places = numbers * (ranks.max() + 1) + ranks
    if (np.diff(places) > 0).all():
        return None
    order = np.argsort(places, kind="stable")
    again = np.diff(places[order]) == 0
    copies = again & (np.diff(signal[order]) == 0)
    # A counter that was reset gives the same numbers to other samples.
    if not copies.any() or np.count_nonzero(copies) < 0.9 * np.count_nonzero(again):
        return None
    resent = np.zeros(len(signal), dtype=bool)
    resent[order[1:][copies]] = True
    return resent


def _ranks_in_packets(numbers: Floats, size: int) -> Ints:
    """Each row's place in its packet. A packet of twice the usual size may be two copies."""
    starts = np.flatnonzero(np.r_[True, np.diff(numbers) != 0])
    lengths = np.diff(starts, append=len(numbers))
    periods = (
        np.where(lengths >= 2 * size - 2, (lengths + 1) // 2, lengths) if size > 3 else lengths
    )
    ranks: Ints = (np.arange(len(numbers)) - np.repeat(starts, lengths)) % np.repeat(
        periods, lengths
    )
    return ranks
