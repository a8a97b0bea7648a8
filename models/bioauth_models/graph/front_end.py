"""From raw samples to aligned beats: resample, band-pass, turn upright, find beats, judge them.

This is the only front end. The SDK, training and exported models all run these operators.
"""

from dataclasses import dataclass

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth_models.graph.builder import BOOL, FLOAT, INT64, Graph, Shape, Value

RATE = 40.0
BEAT_SAMPLES = 64
SAMPLES_BEFORE_RISE = 11
MIN_QUALITY = 0.4

# Below the Nyquist limit of a 25 Hz sensor, so that every supported rate gives the same beats.
_CUTOFF_HZ = 10.0
_RESAMPLING_REACH_SECONDS = 0.32
_BASELINE_SECONDS = 2.6
_LOUDNESS_SECONDS = 2.0
_SLOPE_SMOOTHING_SECONDS = 0.1
_SHORTEST_BEAT_SECONDS = 0.28
_LONGEST_BEAT_SECONDS = 1.6
# A rise this much gentler than a neighbour's is a dicrotic wave, not a beat.
_LEAST_RISE_SHARE = 0.5
_NEIGHBOURHOOD_SECONDS = 0.6
# Beats are compared over their first part, which an irregular rhythm leaves alone.
_COMPARED_SAMPLES = (1, 33)
_LEAST_LIKENESS = 0.8
# In the beat's standard deviations a second.
_LEAST_STEEPNESS = 10.0


@dataclass(frozen=True)
class FrontEnd:
    """The front end's values. The last beat is a filler, never kept, so that none is empty."""

    beats: Value
    kept: Value
    times: Value
    quality: Value
    polarity: Value

    def outputs(self) -> dict[str, tuple[Value, int, Shape]]:
        return {
            "quality": (self.quality, FLOAT, []),
            "beats": (self.beats.slice(0, -1, axis=0), FLOAT, ["beats", 1, BEAT_SAMPLES]),
            "beat_times": (self.times.slice(0, -1), FLOAT, ["beats"]),
            "beat_kept": (self.kept.slice(0, -1), BOOL, ["beats"]),
            "polarity": (self.polarity, FLOAT, []),
        }


def add_front_end(graph: Graph) -> FrontEnd:
    samples = graph.input("samples", ["samples"])
    rate = graph.input("rate", [])

    signal = _resample(samples.standardised(), rate)
    signal = signal - _smooth(signal, _BASELINE_SECONDS)
    slope = _smooth(_derivative(signal), _SLOPE_SMOOTHING_SECONDS)
    polarity = _polarity(signal, slope)
    signal, slope = signal * polarity, slope * polarity

    rises = _steepest_rises(slope)
    filler = graph.constant([0.0])
    real = graph.op("Concat", rises * 0.0 + 1.0, filler, axis=0) > 0.5
    rises = graph.op("Concat", rises, filler, axis=0)
    offsets = np.arange(BEAT_SAMPLES, dtype=float) - SAMPLES_BEFORE_RISE
    positions = rises.unsqueeze(1) + offsets
    beats = _interpolate(signal, positions, graph.constant(0.5), graph.constant(4.0)).standardised()

    kept = _alike(beats, real) & _steep(beats)
    quality = _coverage(rises, kept, signal.size())
    return FrontEnd(beats.unsqueeze(1), kept, rises / RATE, quality, polarity)


def _resample(samples: Value, rate: Value) -> Value:
    graph = samples.graph
    count = (samples.size() * RATE / rate).op("Floor").op("Max", 3.0)
    positions = graph.op("Range", 0.0, count, 1.0) * (rate / RATE)
    cutoff = (graph.constant(_CUTOFF_HZ) / rate).op("Min", 0.5)
    return _interpolate(samples, positions, cutoff, rate * _RESAMPLING_REACH_SECONDS)


def _interpolate(signal: Value, positions: Value, cutoff: Value, reach: Value) -> Value:
    """Hann-windowed sinc. `cutoff` is in cycles a sample; `positions` and `reach` in samples."""
    whole = reach.op("Ceil")
    taps = signal.graph.op("Range", whole * -1.0, whole + 1.0, 1.0)
    nearest = positions.op("Round")
    # The small shift keeps sin(x)/x away from 0/0.
    distance = (taps - (positions - nearest).unsqueeze(-1)).op("Abs") + 1e-6
    window = ((distance / reach).op("Min", 1.0) * np.pi).op("Cos") + 1.0
    weights = (distance * (cutoff * (2 * np.pi))).op("Sin") / distance * window
    indices = (nearest.unsqueeze(-1) + taps).op("Clip", 0.0, signal.size() - 1.0)
    return (signal.op("Gather", indices.cast(INT64)) * weights).sum(-1) / weights.sum(-1)


def _convolve(signal: Value, kernel: Floats) -> Value:
    reach = len(kernel) // 2
    batch = signal.reshape(1, 1, -1)
    return batch.op("Conv", kernel[None, None], pads=[reach, reach]).reshape(-1)


def _smooth(signal: Value, seconds: float) -> Value:
    """A Hann-weighted moving average that, at the ends, averages only what is there."""
    kernel = np.hanning(2 * round(seconds * RATE / 2) + 3)[1:-1]
    return _convolve(signal, kernel) / _convolve(signal * 0.0 + 1.0, kernel)


def _derivative(signal: Value) -> Value:
    inner = signal.slice(2) - signal.slice(0, -2)
    return inner.op("Pad", [1, 1])


def _running_maximum(signal: Value, seconds: float) -> Value:
    reach = round(seconds * RATE)
    batch = signal.reshape(1, 1, -1)
    return batch.op("MaxPool", kernel_shape=[2 * reach + 1], pads=[reach, reach]).reshape(-1)


def _polarity(signal: Value, slope: Value) -> Value:
    """An upright pulse has narrow peaks, rises faster than it falls, and is sharpest at its foot.

    A sensor's own filters can erase any one of these cues, so all three vote.
    """
    vote = _skew(signal) + _skew(slope) + _skew(_derivative(slope))
    return slope.graph.op("Where", vote >= 0.0, 1.0, -1.0)


def _skew(signal: Value) -> Value:
    # Levelled first, or one jolt would outvote every beat.
    levelled = signal / (_smooth(signal * signal, _LOUDNESS_SECONDS) + 1e-12).op("Sqrt")
    return (levelled * levelled * levelled).mean(0)


def _steepest_rises(slope: Value) -> Value:
    """Positions, to a fraction of a sample, of the beats that lie wholly inside the signal."""
    index = slope.graph.op("Range", 0.0, slope.size(), 1.0)
    is_rise = (
        (slope >= _running_maximum(slope, _SHORTEST_BEAT_SECONDS))
        & (slope > _running_maximum(slope, _NEIGHBOURHOOD_SECONDS) * _LEAST_RISE_SHARE)
        & (slope > 1e-5)
        & (index >= float(SAMPLES_BEFORE_RISE))
        & (index <= slope.size() - float(BEAT_SAMPLES - SAMPLES_BEFORE_RISE))
    )
    peaks = is_rise.op("NonZero").reshape(-1)
    before, peak, after = (slope.op("Gather", peaks + shift) for shift in (-1, 0, 1))
    vertex = (after - before) / ((peak * 2.0 - before - after) * 2.0 + 1e-12)
    return peaks.cast(FLOAT) + vertex


def _alike(beats: Value, real: Value) -> Value:
    """Which beats have the slopes of the others. Motion and noise don't repeat themselves."""
    start, stop = _COMPARED_SAMPLES
    shapes = (beats.slice(start + 2, stop + 2) - beats.slice(start, stop)).centred().unit()
    weights = real.cast(FLOAT)
    for _ in range(2):
        weighted = shapes * weights.unsqueeze(1)
        others = (weighted.sum(0, keep=True) - weighted).unit()
        likeness = (shapes * others).sum(1)
        weights = likeness.op("Relu").op("Pow", 4.0) * real.cast(FLOAT)
    return (likeness > _LEAST_LIKENESS) & real


def _steep(beats: Value) -> Value:
    """Which beats rise as a pulse does. Slow drift is smooth enough to look alike."""
    before, after = (beats.op("Gather", SAMPLES_BEFORE_RISE + shift, axis=1) for shift in (-1, 1))
    return (after - before) * (RATE / 2) > _LEAST_STEEPNESS


def _coverage(rises: Value, kept: Value, length: Value) -> Value:
    """The share of the searchable time that belongs to kept beats."""
    graph = rises.graph
    found = rises.slice(0, -1)
    first = graph.constant([float(SAMPLES_BEFORE_RISE)])
    last = (length - float(BEAT_SAMPLES - SAMPLES_BEFORE_RISE)).reshape(1)
    marks = graph.op("Concat", first, found, last, axis=0)
    gaps = (marks.slice(1) - marks.slice(0, -1)).op("Min", _LONGEST_BEAT_SECONDS * RATE)
    owned = (gaps.slice(1) + gaps.slice(0, -1)) * 0.5
    covered = (owned * kept.slice(0, -1).cast(FLOAT)).sum(0)
    return (covered / (length - float(BEAT_SAMPLES)).op("Max", 1.0)).op("Clip", 0.0, 1.0)
