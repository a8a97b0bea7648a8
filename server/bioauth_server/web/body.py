"""Limits on a request's body: how large, how slow, and how much memory all of them may fill."""

import asyncio
import time

from starlette.types import Message, Receive

from bioauth_protocol.errors import Refused
from bioauth_server.web.shares import Pool

MAX_JSON_BYTES = 64 * 2**10
"""The limit on a body, unless its route sets another."""
MIN_BYTES_PER_SECOND = 4 * 2**10


class BodyGate:
    """Stands between a request's body and whichever route reads it."""

    def __init__(
        self, receive: Receive, declared: int, address: str, buffer: Pool, read_seconds: float
    ) -> None:
        self.limit = MAX_JSON_BYTES
        self.refusal: Refused | None = None
        self._receive, self._declared, self._buffer = receive, declared, buffer
        self._address, self._read_seconds = address, read_seconds
        self._began: float | None = None
        self._held = 0
        self._finished = False

    async def receive(self) -> Message:
        if self._finished:
            return await self._receive()
        try:
            return await self._next_part()
        except Refused as refusal:
            self.refusal = refusal  # FastAPI would report it as a parsing error
            raise

    def release(self) -> None:
        self._buffer.give_back(self._address, self._held)

    async def _next_part(self) -> Message:
        self._check_size(self._declared)
        self._began = self._began or time.monotonic()
        behind = time.monotonic() - self._began - self._held / MIN_BYTES_PER_SECOND
        try:
            async with asyncio.timeout(self._read_seconds - max(behind, 0)):
                message = await self._receive()
        except TimeoutError:
            raise Refused("too_slow", "The body came too slowly. Send it again.") from None
        if message["type"] == "http.disconnect":
            raise Refused("malformed", "The client left before its body ended.")
        size = len(message.get("body", b""))
        self._check_size(self._held + size)
        if self._held + size > MAX_JSON_BYTES:  # small requests get through a full buffer
            self._check_room(size)
        self._held += size
        self._buffer.take(self._address, size)
        self._finished = not message.get("more_body")
        return message

    def _check_room(self, size: int) -> None:
        if size > self._buffer.free:
            raise Refused("busy", "Too many uploads are in progress. Try again shortly.")
        if self._buffer.crowded_network(self._address, size, own=self._held):
            raise Refused("busy", "This address has too many uploads in progress. Let one finish.")

    def _check_size(self, size: int) -> None:
        if size > self.limit:
            raise Refused("too_large", f"This route takes at most {self.limit} bytes.")
