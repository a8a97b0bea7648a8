"""A heart rate from the rhythm alone, for a pulse too noisy to have beats worth keeping."""

import numpy as np

from bioauth.internal.arrays import Floats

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
