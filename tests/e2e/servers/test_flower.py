"""A real SuperLink on loopback: a round with a helper, and a site that dies while replying."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from flwr.app import Message
from flwr.supercore.constant import OBJECT_PUSH_SESSION_TTL_SECONDS
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supernode.fleet_http_connection import http_request_response

import bioauth_server.flower
from bioauth_server.flower.encoding import pack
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

    @contextmanager
    def bare_node(self):
        connecting = http_request_response(f"127.0.0.1:{self._port}", insecure=True)
        # A plain `with` would pass it a failed assertion, which it swallows.
        with closing(ExitStack()) as stack:
            yield BareNode(stack.enter_context(connecting))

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


class BareNode:
    """A SuperNode's connection, with the test deciding what it sends."""

    def __init__(self, connection):
        _, self.receive, self._send, _, _, _, self._push_object, _ = connection

    def reply(self, *, upload):
        """Flower announces a reply first, and then uploads its contents."""
        message, _ = eventually(self.receive, "a message from the central server")
        reply = Message(pack([]), reply_to=message)
        reply.metadata.__dict__["_message_id"] = reply.object_id
        missing, session = self._send(reply, get_object_tree(reply), 0)
        objects = get_all_nested_objects(reply)
        for name in missing if upload else ():
            self._push_object(reply.metadata.run_id, session, name, objects[name].deflate())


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


def test_a_site_that_dies_while_replying_delays_no_other(founded):
    flower = Flower(founded)
    link = flower.start_link()
    with flower.bare_node() as dying, flower.bare_node() as healthy:
        flower.command("run", APP, "--run-config", f'central="{founded.central.folder}"')
        eventually(founded.central.is_healthy, "the central server")
        dying.reply(upload=False)
        healthy.reply(upload=True)
        eventually(healthy.receive, "the next trip", OBJECT_PUSH_SESSION_TTL_SECONDS / 2)
    link.kill()
    eventually(lambda: not flower.is_running("flwr-serverapp"), "the central server to end")
