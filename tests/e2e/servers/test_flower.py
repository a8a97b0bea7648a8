"""A real SuperLink and three SuperNodes on loopback, carrying a round with a helper."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import bioauth_server.flower
from tests.e2e.servers.deployment import ids, send
from tests.e2e.servers.processes import eventually, free_ports, is_listening

pytestmark = pytest.mark.slow


APP = Path(bioauth_server.flower.__file__).parent / "app"
ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25",
}


class Flower:
    def __init__(self, fleet):
        self._fleet = fleet
        self._port, self.unused_port, *self._node_ports = free_ports(5)
        home = fleet.folder / "flwr-operator"
        home.mkdir()
        (home / "config.toml").write_text(
            '[superlink]\ndefault = "test"\n'
            f'[superlink.test]\naddress = "127.0.0.1:{self._port}"\ninsecure = true\n'
        )

    def start_link(self):
        link = self._launch("link", "flower-superlink", *_on_loopback(self._port))
        eventually(lambda: is_listening(self._port), "the SuperLink")
        return link

    def start_node(self, number):
        mailbox = [*self._fleet.edges, self._fleet.helper][number].folder / "mailbox"
        return self._launch(
            f"node-{number}",
            *("flower-supernode", *_on_loopback(self._node_ports[number])),
            *("--superlink", f"127.0.0.1:{self._port}", "--node-config", f'mailbox="{mailbox}"'),
        )

    def command(self, *words):
        program = self._launch("operator", "flwr", *words, "--format", "json")
        assert program.wait() == 0, program.output
        answer = json.loads(program.output)
        assert answer["success"], answer
        return answer

    def is_running(self, program):
        """Whether a process of that name, which this SuperLink started, is left."""
        listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True)
        return any(
            program in line and f"127.0.0.1:{self._port} " in line for line in listing.splitlines()
        )

    def _launch(self, home, *words):
        folder = self._fleet.folder / f"flwr-{home}"
        return self._fleet.processes.launch(*words, FLWR_HOME=str(folder), **ENVIRONMENT)


def _on_loopback(port):
    return "--insecure", "--host", "127.0.0.1", "--port", port


def test_a_round_crosses_flower_and_outlives_a_supernode(founded):
    fleet, flower = founded, Flower(founded)
    link = flower.start_link()
    nodes = [flower.start_node(number) for number in range(2)]
    nowhere = f"http://127.0.0.1:{flower.unused_port}"
    fleet.helper.configure(flower_mailbox="mailbox", central_url=nowhere)
    for edge in fleet.edges:
        edge.configure(flower_mailbox="mailbox", central_url=nowhere, release_at=2)
        edge.start()
    flower.command("run", APP, "--run-config", f'central="{fleet.central.folder}"')
    wearers = [fleet.new_wearer(edge) for edge in fleet.edges * 2]
    for server in (fleet.central, *fleet.edges):
        eventually(server.is_healthy, f"{server.folder.name} to be healthy")

    invites = [fleet.invite(wearer.edge) for wearer in wearers]
    with ThreadPoolExecutor(len(wearers)) as pool:
        list(pool.map(lambda wearer, invite: wearer.join(invite), wearers, invites))
    plan = fleet.open_round()
    send(wearers[:-1])
    nodes[1].kill()
    send(wearers[-1:])  # its edge server goes on serving
    nodes[1] = flower.start_node(1)
    fleet.helper.start()  # only now, since a polling site keeps its SuperNode busy
    nodes.append(flower.start_node(2))
    result = fleet.result(plan)

    assert (fleet.counted(result), result.dropped) == (ids(wearers), ())
    assert [helper.id.hex() for helper in plan.helpers] == [fleet.helper.id]
    for wearer in wearers:
        wearer.member.sync()
        assert wearer.memory().head.state == result.state != plan.state

    assert flower.is_running("flwr-serverapp")
    for program in (link, *nodes):
        program.kill()
    eventually(lambda: not flower.is_running("flwr-serverapp"), "the central server to end")
