import itertools
from contextlib import ExitStack

import pytest

from tests.edge.sites import Site


@pytest.fixture
def make_site(tmp_path):
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Site(tmp_path / f"site{next(numbers)}", **options)
        )


@pytest.fixture
def site(make_site):
    return make_site()
