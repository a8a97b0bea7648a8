"""Mending one evenly spaced channel. An ordinary signal passes through unchanged."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bioauth.internal.arrays import Bools, Floats, Ints

MAX_BRIDGE_SECONDS = 0.25
_BLOCK_SAMPLES = 2**22
_STUCK_SECONDS = 2.0
_STEP_RATIO = 5.0
_STEP_SECONDS = 0.03


@dataclass(frozen=True)
class Stretch:
    """An unbroken run of finite, evenly spaced samples, and what it took to make it so."""

    start: float
    """Seconds from the start of the recording."""
    samples: Floats
    bridged: int = 0
    """Samples that were filled in."""
    steps: int = 0
    """Jumps and spikes that were taken out."""


def repair(values: Floats, rate: float, start: float) -> list[Stretch]:
    """Split at long gaps and where the sensor stuck, then mend each part."""
    if len(values) <= _BLOCK_SAMPLES:
        return _repair_block(values, rate, start)
    # Mending needs a dozen working copies, so a long run goes in blocks that share one sample.
    mended = np.empty(len(values))
    stretches: list[Stretch] = []
    begin = end = 0
    for offset in range(0, len(values) - 1, _BLOCK_SAMPLES):
        for part in _repair_block(values[offset : offset + _BLOCK_SAMPLES + 1], rate, 0.0):
            first, shift = offset + round(part.start * rate), 0.0
            if first == end - 1:
                before, shift = stretches.pop(), mended[first] - part.samples[0]
            else:
                before, begin = Stretch(start + first / rate, mended[:0]), first
            end = first + len(part.samples)
            mended[first:end] = part.samples + shift
            samples = mended[begin:end]
            samples.flags.writeable = False
            bridged, steps = before.bridged + part.bridged, before.steps + part.steps
            stretches.append(Stretch(before.start, samples, bridged, steps))
    return [_sharing_memory(each, values, round((each.start - start) * rate)) for each in stretches]


def _sharing_memory(stretch: Stretch, values: Floats, first: int) -> Stretch:
    original = values[first : first + len(stretch.samples)]
    original.flags.writeable = False
    return (
        replace(stretch, samples=original) if np.array_equal(original, stretch.samples) else stretch
    )


def _repair_block(values: Floats, rate: float, start: float) -> list[Stretch]:
    repeats = np.count_nonzero(values[1:] == values[:-1])
    if repeats + 1 < min(_STUCK_SECONDS * rate, len(values) / 3) and np.isfinite(values).all():
        # The usual case: too few repeats for a stuck sensor or a staircase, and no gap.
        samples, steps = _without_steps(values.copy(), np.arange(len(values)), rate)
        samples.flags.writeable = False
        return [Stretch(start, samples, 0, steps)]
    present = np.flatnonzero(np.isfinite(values))
    present = present[~_stuck(values[present], rate)]
    breaks = np.flatnonzero(np.diff(present) - 1 > MAX_BRIDGE_SECONDS * rate) + 1
    stretches = []
    for rows in np.split(present, breaks):
        if len(rows) < 2:
            continue
        samples, steps = _without_steps(values[rows], rows, rate)
        bridged = int(rows[-1] - rows[0]) + 1 - len(rows)
        if bridged:
            samples = np.interp(np.arange(rows[0], rows[-1] + 1), rows, samples)
        samples = _without_repeats(samples, rate)
        samples.flags.writeable = False
        stretches.append(Stretch(start + int(rows[0]) / rate, samples, bridged, steps))
    return stretches


def _runs(samples: Floats) -> tuple[Ints, Ints]:
    """The starts and lengths of the runs of equal values."""
    starts = np.flatnonzero(np.r_[True, samples[1:] != samples[:-1]])
    return starts, np.diff(starts, append=len(samples))


def _stuck(samples: Floats, rate: float) -> Bools:
    _, lengths = _runs(samples)
    return np.repeat(lengths >= _STUCK_SECONDS * rate, lengths)


def _without_repeats(samples: Floats, rate: float) -> Floats:
    """Smooth the staircase left by a logger that polls faster than its sensor samples."""
    starts, lengths = _runs(samples)
    if np.count_nonzero(lengths == 1) > 0.05 * len(lengths):
        return samples
    hold = float(np.median(lengths))
    if hold > rate / 20:
        return samples
    # A run longer than one hold is a true plateau, and keeps both its ends.
    inset = (np.minimum(lengths, hold) - 1) / 2
    knots = np.column_stack([starts + inset, starts + lengths - 1 - inset]).ravel()
    smooth: Floats = np.interp(np.arange(len(samples)), knots, np.repeat(samples[starts], 2))
    return smooth


def _without_steps(samples: Floats, rows: Ints, rate: float) -> tuple[Floats, int]:
    """Take out gain steps and spikes: sudden moves far steeper than the pulse around them."""
    second = round(rate)
    if len(samples) <= 3 * second:
        return samples, 0
    strides = np.diff(rows)
    slopes = np.diff(samples) / strides
    sizes = np.abs(slopes)
    steepest = np.maximum.reduceat(sizes, np.arange(0, len(sizes), second))
    if steepest.max() <= _STEP_RATIO * steepest[:-1].min():
        return samples, 0
    # The steeper side sets the scale, so that a pulse which starts after a flat part is no step.
    sides = np.median(sliding_window_view(np.pad(steepest, 5, mode="reflect"), 5), axis=1)
    usual = np.repeat(np.maximum(sides[:-6], sides[6:]), second)[: len(sizes)]
    steep = (sizes > 2 * usual) & (usual > 0)
    edges = np.flatnonzero(np.diff(steep, prepend=False, append=False)).reshape(-1, 2)
    brief = edges[edges[:, 1] - edges[:, 0] <= max(2, _STEP_SECONDS * rate)]
    shifts = np.zeros(len(samples))
    steps = 0
    for first, last in brief:
        around = [index for index in (first - 1, last) if 0 <= index < len(slopes)]
        if sizes[first:last].max() > _STEP_RATIO * max(usual[first], *sizes[around]):
            excess = slopes[first:last] - slopes[around].mean()
            shifts[first + 1 : last + 1] = excess * strides[first:last]
            steps += 1
    return samples - np.cumsum(shifts), steps
