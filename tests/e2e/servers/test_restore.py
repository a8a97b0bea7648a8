"""A central server brought back from an old backup."""

import shutil

import pytest

from bioauth_protocol.signing import ServerKey
from tests.e2e.servers.deployment import ids
from tests.e2e.servers.processes import eventually
from tests.federation.refusal import refused

pytestmark = pytest.mark.slow


@pytest.fixture
def lost(founded, tmp_path):
    """The central server's disk is gone, and its backup is two rounds old."""
    founded.start()
    founded.add_wearers(2, 0)
    founded.processes.run("backup", founded.central.folder, tmp_path / "backup")
    founded.latest = [founded.play_round() for _ in range(2)][-1]
    for wearer in founded.wearers:
        wearer.member.sync()
    founded.central.process.kill()
    shutil.rmtree(founded.central.folder)
    return founded


def restore(fleet, *flags):
    fleet.processes.run("restore", fleet.folder / "backup", fleet.central.folder, *flags)
    fleet.central.start()
    fleet.operator.close()
    fleet.sign_in()  # a restore replaces the token


def test_a_restore_catches_up_from_the_edge_servers_and_the_fleet_goes_on(lost):
    restore(lost)
    lost.await_health()
    result = lost.play_round()

    assert result.round > lost.latest.round
    assert lost.counted(result) == ids(lost.wearers)
    for wearer in lost.wearers:
        wearer.member.sync()
        assert (wearer.memory().head.state, wearer.rounds_charged()) == (result.state, 3)


def test_a_restore_that_cannot_catch_up_reuses_no_round_and_its_fork_is_noticed(lost):
    edge, wearer = lost.edges[0], lost.wearers[0]
    restore(lost, "--offline")
    plan = lost.open_round(edges=[])
    assert plan.round > lost.latest.round

    def grow_past_the_old_log():
        while lost.central.status()["records"] <= lost.latest.index + 1:
            request = {"key": ServerKey().public_key.hex(), "url": edge.url}
            lost.operator.json("POST", "/v1/admin/edges", request)

    def rebuild_edge():
        edge.process.kill()
        for path in edge.folder.glob("edge.db*"):
            path.unlink()
        edge.start()
        eventually(edge.is_healthy, "the new edge server")

    def assert_the_device_refuses(code):
        memory = wearer.memory()
        with refused(code):
            wearer.train()
        assert wearer.memory() == memory

    witness = lost.edges[1]
    eventually(lambda: witness.status()["problem"] == "forked_log", "an edge server to object")
    rebuild_edge()
    assert_the_device_refuses("forked_log")

    grow_past_the_old_log()
    eventually(lambda: witness.status()["problem"] == "forked_log", "an edge server to object")
    eventually(lambda: edge.status()["records"] > lost.latest.index, "the forked log")
    assert_the_device_refuses("forked_log")
    assert not witness.is_healthy()
