"""Timeouts on a connection before any app sees a request. uvicorn would wait for ever."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from bioauth_server.web.errors import ProblemResponse
from bioauth_server.web.listener import ClientSocket

_UNREAD_RESPONSE_SECONDS = 120


def protocol_with_timeouts(
    read_seconds: float, clients: Mapping[int, ClientSocket]
) -> type[asyncio.Protocol]:
    """uvicorn's HTTP protocol, which also tells each of `clients` how to know that it is idle."""
    return type("Connection", (_Connection,), {"read_seconds": read_seconds, "clients": clients})


class _Connection(H11Protocol):
    read_seconds: float
    clients: Mapping[int, ClientSocket]
    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        accepted = transport.get_extra_info("socket")
        if accepted and (client := self.clients.get(accepted.fileno())):
            client.is_idle = self._is_idle
        self._await_request()

    def on_response_complete(self) -> None:
        self._await_request()
        super().on_response_complete()  # type: ignore[no-untyped-call, unused-ignore]

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in filter(None, (self._read_timer, self._write_timer)):
            timer.cancel()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(_UNREAD_RESPONSE_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        if self._write_timer:
            self._write_timer.cancel()
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        self._refuse("malformed", "The request isn't HTTP/1.1, or its headers are too long.")

    def _is_idle(self) -> bool:
        answering = self.cycle and not self.cycle.response_complete
        return not (answering or self._is_sending())

    def _is_sending(self) -> bool:
        # A TLS transport that has been closed twice no longer knows its buffer.
        with suppress(AttributeError):
            return self.transport.get_write_buffer_size() > 0
        return False

    def _await_request(self) -> None:
        if self._read_timer:
            self._read_timer.cancel()
        self._read_timer = self.loop.call_later(self.read_seconds, self._check_progress)

    def _check_progress(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            return  # the app has a request, and times its body
        if self.cycle and self.conn.their_state is h11.IDLE and not self.conn.trailing_data[0]:
            self.transport.close()  # kept alive, and never used again
        else:
            self._refuse("too_slow", "The headers came too slowly. Send the request again.")

    def _refuse(self, code: str, message: str) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE) and not self.transport.is_closing():
            response = ProblemResponse(code, message)
            status = HTTPStatus(response.status_code)
            response.headers["Connection"] = "close"
            lines = [f"HTTP/1.1 {status.value} {status.phrase}".encode()]
            lines += [b": ".join(header) for header in response.raw_headers]
            self.transport.write(b"\r\n".join([*lines, b"", bytes(response.body)]))
        self.transport.close()
