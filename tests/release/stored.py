"""A default fleet as release 0.1 left it, by the steps in tests/fixtures/make_release.py."""

import json
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.e2e.servers.deployment import Server
from tests.e2e.servers.processes import Processes, eventually, free_ports

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASE = FIXTURES / "release-0.1"
PORTS = (28470, 28471)


def unpack(folder):
    """Returns what that release's commands said of the files."""
    with tarfile.open(RELEASE / "stored.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


@contextmanager
def serving(folder):
    """Today's servers on the unpacked folders, moved to free ports: (processes, central, edge)."""
    ports = free_ports(len(PORTS))
    for path in [*folder.glob("fleet/*/config.toml"), *folder.glob("*/*/*/membership.json")]:
        text = path.read_text()
        for old, new in zip(PORTS, ports, strict=True):
            text = text.replace(f':{old}"', f':{new}"').replace(f"port = {old}", f"port = {new}")
        path.write_text(text)
    with closing(Processes(folder / "logs")) as processes:
        servers = []
        for kind, name, port in zip(("central", "edge"), ("central", "edge-1"), ports, strict=True):
            facts = {"folder": folder / "fleet" / name, "url": f"http://127.0.0.1:{port}"}
            servers.append(Server(processes, kind, facts))
            servers[-1].start()
            eventually(servers[-1].is_healthy, f"{name} to be healthy")
        yield processes, *servers
