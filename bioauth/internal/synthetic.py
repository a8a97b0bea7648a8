"""Synthetic people, for demos, tests and pretraining. Figures from them say little of real ones."""

from dataclasses import dataclass, replace

import numpy as np

from bioauth.internal.arrays import Floats

_FINE_RATE = 250.0
_PULSE_SECONDS = 2.4


@dataclass(frozen=True)
class SyntheticPerson:
    """A pulse made of a forward wave and its reflections, drained by an elastic artery."""

    number: int
    heart_rate: float
    delays: tuple[float, ...]
    widths: tuple[float, ...]
    heights: tuple[float, ...]
    runoff_seconds: float
    runoff_share: float

    @classmethod
    def numbered(cls, number: int) -> "SyntheticPerson":
        """The same number always gives the same person."""
        random = np.random.default_rng([0x9B6, number])
        forward = random.uniform(0.10, 0.18)
        tidal = forward + random.uniform(0.07, 0.15)
        dicrotic = tidal + random.uniform(0.11, 0.24)
        late = dicrotic + random.uniform(0.10, 0.22)
        return cls(
            number=number,
            heart_rate=random.uniform(52, 104),
            delays=(forward, tidal, dicrotic, late),
            widths=(forward * 0.3, *random.uniform([0.04, 0.045, 0.06], [0.08, 0.10, 0.12])),
            heights=(1.0, *random.uniform([0.15, 0.05, 0.0], [0.9, 0.55, 0.2])),
            runoff_seconds=random.uniform(0.25, 0.7),
            runoff_share=random.uniform(0.2, 0.8),
        )

    def later(self, occasion: int, drift: float) -> "SyntheticPerson":
        """The same arteries in another state. `drift` is the relative change in vascular tone.

        The timing of the waves, which follows from the body's build, moves least.
        """
        random = np.random.default_rng([0xD81F7, self.number, occasion])

        def moved(values: tuple[float, ...], share: float) -> tuple[float, ...]:
            return tuple(np.array(values) * random.lognormal(0, share * drift, len(values)))

        seconds, share = moved((self.runoff_seconds, self.runoff_share), 1.0)
        return replace(
            self,
            heart_rate=self.heart_rate * random.lognormal(0, 0.35 * drift),
            delays=moved(self.delays, 0.1),
            widths=moved(self.widths, 0.2),
            heights=moved(self.heights, 1.0),
            runoff_seconds=seconds,
            runoff_share=min(share, 0.95),
        )

    def samples(
        self, seconds: float, *, rate: float = 64.0, session: int = 0, noise: float = 0.01
    ) -> Floats:
        """A recording. Each `session` has its own heart rate, breathing and slight change of shape.

        `noise` is the sensor's, as a share of the pulse's height.
        """
        random = np.random.default_rng([0x5A7, self.number, session])
        breathing = 2 * np.pi * random.uniform(0.18, 0.33)
        period = 60 / (self.heart_rate * random.normal(1, 0.02))
        heights = np.array(self.heights) * random.normal(1, 0.02, len(self.heights))

        pulse_length = int(_PULSE_SECONDS * _FINE_RATE)
        fine = np.zeros(int(seconds * _FINE_RATE) + 3 * pulse_length)
        onset = random.uniform(0, period)
        while (start := int(onset * _FINE_RATE)) + pulse_length <= len(fine):
            breath = np.sin(breathing * onset)
            beat = self._pulse(heights * random.normal(1, 0.03, len(heights)), pulse_length)
            fine[start : start + pulse_length] += (1 + 0.08 * breath) * beat
            onset += period * (1 + 0.025 * breath + random.normal(0, 0.012))

        times = np.arange(round(seconds * rate)) / rate + _PULSE_SECONDS
        pulse = np.interp(times, np.arange(len(fine)) / _FINE_RATE, fine)
        wander = 0.1 * np.sin(breathing * times + random.uniform(0, 2 * np.pi))
        recorded: Floats = pulse + wander + random.normal(0, noise, len(times))
        return recorded

    def _pulse(self, heights: Floats, length: int) -> Floats:
        times = np.arange(length) / _FINE_RATE
        offsets = (times[:, None] - np.array(self.delays)) / np.array(self.widths)
        waves = np.exp(-0.5 * offsets**2) @ heights
        decay = np.exp(-times / self.runoff_seconds)
        runoff = decay * np.cumsum(waves / decay)
        runoff -= runoff[-1] * times / times[-1]
        pulse = (1 - self.runoff_share) * waves / waves.max()
        shaped: Floats = pulse + self.runoff_share * runoff / runoff.max()
        return shaped
