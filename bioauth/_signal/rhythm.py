"""The heart rate by the signal's periodicity, without relying on the beats that the model found.

It gives a rate for a pulse too noisy to have beats worth keeping, and shows when the model has
miscounted a pulse that is too fast or too slow for it.
"""

import numpy as np

from bioauth.internal.arrays import Floats
from bioauth.internal.model import GraphOutput

SLOWEST_BPM = 40
FASTEST_BPM = 190
"""Between these the model counts every beat once. Beyond them it may, and is checked."""

_BEAT_RATE = 40
"""The sample rate of the beats that the graph gives."""
_RISE_SECONDS = 0.05
_SHORTEST_PERIOD_SECONDS = 0.15
_PERIODIC = 0.7
_WEAK_RISE_SHARE = 0.5
_HERTZ = np.arange(0.3, 6.0, 0.02)
_PULSE_BAND = (_HERTZ >= 0.65) & (_HERTZ <= 3.0)
_PEAK_WIDTH = np.hanning(15) / np.hanning(15).sum()
_FEWEST_WINDOWS = 3
_MOST_WINDOWS = 60


def rhythm(windows: list[Floats], rate: float) -> float | None:
    """Beats a minute, or None if no frequency in a pulse's range stands out from the noise."""
    windows = windows[:: max(1, len(windows) // _MOST_WINDOWS)]
    if len(windows) < _FEWEST_WINDOWS:
        return None
    power = np.mean([_spectrum(samples, rate) for samples in windows], axis=0) + 1e-12
    # Drift and sensor noise follow a smooth curve in log-log; a pulse is a bump on top of it.
    log_hertz = np.log(_HERTZ)
    background = np.exp(np.polyval(np.polyfit(log_hertz, np.log(power), 2), log_hertz))
    prominence = np.convolve(power / background, _PEAK_WIDTH, mode="same")
    # Averaging more windows flattens noise, so a smaller bump then counts.
    standing_out = _PULSE_BAND & (prominence > 1.5 + 5 / np.sqrt(len(windows)))
    if not standing_out.any():
        return None
    smooth = np.convolve(power, _PEAK_WIDTH, mode="same")
    return float(60 * _HERTZ[np.argmax(smooth * standing_out)])


def _spectrum(samples: Floats, rate: float) -> Floats:
    index = np.linspace(-1, 1, len(samples))
    centred = samples - samples.mean()
    level = centred - np.polyval(np.polyfit(index, centred, 3), index)
    length = int(64 * rate)
    power = np.abs(np.fft.rfft(level * np.hanning(len(samples)), length)) ** 2
    band = np.interp(_HERTZ, np.fft.rfftfreq(length, 1 / rate), power)
    # Each window has an equal say, however large its swings.
    share: Floats = band / (np.median(band) or 1.0)
    return share


def is_too_fast(output: GraphOutput) -> bool:
    """Whether the pulse repeats faster than the model can count, so that it skipped beats."""
    slopes = np.diff(output.beats[output.beat_kept, 0])
    lags = np.arange(int(_SHORTEST_PERIOD_SECONDS * _BEAT_RATE), 60 * _BEAT_RATE // FASTEST_BPM + 2)
    if slopes.shape[1] <= lags[-1]:
        return False
    slopes -= slopes.mean(axis=1, keepdims=True)
    products = slopes.T @ slopes / len(slopes)
    likeness = np.array([products.trace(lag) for lag in lags]) / (len(products) - lags)
    # The slope of any smooth signal is like itself a little later, so only a peak counts.
    peak = int(np.argmax(likeness))
    if peak in (0, len(lags) - 1) or likeness[peak] < _PERIODIC * np.mean(slopes**2):
        return False
    intervals = np.diff(output.beat_times)
    return len(intervals) == 0 or bool(intervals.mean() > 1.25 * lags[peak] / _BEAT_RATE)


def is_too_slow(output: GraphOutput, samples: Floats, rate: float) -> bool:
    """Whether the model took lesser waves in the long pauses of a slow pulse for beats."""
    times = output.beat_times
    offsets = np.arange(1, max(1, round(_RISE_SECONDS * rate)) + 1)
    rows = np.rint(times * rate).astype(int)[:, None]
    after, before = (samples.take(rows + side * offsets, mode="clip") for side in (1, -1))
    rises = output.polarity * (after - before).mean(axis=1)
    strong = rises > 0.7 * rises.max()
    if strong.all() or strong.sum() < max(2, len(strong) / 3):
        return False
    intervals = np.diff(times[strong])
    # Jolts are steep too, but they don't come evenly from the start of a window to its end.
    even = intervals.max() < 1.25 * intervals.min()
    throughout = np.ptp(times) - intervals.sum() < 2 * intervals.min()
    apart = rises[~strong].max() < _WEAK_RISE_SHARE * rises[strong].mean()
    return bool(even and throughout and apart and 60 / intervals.mean() < 0.92 * SLOWEST_BPM)
