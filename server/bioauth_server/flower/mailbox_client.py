"""The edge server's client for the central server, over a mailbox. It doesn't import Flower."""

import io
import secrets
import time
from pathlib import Path
from typing import NamedTuple

import httpx

from bioauth_protocol.errors import Refused
from bioauth_protocol.http.client import Client, Unreachable
from bioauth_protocol.wire import MAX_MESSAGE_BYTES, digest
from bioauth_server.flower.mailbox import ID_BYTES, Mailbox, RelayedRequest
from bioauth_server.web.log_routes import PAGE_BYTES, PAGE_LINES

_FRESH_SECONDS = 5.0


class _Tail(NamedTuple):
    """The end of the log, as the latest answer showed it."""

    start: int
    lines: list[bytes]
    expires: float


class MailboxClient(Client):
    def __init__(self, folder: Path, *, timeout: float = 60.0) -> None:
        super().__init__("http://localhost", attempts=1, timeout=timeout)
        self.url = "The central server"  # as error messages name it
        self._mailbox = Mailbox(folder)
        self._mailbox.open()
        self._log_start, self._tail = 0, _Tail(0, [], 0.0)
        self._attachments: dict[bytes, bytes] = {}

    def log_page(self, start: int) -> list[bytes]:
        self._log_start, tail = start, self._tail
        if time.monotonic() < tail.expires and 0 <= start - tail.start < len(tail.lines):
            return tail.lines[start - tail.start :]
        return super().log_page(start)

    def attachment(self, name: bytes) -> bytes:
        return self._attachments.pop(name, None) or super().attachment(name)

    def _once(
        self, method: str, path: str, content: bytes | None, headers: dict[str, str], limit: int
    ) -> bytes:
        request = RelayedRequest(
            id=secrets.token_bytes(ID_BYTES), method=method, target=path, log_start=self._log_start
        )
        try:
            answer, attached = self._mailbox.ask(request, content or b"", self._timeout)
        except TimeoutError:
            raise Unreachable(
                "No answer came through Flower. Check that this site's SuperNode is running with "
                "the same mailbox, and that 'flwr list' shows the run as running."
            ) from None
        stream = io.BytesIO(attached)
        body, *prefetched = [stream.read(size) for size in answer.parts] or [b""]
        self._cache(request.log_start, b"".join(prefetched[:1]), prefetched[1:])
        if answer.status != httpx.codes.OK:
            raise self._refusal(httpx.Response(answer.status), body)
        if len(body) > limit:
            raise Refused("too_large", f"{self.url} answered with over {limit:,} bytes.")
        return body

    def _cache(self, start: int, page: bytes, attachments: list[bytes]) -> None:
        if attachments:
            self._attachments = {digest(data): data for data in attachments}
        lines = page.splitlines()
        reaches_the_end = len(lines) < PAGE_LINES and len(page) < PAGE_BYTES - MAX_MESSAGE_BYTES
        expires = time.monotonic() + _FRESH_SECONDS
        self._tail = _Tail(start, lines if reaches_the_end else [], expires)
