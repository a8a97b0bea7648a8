"""What one client may ask of a server: how often, how much and how slowly."""

import asyncio
import ipaddress
import time
from collections import OrderedDict
from collections.abc import Callable

from starlette.types import Message, Receive

from bioauth_protocol.errors import Refused

MAX_JSON_BYTES = 64 * 2**10
"""The limit on a body, unless its route sets another."""
MIN_BYTES_PER_SECOND = 4 * 2**10
_BURST_SECONDS = 4
_MAX_CLIENTS = 100_000


class RateLimiter:
    """A token bucket for each address. An IPv6 client has a whole /64, so that counts as one."""

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._burst, self._clock = per_second, per_second * _BURST_SECONDS, clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def charge(self, address: str) -> None:
        client, now = _client(address), self._clock()
        tokens, then = self._buckets.pop(client, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._rate)
        self._buckets[client] = (tokens - 1 if tokens >= 1 else tokens, now)
        if len(self._buckets) > _MAX_CLIENTS:
            self._buckets.popitem(last=False)
        if tokens < 1:
            raise Refused("rate_limited", f"An address may send {self._rate:g} requests a second.")


class Buffer:
    """The bytes that all requests in progress hold together."""

    def __init__(self, size: int) -> None:
        self.free = size


class BodyGate:
    """Stands between a request's body and whichever route reads it."""

    def __init__(self, receive: Receive, declared: int, buffer: Buffer, patience: float) -> None:
        self.limit = MAX_JSON_BYTES
        self.refusal: Refused | None = None
        self._receive, self._declared, self._buffer = receive, declared, buffer
        self._patience = patience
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
        self._buffer.free += self._held

    async def _next_part(self) -> Message:
        self._check_size(self._declared)
        self._began = self._began or time.monotonic()
        behind = time.monotonic() - self._began - self._held / MIN_BYTES_PER_SECOND
        try:
            async with asyncio.timeout(self._patience - max(behind, 0)):
                message = await self._receive()
        except TimeoutError:
            raise Refused("too_slow", "The body came too slowly. Send it again.") from None
        if message["type"] == "http.disconnect":
            raise Refused("malformed", "The client left before its body ended.")
        size = len(message.get("body", b""))
        self._check_size(self._held + size)
        if self._held + size > MAX_JSON_BYTES and size > self._buffer.free:
            raise Refused("busy", "Too many uploads are in progress. Try again shortly.")
        self._held += size
        self._buffer.free -= size
        self._finished = not message.get("more_body")
        return message

    def _check_size(self, size: int) -> None:
        if size > self.limit:
            raise Refused("too_large", f"This route takes at most {self.limit} bytes.")


def _client(address: str) -> str:
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address[:64]
    return str(parsed.ipv4_mapped or parsed.packed[:8].hex())
