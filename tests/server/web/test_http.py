"""The kit's limits, against a real server on loopback."""

import datetime
import http.client
import ipaddress
import json
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bioauth_server.web import serving
from bioauth_server.web.body import MAX_JSON_BYTES
from bioauth_server.web.config import Http, write_config
from bioauth_server.web.shares import RateLimiter
from tests.e2e.servers.processes import eventually
from tests.federation.refusal import refused
from tests.server.web import echo

pytestmark = pytest.mark.slow


POST = b"POST /bytes HTTP/1.1\r\nHost: x\r\n"


class Echo:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        self.url = httpx.URL(self.event("listening")["url"])

    def event(self, name):
        def logged():
            lines = (self.folder / "log").read_text().split("\n")[:-1]
            return next((each for each in map(json.loads, lines) if each["event"] == name), None)

        return eventually(logged, name)

    def client(self, **options):
        return httpx.Client(base_url=self.url, trust_env=False, timeout=60, **options)

    def answer_to(self, raw):
        with socket.create_connection(("127.0.0.1", self.url.port), timeout=60) as connection:
            connection.sendall(raw)
            response = http.client.HTTPResponse(connection)
            response.begin()
            return response.status, json.loads(response.read())["error"]


@contextmanager
def running(folder, **settings):
    write_config(Http(port=0, **settings), folder, "Under test.")
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([sys.executable, echo.__file__, folder], stderr=log)
    try:
        yield Echo(folder, process)
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("echo"), read_seconds=1.0, upload_buffer_mb=1) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with server.client() as client:
        yield client


def outcome(response):
    return response.status_code, response.json()["error"]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"", (408, "too_slow")),
        (POST, (408, "too_slow")),
        (POST + b"Content-Length: 9\r\n\r\nhalf", (408, "too_slow")),
        (POST + b"Content-Length: %d\r\n\r\n" % (echo.LIMIT + 1), (413, "too_large")),
        (POST + b"Content-Length: -1\r\n\r\n", (400, "malformed")),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", (400, "malformed")),
        (POST + b"Long: " + b"x" * 20_000, (400, "malformed")),
        (b"hello\r\n\r\n", (400, "malformed")),
        (b"GET /%ff%00 HTTP/1.1\r\nHost: x\r\n\r\n", (404, "not_found")),
        (b"PUT /bytes HTTP/1.1\r\nHost: x\r\n\r\n", (405, "wrong_method")),
    ],
    ids=range(10),
)
def test_a_bad_request_gets_a_4xx_with_a_code(server, raw, expected):
    assert server.answer_to(raw) == expected


@pytest.mark.parametrize(
    "content", [b"{", b"\xff\xfe", b"[" * 50_000, b'{"\\ud800": NaN}'], ids=len
)
def test_bad_json_is_malformed(client, content):
    response = client.post("/json", content=content, headers={"content-type": "application/json"})
    assert outcome(response) == (400, "malformed")


def test_a_body_of_undeclared_length_is_limited_too(client):
    chunks = iter([b" " * MAX_JSON_BYTES, b"{}"])
    assert outcome(client.post("/json", content=chunks)) == (413, "too_large")


def test_uploads_share_a_buffer_and_give_it_back(client):
    assert outcome(client.post("/bytes", content=bytes(2**20 + 1))) == (429, "busy")
    assert [client.post("/bytes", content=bytes(2**20)).json() for _ in range(2)] == [2**20] * 2


def test_a_bug_is_logged_without_the_request(server, client):
    assert outcome(client.post("/json", json={"bug": 1, "pulse-sample": 2}))[0] == 500
    assert server.event("request_crashed")["exception"] == "ValueError"
    assert "pulse-sample" not in (server.folder / "log").read_text()
    assert 'bioauth_refusals_total{code="internal_error"} 1.0' in client.get("/metrics").text


def test_broken_storage_fails_health_and_the_worker_outlives_it(server, client):
    (server.folder / "broken").touch()
    response = client.get("/healthz")
    assert outcome(response) == (503, "unavailable")
    assert "private" not in response.text
    assert server.event("checker_failed")["error"] == "bad_state"
    (server.folder / "broken").unlink()
    server.event("checker_recovered")
    assert client.get("/healthz").is_success


def test_tls_a_rate_limit_that_headers_cannot_dodge_and_a_clean_stop(tmp_path):
    trust = ssl.create_default_context(cadata=write_certificate(tmp_path))
    tls = {"tls_certificate": "certificate.pem", "tls_key": "key.pem"}
    with (
        running(tmp_path, requests_per_second=1.0, **tls) as server,
        server.client(verify=trust) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        assert server.url.scheme == "https"
        answers = [
            client.get("/healthz", headers={"x-forwarded-for": f"127.0.1.{n}"}) for n in range(40)
        ]
        assert answers[0].is_success
        limited = next(answer for answer in answers if not answer.is_success)
        assert (outcome(limited), limited.headers["retry-after"]) == ((429, "rate_limited"), "1")

        slow = pool.submit(eventually, lambda: client.get("/slow").is_success, "an answer")
        server.event("slow")
        server.process.terminate()
        assert slow.result()
        client.close()
        assert server.process.wait(60) == 0
        server.event("stopped")


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=loopback"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "key.pem").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    (folder / "certificate.pem").write_bytes(certificate.public_bytes(pem))
    return certificate.public_bytes(pem).decode()


def test_each_address_has_a_bucket_that_refills():
    now = [0.0]
    limiter = RateLimiter(1, lambda: now[0])
    for last in range(4):
        limiter.charge(f"::{last + 1}")  # one network
    with refused("rate_limited"):
        limiter.charge("::9")
    limiter.charge("127.0.0.1")
    now[0] = 1.0
    limiter.charge("::1")
    with refused("rate_limited"):
        limiter.charge("::1")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "localhost.example.org"])
def test_any_other_address_needs_tls_or_a_proxy(host, tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "_listen", lambda _: pytest.fail("it would have bound"))
    with refused("needs_tls"):
        serving.serve(None, Http(host=host), tmp_path, None)
    with refused("bad_config"):
        serving.check_exposure(Http(host=host, tls_key="key.pem"))
    serving.check_exposure(Http(host=host, behind_proxy=True))
    serving.check_exposure(Http(host=host, tls_certificate="chain.pem", tls_key="key.pem"))


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.8.8", "::1", "localhost"])
def test_loopback_needs_neither(host):
    serving.check_exposure(Http(host=host))
    with refused("bad_config"):
        serving.check_exposure(Http(host=host, tls_certificate="chain.pem"))


def test_a_port_in_use_and_a_missing_certificate_are_explained(server, tmp_path):
    with refused("cannot_listen"):
        serving._listen(Http(port=server.url.port))
    with refused("bad_config"):
        serving._configure(None, Http(tls_certificate="none.pem", tls_key="none.pem"), tmp_path)
