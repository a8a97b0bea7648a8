from contextlib import closing

import pytest

from tests.e2e.servers.deployment import Deployment


@pytest.fixture
def founded(tmp_path):
    """No server has started."""
    with closing(Deployment(tmp_path)) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Running, with three devices at one edge server and two at the other. Tests share it, so
    each leaves it healthy and with no round open."""
    with closing(Deployment(tmp_path_factory.mktemp("fleet"))) as deployment:
        deployment.start()
        deployment.add_wearers(3, 2)
        yield deployment


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A wait that gives up says nothing of why, so show what the processes last wrote."""
    report = yield
    for fixture in getattr(item, "funcargs", {}).values() if report.failed else ():
        if isinstance(fixture, Deployment):
            report.sections += fixture.processes.last_lines().items()
    return report
