"""A listening socket that shares out connections as it accepts them.

That is before any TLS handshake, so a client that connects and says nothing is counted too.
"""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bioauth_server.web.shares import Pool, networks_of

MAX_CONNECTIONS = 900  # below the usual limit of 1,024 open files
_MAX_CLOSING = 32


class ClientSocket(socket.socket):
    address: str
    is_idle: Callable[[], bool]
    """Whether it has no request or response under way."""
    on_close: Callable[[int], None]

    def close(self) -> None:
        if self.fileno() >= 0:
            self.on_close(self.fileno())
        super().close()


class Listener(socket.socket):
    """Past a limit, a new connection replaces the oldest idle one, or else is closed.

    Args:
        bound: A listening socket, which this one takes over.
        share: The part of all connections that one address may hold.
        is_proxy: Whether an address speaks for many clients, and so may hold any number.
        on_drop: Called for each connection that is closed to keep a limit.
    """

    def __init__(
        self,
        bound: socket.socket,
        share: float,
        is_proxy: Callable[[str], bool],
        on_drop: Callable[[], object],
    ) -> None:
        super().__init__(fileno=bound.detach())
        self.clients: dict[int, ClientSocket] = {}
        """By file descriptor, oldest first."""
        self._pool, self._is_proxy, self._on_drop = Pool(MAX_CONNECTIONS, share), is_proxy, on_drop
        self._closing: set[int] = set()

    def accept(self) -> tuple[socket.socket, Any]:
        # asyncio accepts a whole backlog in one go, and closes replaced sockets only afterwards.
        # BlockingIOError makes it attend to the others, and come back.
        if len(self._closing) >= _MAX_CLOSING:
            raise BlockingIOError
        accepted, peer = super().accept()
        if not self._make_room(peer[0]):
            accepted.close()
            self._on_drop()
            raise BlockingIOError
        client = ClientSocket(fileno=accepted.detach())
        client.address, client.is_idle, client.on_close = peer[0], lambda: True, self._forget
        self.clients[client.fileno()] = client
        self._pool.take(client.address, 1)
        return client, peer

    def _make_room(self, address: str) -> bool:
        crowded = None if self._is_proxy(address) else self._pool.crowded_network(address, 1)
        if not crowded and self._pool.free > 0:
            return True
        idle = (
            each
            for each in self.clients.values()
            if (not crowded or crowded in networks_of(each.address)) and each.is_idle()
        )
        replaced = next(idle, None) if crowded else max(idle, key=self._holding, default=None)
        if replaced is None:
            return False
        self._forget(replaced.fileno())
        self._closing.add(replaced.fileno())
        with suppress(OSError):  # the client may have left already
            replaced.shutdown(socket.SHUT_RDWR)  # its transport sees the end, and closes it
        self._on_drop()
        return True

    def _holding(self, client: ClientSocket) -> int:
        return max(map(self._pool.held_by, networks_of(client.address)))

    def _forget(self, descriptor: int) -> None:
        self._closing.discard(descriptor)
        if client := self.clients.pop(descriptor, None):
            self._pool.give_back(client.address, 1)
