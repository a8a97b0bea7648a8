"""The usable stretches of each training person's recordings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy.signal import resample_poly

from bioauth import Recording
from bioauth.internal.arrays import Floats, Ints
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_models.beats import kept_beats

# The front end keeps nothing above 13 Hz, and runs faster on fewer samples.
RATE = 32
CLIP_SAMPLES = 10 * RATE
_HOP = CLIP_SAMPLES // 2
_LEAST_QUALITY = 0.6
_PERIOD_SECONDS = (0.5, 1.2)
# Far from the numbers of the synthetic data set, whose people must stay unseen.
_FIRST_SYNTHETIC = 1_000_000
_SYNTHETIC_DRIFT = 0.1


@dataclass(frozen=True)
class TrainingPerson:
    clips: Floats
    """(clips, CLIP_SAMPLES), in order of time."""
    sessions: Ints
    """For each clip, the recording that it is from."""
    seconds: Floats
    """For each clip, its start in that recording."""


def wearer_from(recordings: Sequence[Recording]) -> TrainingPerson | None:
    """None if the recordings hold too little pulse to learn from."""
    found = [
        (clip, session, start)
        for session, recording in enumerate(recordings)
        for start, clip in _good_clips(recording)
    ]
    if len(found) < 2:
        return None
    clips, sessions, seconds = map(np.array, zip(*found, strict=True))
    return TrainingPerson(clips.astype(np.float32), sessions, seconds)


def synthetic_wearer(number: int) -> TrainingPerson | None:
    person = SyntheticPerson.numbered(_FIRST_SYNTHETIC + number)
    sessions = [
        person.later(each, _SYNTHETIC_DRIFT).samples(CLIP_SAMPLES / RATE, rate=RATE, session=each)
        for each in range(3)
    ]
    return wearer_from([Recording(samples, rate=RATE) for samples in sessions])


def _good_clips(recording: Recording) -> list[tuple[float, Floats]]:
    """From whichever channel gives the most."""
    return max((list(_clips(recording, channel)) for channel in recording.channels), key=len)


def _clips(recording: Recording, channel: str) -> Iterator[tuple[float, Floats]]:
    ratio = Fraction(RATE / recording.rate).limit_denominator(500)
    for stretch in recording.stretches(channel):
        samples = stretch.samples
        if len(samples) < 2 * recording.rate:
            continue
        if len(samples) < CLIP_SAMPLES / RATE * recording.rate:
            samples = _looped(samples, recording.rate)
        centred = samples - samples.mean()
        signal = resample_poly(centred, ratio.numerator, ratio.denominator, padtype="line")
        for start in range(0, len(signal) - CLIP_SAMPLES + 1, _HOP):
            clip = signal[start : start + CLIP_SAMPLES]
            if kept_beats(clip, RATE)[1] >= _LEAST_QUALITY:
                yield stretch.start + start / RATE, clip - clip.mean()


def _looped(samples: Floats, rate: float) -> Floats:
    """One heartbeat of a recording that is too short for a clip, repeated to a clip's length."""
    width = max(round(0.06 * rate), 1)
    smooth = np.convolve(samples, np.ones(width) / width, mode="valid")
    slope = smooth[width:] - smooth[:-width]
    shortest, longest = (round(seconds * rate) for seconds in _PERIOD_SECONDS)
    period = max(
        range(shortest, longest, max(width // 12, 1)),
        key=lambda lag: float(slope[lag:] @ slope[:-lag]),
    )
    beat = samples[width // 2 :][:period] - np.linspace(0, smooth[period] - smooth[0], period)
    return np.resize(beat, round((CLIP_SAMPLES + 1) / RATE * rate))
