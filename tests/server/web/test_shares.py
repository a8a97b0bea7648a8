"""One address can't take a server from the others. Each client is another loopback address."""

import select
import socket
import ssl
from contextlib import ExitStack, suppress

import httpx
import pytest

from bioauth_server.web import listener as listening
from bioauth_server.web.logs import LINES_A_MINUTE, Sampler
from bioauth_server.web.shares import Pool, RateLimiter
from tests.e2e.servers.processes import eventually
from tests.federation.refusal import refused
from tests.server.web import echo
from tests.server.web.test_http import POST, outcome, running, write_certificate

GREEDY, OTHER = "127.0.0.2", "127.0.0.3"
SETTINGS = {"read_seconds": 120.0, "requests_per_second": 1e4, "upload_buffer_mb": 16}
SHARE = 112


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("echo"), **SETTINGS) as server:
        yield server


@pytest.fixture
def hold():
    """Opens connections that send `data` and then nothing."""
    with ExitStack() as stack:

        def hold(port, count, data=b"", source=GREEDY):
            held = []
            for _ in range(count):
                connection = socket.create_connection(("127.0.0.1", port), 60, (source, 0))
                held.append(stack.enter_context(connection))
                with suppress(ConnectionError):
                    connection.sendall(data)
            return held

        yield hold


def client_at(server, source, verify=False):
    return server.client(transport=httpx.HTTPTransport(local_address=source, verify=verify))


def unanswered(connections):
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLIN)
    return len(connections) - len(poll.poll(0))


@pytest.mark.slow
def test_idle_sockets_keep_to_a_share_and_block_not_even_their_own_address(server, hold):
    held = hold(server.url.port, listening.MAX_CONNECTIONS)
    for source in (OTHER, GREEDY):
        with client_at(server, source) as client:
            assert client.get("/healthz").is_success
            assert "bioauth_connections_dropped_total 0.0" not in client.get("/metrics").text
    assert 0 < unanswered(held) <= SHARE


@pytest.mark.slow
def test_sockets_that_never_begin_a_tls_handshake_count_too(tmp_path, hold):
    trust = ssl.create_default_context(cadata=write_certificate(tmp_path))
    with running(tmp_path, tls_certificate="certificate.pem", tls_key="key.pem") as server:
        held = hold(server.url.port, 2 * SHARE)
        with client_at(server, OTHER, trust) as client:
            assert client.get("/healthz").is_success
        assert 0 < unanswered(held) <= SHARE


@pytest.mark.slow
def test_slow_uploads_fill_only_their_own_share_of_the_buffer(server, hold):
    stalled = POST + b"Content-Length: %d\r\n\r\n" % echo.LIMIT + bytes(2**19)
    held = hold(server.url.port, 32, stalled)
    with client_at(server, OTHER) as client:
        assert client.post("/bytes", content=bytes(echo.LIMIT)).json() == echo.LIMIT
    eventually(lambda: unanswered(held) <= 4, "the uploads beyond the share to be refused")


@pytest.mark.slow
def test_behind_a_proxy_each_client_has_a_share_and_the_proxy_has_no_limit(tmp_path, hold):
    def stalled(client):
        return POST + b"X-Forwarded-For: %s\r\nContent-Length: 9\r\n\r\n" % client

    with running(tmp_path, behind_proxy=True, **SETTINGS) as server, server.client() as proxy:
        port = server.url.port
        greedy = hold(port, 110, stalled(b"2001:db8::1"), "127.0.0.1")
        others = hold(port, 50, stalled(b"192.0.2.1"), "127.0.0.1")
        eventually(lambda: unanswered(greedy) == 100, "the requests beyond the share to be refused")
        answers = [
            proxy.post("/bytes", content=b"x", headers={"x-forwarded-for": client})
            for client in ("2001:db8::2", "192.0.2.1, 2001:db8::1", "192.0.2.1")
        ]
        assert [answer.status_code for answer in answers] == [429, 429, 200]
        assert unanswered(others) == 50


def test_a_full_server_closes_an_idle_socket_of_the_address_that_holds_most(hold, monkeypatch):
    monkeypatch.setattr(listening, "MAX_CONNECTIONS", 4)
    bound = socket.create_server(("127.0.0.1", 0))
    with (
        listening.Listener(bound, 1.0, lambda _: False, lambda: None) as listener,
        ExitStack() as stack,
    ):

        def connect(source):
            (connection,) = hold(listener.getsockname()[1], 1, source=source)
            stack.enter_context(listener.accept()[0])
            return connection

        held = [connect(source) for source in (OTHER, GREEDY, GREEDY, GREEDY)]
        list(listener.clients.values())[1].is_idle = lambda: False
        connect("127.0.0.4")
        assert [unanswered([each]) for each in held] == [1, 1, 0, 1]


def test_an_ipv6_site_gets_four_shares_however_many_networks_it_uses():
    pool, limiter = Pool(800, 1 / 8), RateLimiter(0.25, lambda: 0.0)
    for network in range(4):
        assert not pool.crowded_network(f"2001:db8:0:{network}::1", 100)
        pool.take(f"2001:db8:0:{network}::1", 100)
        limiter.charge(f"2001:db8:0:{network}::1")
    assert pool.crowded_network("2001:db8:0:ffff::1", 1).endswith("/48")
    with refused("rate_limited"):
        limiter.charge("2001:db8:0:ffff::1")
    assert not pool.crowded_network("2001:db8:1::1", 100)
    pool.take("::ffff:192.0.2.1", 100)
    assert pool.crowded_network("192.0.2.1", 1)
    assert not pool.crowded_network("::ffff:192.0.2.2", 1)


@pytest.mark.slow
def test_refusals_are_all_counted_but_only_a_few_are_logged(server):
    with server.client() as client:
        for _ in range(5 * LINES_A_MINUTE):
            assert outcome(client.get("/nowhere")) == (404, "not_found")
        assert 'bioauth_refusals_total{code="not_found"} 50.0' in client.get("/metrics").text
    assert 0 < (server.folder / "log").read_text().count("not_found") <= 2 * LINES_A_MINUTE + 1


def test_the_log_says_how_many_lines_it_left_out(caplog):
    now = [0.0]
    sampler = Sampler(lambda: now[0])
    assert sum(sampler.admits("a") for _ in range(25)) == LINES_A_MINUTE
    assert sampler.admits("b")
    now[0] = 60.0
    with caplog.at_level("INFO", "bioauth"):
        assert sampler.admits("a")
    assert [record.details for record in caplog.records] == [{"counts": {"a": 15}}]


@pytest.mark.slow
def test_a_failed_write_fails_the_health_check(tmp_path):
    with running(tmp_path) as server, server.client() as client:
        assert client.get("/healthz").is_success
        assert outcome(client.post("/store")) == (503, "unavailable")
        assert outcome(client.get("/healthz")) == (503, "unavailable")
        assert "bioauth_healthy 0.0" in client.get("/metrics").text
