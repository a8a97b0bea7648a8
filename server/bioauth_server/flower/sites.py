"""Keeping one Flower message on its way to each site, so that a slow site delays no other."""

import logging
import time
from dataclasses import dataclass

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from bioauth_protocol.errors import Refused
from bioauth_protocol.http.client import Client
from bioauth_server.flower.answers import answer_all
from bioauth_server.flower.encoding import pack, unpack
from bioauth_server.web.logs import log_event

_TRIP_SECONDS = 180.0
_RETRY_SECONDS = 10.0
_MAX_REASON = 200


@dataclass(frozen=True)
class _RoundTrip:
    message: str | None
    """None while waiting to retry a site that failed."""
    ends: float


class Sites:
    """Nothing here needs to last: a request stays in its site's mailbox until it is answered."""

    def __init__(self, grid: Grid, central: Client) -> None:
        self._grid, self._central = grid, central
        self._trips: dict[int, _RoundTrip] = {}

    def step(self) -> None:
        online = set(self._grid.get_node_ids())
        for node in self._trips.keys() - online:
            log_event("site_left", node=node)
            del self._trips[node]
        for node in online:
            if node not in self._trips:
                log_event("site_connected", node=node)
            if node not in self._trips or time.monotonic() > self._trips[node].ends:
                self._send(node, [])
        nodes = {trip.message: node for node, trip in self._trips.items() if trip.message}
        for reply in self._grid.pull_messages(list(nodes)) if nodes else ():
            if (sender := nodes.get(reply.metadata.reply_to_message_id)) is not None:
                self._take(sender, reply)

    def _take(self, node: int, reply: Message) -> None:
        try:
            if reply.has_error():
                raise Refused("site_error", (reply.error.reason or "")[:_MAX_REASON])
            self._send(node, answer_all(self._central, unpack(reply.content)))
        except Refused as fault:
            details = {"node": node, "error": fault.code, "message": str(fault)}
            log_event("site_failed", level=logging.ERROR, **details)
            self._trips[node] = _RoundTrip(None, time.monotonic() + _RETRY_SECONDS)

    def _send(self, node: int, answers: list[bytes]) -> None:
        message = Message(pack(answers), node, MessageType.QUERY, ttl=_TRIP_SECONDS)
        sent = next(iter(self._grid.push_messages([message])), None)
        self._trips[node] = _RoundTrip(
            sent, time.monotonic() + (_TRIP_SECONDS if sent else _RETRY_SECONDS)
        )
