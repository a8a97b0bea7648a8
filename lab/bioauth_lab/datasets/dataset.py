"""A data set: people, and the sittings at which each was recorded."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bioauth import Recording
from bioauth.internal.errors import InputError


@dataclass(frozen=True)
class Sitting:
    person: str
    """Starts with the set's name, so that a manifest can list the people of several sets."""
    name: str
    recording: Recording
    day: str = ""
    sex: str | None = None
    age: float | None = None
    is_test: bool = False


@dataclass(frozen=True)
class Dataset:
    name: str
    sittings: list[Sitting]

    @property
    def people(self) -> list[str]:
        return sorted({sitting.person for sitting in self.sittings})

    @property
    def test_people(self) -> frozenset[str]:
        """Those who may never be trained on, nor used to choose a threshold."""
        return frozenset(sitting.person for sitting in self.sittings if sitting.is_test)

    def of(self, people: Iterable[str]) -> "Dataset":
        wanted = set(people)
        return Dataset(self.name, [each for each in self.sittings if each.person in wanted])

    def training(self) -> "Dataset":
        return self.of(set(self.people) - self.test_people)

    def recordings(self) -> dict[str, list[Recording]]:
        """Each person's recordings, in the order of their sittings."""
        by_person: dict[str, list[Recording]] = {person: [] for person in self.people}
        for sitting in self.sittings:
            by_person[sitting.person].append(sitting.recording)
        return by_person

    def split(self, share: float, seed: int) -> "tuple[Dataset, Dataset]":
        """The rest, and a seeded `share` of the people. A person is never on both sides."""
        if not 0 <= share < 1:
            raise InputError(f"The share to hold out is a fraction below 1, not {share}.")
        order = np.random.default_rng(seed).permutation(self.people).tolist()
        count = round(share * len(order))
        return self.of(order[count:]), self.of(order[:count])
