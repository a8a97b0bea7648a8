"""Who is tested, and which of their sittings enrol and probe."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from bioauth import Recording
from bioauth.internal.errors import InputError
from bioauth.internal.scoring.trials import Subject, subjects_from
from bioauth_lab.datasets import Dataset, Sitting, sigd

Pick = Callable[[list[Sitting]], list[Sitting]]
"""From one person's sittings: the one that enrols, then those that probe. Empty to skip them."""


@dataclass(frozen=True)
class Protocol:
    dataset: str
    role: Literal["test", "training", "synthetic", "own"]
    probes_from: str
    pick: Pick = list
    people: int | None = None
    """How many people a complete copy of a test set has."""


def _test_record(sittings: list[Sitting]) -> list[Sitting]:
    return [sitting for sitting in sittings if sitting.is_test][:1]


def _training_record(sittings: list[Sitting]) -> list[Sitting]:
    return [] if _test_record(sittings) else sittings[:1]


def _named(enrollment: str, *probes: str) -> Pick:
    def pick(sittings: list[Sitting]) -> list[Sitting]:
        first = [sitting for sitting in sittings if sitting.name == enrollment]
        later = [sitting for sitting in sittings if sitting.name in probes]
        return first[:1] + later if first and later else []

    return pick


_SAME_RECORD = "the same record, from 120 s on"
_LATER = "each person's later recordings or, if they have only one, that one from 120 s on"

PROTOCOLS = {
    "bidmc": Protocol("bidmc", "test", _SAME_RECORD, _test_record, 16),
    "tbme": Protocol("tbme", "test", _SAME_RECORD, _test_record, 42),
    "aist-same-day": Protocol(
        "aist", "test", "the day's second sitting", _named("week1/session1", "week1/session2"), 11
    ),
    "aist-cross-day": Protocol(
        "aist",
        "test",
        "the first sitting of weeks 2, 3 and 4",
        _named("week1/session1", "week2/session1", "week3/session1", "week4/session1"),
        11,
    ),
    "sigd-cross-day": Protocol(
        "sigd", "test", "each later visit that is a day or more after the enrolment", sigd.cross_day
    ),
    "folder": Protocol("folder", "own", _LATER),
    "synthetic": Protocol("synthetic", "synthetic", "a second sitting"),
    "bidmc-training": Protocol("bidmc", "training", _SAME_RECORD, _training_record),
    "stress-predict": Protocol("stress-predict", "training", _SAME_RECORD),
    "e4-stress-exercise": Protocol("e4-stress-exercise", "training", _LATER),
}


def sittings_by_person(dataset: Dataset, pick: Pick = list) -> dict[str, list[Sitting]]:
    picked = {person: pick(dataset.of([person]).sittings) for person in dataset.people}
    return {person: sittings for person, sittings in picked.items() if sittings}


def test_subjects(name: str, dataset: Dataset) -> list[Subject]:
    return subjects_from(recordings_under(name, dataset))


def recordings_under(name: str, dataset: Dataset) -> dict[str, list[Recording]]:
    """Each tested person's recordings, with the one that enrols first."""
    if name not in PROTOCOLS:
        raise InputError(f"There is no protocol {name!r}. Choose from: {', '.join(PROTOCOLS)}.")
    return {
        person: [sitting.recording for sitting in sittings]
        for person, sittings in sittings_by_person(dataset, PROTOCOLS[name].pick).items()
    }
