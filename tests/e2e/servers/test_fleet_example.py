"""examples/fleet.py, made small."""

from contextlib import closing
from pathlib import Path

import pytest

from tests.e2e.servers.processes import Processes, free_ports, is_listening

pytestmark = pytest.mark.slow


EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "fleet.py"


def test_it_reaches_a_login_on_synthetic_people_and_stops_its_servers(tmp_path):
    ports = free_ports(4)
    with closing(Processes(tmp_path)) as processes:
        example = processes.launch(
            *("python", EXAMPLE, "--data", tmp_path / "none", "--port", ports[0]),
            # One round of four people is noise, which the usual tolerance would often refuse.
            *("--devices", 4, "--judges", 3, "--rounds", 1, "--tolerance", 1),
        )
        assert example.wait() == 0, example.output

    for line in ("are synthetic", "Audit: passed", "New model: on 4 devices", "Logins: 4 of 4"):
        assert line in example.output
    assert "bioauth serve helper" in example.output
    assert not any(map(is_listening, ports))
