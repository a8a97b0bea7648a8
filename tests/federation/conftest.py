import itertools

import pytest

from tests.federation.fleet import Fleet


@pytest.fixture
def make_fleet(tmp_path):
    fleets, numbers = [], itertools.count()

    def make(**options):
        fleets.append(Fleet(tmp_path / f"fleet{next(numbers)}", **options))
        return fleets[-1]

    yield make
    for each in fleets:
        each.close()


@pytest.fixture
def fleet(make_fleet):
    return make_fleet()
