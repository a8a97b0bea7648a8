import itertools
import time
from unittest.mock import Mock

import pytest
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse, StreamingResponse
from hypothesis import given
from hypothesis import strategies as st

from bioauth import InputError
from bioauth_protocol.http import client as module
from bioauth_protocol.http.address import checked_url
from bioauth_protocol.http.client import Client
from bioauth_protocol.http.invite_token import PREFIX, InviteToken
from bioauth_protocol.messages import Invite
from bioauth_protocol.wire import encode
from tests.edge.sites import serving
from tests.federation.refusal import refused

INVITE = encode(Invite(federation=b"f" * 32, id=b"i" * 16, secret=b"s" * 32, label=3))
TOKEN = InviteToken(INVITE, "https://edge.example.org:8443/pulse", b"\n" * 32)


@pytest.fixture(scope="module")
def url():
    app, calls = FastAPI(), itertools.count(1)

    @app.post("/third-time")
    def third_time():
        if next(calls) % 3:
            return JSONResponse({"error": "busy", "message": "Later."}, 429, {"Retry-After": "7"})
        return Response(b"done")

    app.get("/no")(lambda: JSONResponse({"error": "revoked_key", "message": "No\x1b[2J."}, 403))
    app.get("/page")(lambda: Response("<html>", 404))
    app.get("/moved")(lambda: Response(status_code=302, headers={"Location": "/no"}))
    app.get("/long")(lambda: StreamingResponse(itertools.repeat(b"x" * 1000, 100)))
    app.get("/v1/log")(lambda start: Response(b"line\n" if int(start) < 3 else b""))
    with serving(app) as address:
        yield address


def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(url, monkeypatch):
    waits = []
    monkeypatch.setattr(module, "time", Mock(wraps=time, sleep=waits.append))
    with Client(url) as client:
        assert client.send("POST", "/third-time") == b"done"
        assert waits == [7, 7]
        with refused("busy"):
            client.send("POST", "/third-time", repeatable=False)


def test_a_refusal_keeps_its_code_and_loses_its_control_characters(url):
    with Client(url) as client, pytest.raises(module.Refused) as caught:
        client.send("GET", "/no")
    assert (caught.value.code, str(caught.value)) == ("revoked_key", "No[2J.")


@pytest.mark.parametrize(
    ("path", "code"),
    [("/page", "bad_response"), ("/moved", "bad_response"), ("/long", "too_large")],
)
def test_strange_answers_are_refused(url, path, code):
    with Client(url) as client, refused(code):
        client.send("GET", path, limit=50_000)


def test_catching_up_ends_without_progress_and_notices_a_shorter_log(url):
    pages = []
    with Client(url) as client:
        client.catch_up(lambda: 3, pages.append)
        assert pages == [[b"line"]]
        with refused("forked_log"):
            client.catch_up(lambda: 4, pages.append)


def test_an_operators_token_never_travels_in_the_clear():
    with pytest.raises(InputError, match="in the clear"):
        Client("http://central.example.org", token="secret")


@pytest.mark.parametrize(
    "text", ["", "edge:80", "ftp://a", "http://", "http://a:x", "http://u@a", "http://a?b", 7]
)
def test_bad_urls(text):
    with refused("bad_url"):
        checked_url(text)


def test_a_token_survives_line_wrapping_and_hides_its_secret():
    text = TOKEN.to_text()
    assert InviteToken.from_text(f" {text[:50]}\r\n{text[50:]}\n") == TOKEN
    assert "7373" not in repr(TOKEN)


@given(st.data())
def test_a_damaged_token_is_refused(data):
    text = TOKEN.to_text()
    at = data.draw(st.integers(0, len(text) - 2))
    other = "A" if text[at] != "A" else "B"
    for damaged in (text[:at], text[:at] + other + text[at + 1 :], PREFIX + data.draw(st.text())):
        with refused("bad_invite"):
            InviteToken.from_text(damaged)
