"""Serving sites whose replies go wrong in ways that a real SuperLink can't be made to show."""

import logging
import queue
import threading
from collections import defaultdict
from contextlib import closing, suppress

import pytest
from flwr.app import Error, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from bioauth_protocol.errors import Refused
from bioauth_server.flower import sites as sites_module
from bioauth_server.flower.encoding import pack, unpack
from bioauth_server.flower.sites import Sites
from tests.e2e.servers.processes import eventually
from tests.federation.refusal import refused

SECONDS = 30


class ScriptedGrid:
    """A site answers each message with the next function that the test gave it."""

    def __init__(self):
        self.online, self._messages = set(), {}
        self.sent, self.scripts = defaultdict(queue.Queue), defaultdict(list)

    def get_node_ids(self):
        return list(self.online)

    def push_messages(self, messages):
        (message,) = messages
        name = message.metadata.__dict__["_message_id"] = message.object_id
        self._messages[name] = message
        self.sent[message.metadata.dst_node_id].put(unpack(message.content))
        return [name]

    def pull_messages(self, names):
        (message,) = (self._messages[name] for name in names)
        script = self.scripts[message.metadata.dst_node_id]
        return script.pop(0)(message) if script else []

    def connect(self, node, *script):
        self.scripts[node], self.sent[node] = list(script), queue.Queue()
        self.online.add(node)

    def received(self, node, count):
        return [self.sent[node].get(timeout=SECONDS) for _ in range(count)]


@pytest.fixture
def grid(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "bioauth")
    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)
    monkeypatch.setattr(sites_module, "MAX_SITES", 2)
    monkeypatch.setattr(sites_module, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(sites_module, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(sites_module, "answer_all", lambda _, batch: [b"re " + b for b in batch])
    return ScriptedGrid()


@pytest.fixture
def sites(grid):
    before = set(threading.enumerate())
    with closing(Sites(grid, central=None)) as sites:
        yield sites
    eventually(lambda: set(threading.enumerate()) <= before, "the sites' threads to end", SECONDS)


def asking(request):
    return lambda message: [Message(pack([request]), reply_to=message)]


def failing(message):
    return [Message(Error(1, "bad_mailbox"), reply_to=message)]


def of_another_app(message):
    return [Message(RecordDict(), reply_to=message)]


def undecodable(_message):
    raise ValueError("Flower can't inflate this")


@pytest.mark.parametrize("fault", [failing, of_another_app, undecodable])
def test_a_site_is_tried_again_after_a_bad_reply_and_no_other_notices(grid, sites, caplog, fault):
    grid.connect(10, asking(b"first"), fault, asking(b"second"))
    grid.connect(11, asking(b"a"), asking(b"b"))
    sites.step()

    assert grid.received(10, 4) == [[], [b"re first"], [], [b"re second"]]
    assert grid.received(11, 3) == [[], [b"re a"], [b"re b"]]
    failures = [record for record in caplog.records if record.msg == "site_failed"]
    assert [record.details["node"] for record in failures] == [10]


def test_a_message_that_answers_nothing_of_ours_is_not_taken_for_a_sites_reply(grid, sites):
    grid.connect(10, lambda _: [Message(pack([b"stray"]), 1, "query")], asking(b"real"))
    sites.step()
    assert grid.received(10, 2) == [[], [b"re real"]]


def test_a_message_that_gets_no_reply_is_sent_again(grid, sites, monkeypatch):
    monkeypatch.setattr(sites_module, "_TRIP_SECONDS", 0.05)
    grid.connect(10)
    sites.step()
    assert grid.received(10, 2) == [[], []]


def test_a_site_past_the_limit_waits_for_another_to_leave(grid, sites):
    grid.connect(10)
    grid.connect(11)
    sites.step()
    grid.connect(12, asking(b"late"))
    with refused("too_many_sites"):
        sites.step()

    def is_served():
        with suppress(Refused):
            sites.step()
        return not grid.sent[12].empty()

    assert grid.sent[12].empty()
    grid.online.remove(10)
    eventually(is_served, "a place", SECONDS)
    assert grid.received(12, 2) == [[], [b"re late"]]
