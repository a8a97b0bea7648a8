"""Batches of virtual people, each seen twice through the real front end.

A virtual person is a real or synthetic one with other wave reflections and another heart rate.
People come in groups that share a sensor, so that the sensor can't tell them apart.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from bioauth.internal.arrays import Floats, Ints
from bioauth_lab.pretraining import augment
from bioauth_lab.pretraining.pool import RATE, TrainingPerson
from bioauth_models.beats import kept_beats

GROUP_SIZE = 16
_GROUPS_A_BATCH = 4
_GROUPS_REMEMBERED = 1000
_BEATS_REMEMBERED = 8
_BEATS_A_VIEW = 3

# How much virtual people differ from each other, and one person from moment to moment.
_PERSON_ECHO, _MOMENT_ECHO = 0.12, 0.02
_PERSON_SPEED, _MOMENT_SPEED = 0.1, 0.03
_NOISE = 0.25
_NEAR_SECONDS = 400.0
_FAR_SHARE = 0.6


@dataclass(frozen=True)
class TrainingSet:
    """The people of one data set. Each set is drawn equally often."""

    wearers: list[TrainingPerson]
    high_passed: bool = False
    """Whether its sensor filtered away the slow part of the pulse."""


class TrainingBatches:
    def __init__(self, sets: Sequence[TrainingSet], random: Generator) -> None:
        self._sets = sets
        self._random = random
        self._groups: deque[Floats] = deque(maxlen=_GROUPS_REMEMBERED)

    def draw(self) -> list[Floats]:
        """Groups of beats, each as (people, two views, beats, channel, samples).

        The front end costs as much as the network, so each draw makes one group and reuses some.
        """
        random = self._random
        group: list[list[Floats]] = []
        while len(group) < 2:
            group = _group(self._sets[int(random.integers(len(self._sets)))], random)
        self._groups.append(np.array(group))
        chosen = random.permutation(len(self._groups))[:_GROUPS_A_BATCH]
        beats = random.permutation(_BEATS_REMEMBERED)[:_BEATS_A_VIEW]
        return [self._groups[at][:, :, beats] for at in chosen]


def _group(training_set: TrainingSet, random: Generator) -> list[list[Floats]]:
    chosen = np.resize(random.permutation(len(training_set.wearers)), GROUP_SIZE)
    wearers = [training_set.wearers[at] for at in chosen]
    clips = np.concatenate([each.clips[_two_moments(each, random)] for each in wearers])

    bodies = augment.reflections(random, GROUP_SIZE, _PERSON_ECHO).repeat(2, axis=0)
    moments = augment.reflections(random, len(clips), _MOMENT_ECHO)
    sensor = augment.sensor(random, undo_high_pass=0.6 if training_set.high_passed else 0.1)
    signals = augment.filtered(clips, sensor * bodies * moments, random, noise=_NOISE)
    # Misstating the rate makes a heart faster or slower.
    speeds = random.normal(0, _PERSON_SPEED, GROUP_SIZE).repeat(2)
    rates = RATE * np.exp(speeds + random.normal(0, _MOMENT_SPEED, len(clips)))

    views = [kept_beats(signal, rate)[0] for signal, rate in zip(signals, rates, strict=True)]
    return [
        [view[np.resize(random.permutation(len(view)), _BEATS_REMEMBERED)] for view in pair]
        for pair in zip(views[::2], views[1::2], strict=True)
        if min(map(len, pair)) >= 2
    ]


def _two_moments(wearer: TrainingPerson, random: Generator) -> Ints:
    """Two clips that don't overlap: minutes apart, or more often from any time or day."""
    first = random.integers(len(wearer.clips))
    apart = np.abs(wearer.seconds - wearer.seconds[first])
    same_session = wearer.sessions == wearer.sessions[first]
    distinct = ~same_session | (apart >= wearer.clips.shape[1] / RATE)
    near = distinct & same_session & (apart <= _NEAR_SECONDS)
    allowed = near if near.any() and random.random() > _FAR_SHARE else distinct
    return np.array([first, random.choice(np.flatnonzero(allowed)) if allowed.any() else first])
