"""Batches of virtual people, each seen twice through the real front end."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from bioauth._arrays import Floats, Ints
from bioauth_lab.pretraining import augment
from bioauth_lab.pretraining.pool import RATE, Wearer
from bioauth_models.beats import kept_beats


@dataclass(frozen=True)
class Source:
    """The people of one data set."""

    wearers: list[Wearer]
    weight: float = 1.0
    high_passed: bool = False
    """Whether its sensor filtered away the slow part of the pulse."""


@dataclass(frozen=True)
class Variety:
    groups: int = 4
    people: int = 16
    beats: int = 4
    stretch: float = 0.1
    echo: float = 0.12
    moment_stretch: float = 0.015
    moment_echo: float = 0.02
    noise: float = 0.25
    near_seconds: float = 400.0
    far_share: float = 0.15
    sensors: float = 1.0
    twins: int = 1


class Batches:
    """Draws groups of people who share a sensor, so that the sensor can't tell them apart."""

    def __init__(self, sources: Sequence[Source], random: Generator) -> None:
        self._sources = sources
        self._random = random
        self._recent: deque[Floats] = deque(maxlen=1000)

    def draw(self) -> Floats:
        """Beats as (people, two views, beats, channel, samples).

        The front end costs as much as the network, so one group is new and the rest are reused.
        """
        random = self._random
        group = None
        while not group:
            source = self._sources[random.integers(len(self._sources))]
            group = _group(source, Variety(beats=8), random)
        self._recent.append(np.array(group))
        chosen = random.permutation(len(self._recent))[:4]
        beats = np.concatenate([self._recent[at] for at in chosen])
        return beats[:, :, random.permutation(8)[:3]]


def _group(source: Source, variety: Variety, random: Generator) -> list[list[Floats]]:
    count = variety.people
    chosen = np.resize(random.permutation(len(source.wearers))[: count // variety.twins], count)
    wearers = [source.wearers[at] for at in chosen]
    clips = np.concatenate([each.clips[_two_moments(each, variety, random)] for each in wearers])

    bodies = augment.reflections(random, count, variety.echo).repeat(2, axis=0)
    moments = augment.reflections(random, 2 * count, variety.moment_echo)
    sensor = augment.sensor(random, undo_high_pass=0.6 if source.high_passed else 0.1)
    if random.random() > variety.sensors:
        sensor = sensor * 0 + 1
    signals = augment.filtered(clips, sensor * bodies * moments, random, noise=variety.noise)
    # Misstating the rate makes a heart faster or slower.
    speeds = random.normal(0, variety.stretch, count).repeat(2)
    rates = RATE * np.exp(speeds + random.normal(0, variety.moment_stretch, 2 * count))

    people = []
    for person in range(count):
        views = [kept_beats(signals[at], rates[at])[0] for at in (2 * person, 2 * person + 1)]
        if min(map(len, views)) >= 2:
            picks = [np.resize(random.permutation(len(view)), variety.beats) for view in views]
            people.append([view[pick] for view, pick in zip(views, picks, strict=True)])
    return people


def _two_moments(wearer: Wearer, variety: Variety, random: Generator) -> Ints:
    """Two clips that don't overlap: mostly minutes apart, sometimes from any time or day."""
    first = random.integers(len(wearer.clips))
    apart = np.abs(wearer.seconds - wearer.seconds[first])
    same_sitting = wearer.sittings == wearer.sittings[first]
    distinct = ~same_sitting | (apart >= 10)
    near = distinct & same_sitting & (apart <= variety.near_seconds)
    allowed = near if near.any() and random.random() > variety.far_share else distinct
    return np.array([first, random.choice(np.flatnonzero(allowed)) if allowed.any() else first])
