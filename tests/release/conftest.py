import pytest

from tests.release.stored import serving, unpack


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("released")


@pytest.fixture(scope="module")
def expected(folder):
    return unpack(folder)


@pytest.fixture(scope="module")
def running(folder, expected):
    with serving(folder) as parts:
        yield parts
