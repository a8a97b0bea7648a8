"""What a radio link does to rows: a packet in each, other sensors' among them, some sent twice."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from bioauth._signal.channels import is_counter
from bioauth._signal.context import accelerometer_axes, contact_flag
from bioauth._signal.limits import check_size
from bioauth._signal.names import Role, is_optical, role_of, words
from bioauth.internal.arrays import Bools, Floats, Ints

_ROWS_TO_JUDGE = 4000
_ROWS_TO_SEARCH = 8000
_LONGEST_RESEND = 512
"""In rows, from a packet to its copy."""
_FEWEST_RESENDS = 3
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


def one_sample_a_row(
    columns: dict[str, Floats], picked: str | None
) -> tuple[dict[str, Floats], int]:
    """Where each row is a packet, in columns such as ppg1 to ppg20: a row for each sample instead.

    Also returns how many rows each has become.
    """
    families: dict[str, list[str]] = defaultdict(list)
    for name, values in columns.items():
        if not is_counter(values[:_ROWS_TO_JUDGE]):
            families[words(name)].append(name)
    joined = {}
    for family, names in families.items():
        heads = [columns[name][:_ROWS_TO_JUDGE] for name in names]
        if len(names) > 1 and picked not in names and _run_on(np.column_stack(heads)):
            joined[family] = names
    may_be_pulse = [f for f in joined if role_of(f) is not Role.OTHER]
    if not may_be_pulse:
        return columns, 1
    main = max(may_be_pulse, key=is_optical)
    size = len(joined[main])
    packed = {name for names in joined.values() for name in names}
    check_size(size * len(columns[joined[main][0]]) * (len(columns) - len(packed) + 1))
    samples = {n: np.repeat(values, size) for n, values in columns.items() if n not in packed}
    for family, names in joined.items():
        if len(names) == size:
            title = "ppg" if family == main and not is_optical(main) else family
            samples[title] = np.column_stack([columns[name] for name in names]).ravel()
    return samples, size


def _run_on(rows: Floats) -> bool:
    """Whether each row goes on from the end of the one before, which channels don't."""
    rows = rows[np.isfinite(rows).all(axis=1)]
    if len(rows) < 8:
        return False
    across, down = (_usual_size(np.diff(rows, axis=axis)) for axis in (1, 0))
    between = _usual_size(rows[1:, 0] - rows[:-1, -1])
    return max(across, between) < 0.65 * down


def _usual_size(steps: Floats) -> float:
    """The mean size, less the largest tenth, which a spike or a row of totals would decide."""
    sizes = np.sort(np.abs(steps[np.isfinite(steps)]))
    return float(sizes[: len(sizes) - len(sizes) // 10].mean()) if len(sizes) else 0.0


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
    """The later copies, if several packets were sent again. It needs no sequence number."""
    head = signal[:_ROWS_TO_SEARCH]
    lags = range(1, min(_LONGEST_RESEND, len(head) // 8) + 2)
    # Pairs of neighbours, and only unequal ones: a flat signal repeats itself at every lag.
    pairs = np.where(head[1:] == head[:-1], np.nan, head[:-1] + 1j * head[1:])
    equal = np.array([np.count_nonzero(pairs[lag:] == pairs[:-lag]) for lag in lags])
    excess = equal[1:-1] - 1.3 * np.maximum(equal[:-2], equal[2:])
    if len(excess) == 0 or excess.max() < 2 * _FEWEST_RESENDS:
        return None
    lag = 2 + int(np.argmax(excess))
    lengths = _equal_runs(head, lag)[1]
    size = min(lag, int(np.argmax(np.bincount(lengths, weights=lengths - 1))))
    starts, lengths = _equal_runs(signal, lag)
    # Many equal blocks in a row are a flat signal, or one that is exactly periodic.
    chosen = (lengths >= size) & (lengths < 4 * size)
    starts = starts[chosen] + lag
    stops = starts + lengths[chosen] // size * size
    # Two or three samples repeat by chance, so such packets must nearly all have come twice.
    fewest = _FEWEST_RESENDS * size if size > 3 else 0.35 * len(signal)
    if (stops - starts).sum() < fewest or not _break_the_wave(signal, starts, stops):
        return None
    edges = np.zeros(len(signal) + 1, dtype=np.int8)
    edges[starts] += 1
    edges[stops] -= 1
    return np.cumsum(edges[:-1], dtype=np.int8) > 0


def _equal_runs(signal: Floats, lag: int) -> tuple[Ints, Ints]:
    """The starts and lengths of the runs of samples that come again `lag` rows later."""
    same = signal[lag:] == signal[:-lag]
    starts, stops = np.flatnonzero(np.diff(same, prepend=False, append=False)).reshape(-1, 2).T
    return starts, stops - starts


def _break_the_wave(signal: Floats, starts: Ints, stops: Ints) -> bool:
    """Whether the samples after these blocks follow on better than the blocks themselves do."""

    def kink(following: Ints) -> float:
        rows = np.array([starts - 2, starts - 1, following, following + 1])
        return _usual_size(np.diff(signal.take(rows, mode="clip"), 2, axis=0))

    return kink(stops) < 0.6 * kink(starts)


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
