"""Limits on what clients can make an edge server ask of the central server.

Only the central server can tell a forged invite, and the log publishes signed erasure requests for
anyone to replay. Passed on freely, either would use up this server's own rate limit there.
"""

import threading
from collections import OrderedDict

from bioauth_protocol.errors import Refused
from bioauth_protocol.wire import digest
from bioauth_server.web.shares import RateLimiter

_A_SECOND, _A_SECOND_AN_ADDRESS = 20, 3
_FINAL = ("bad_invite", "spent_invite", "known_key")
_MAX_REMEMBERED = 10_000


class ForwardingLimits:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._all = RateLimiter(_A_SECOND)
        self._each = RateLimiter(_A_SECOND_AN_ADDRESS, what="refused joins or erasure requests")
        self._refused: OrderedDict[bytes, tuple[str, str]] = OrderedDict()
        self._lock = threading.Lock()

    def admit(self, address: str, message: bytes) -> None:
        """Charge for one message. A replay of a refused one gets its refusal, and costs nothing."""
        name = digest(message)
        with self._lock:
            if earlier := self._refused.get(name):
                raise Refused(*earlier)
            self._each.charge(address)
            try:
                self._all.charge("")
            except Refused:
                self._each.refund(address)
                raise Refused("busy", "Too many devices are joining or leaving. Retry.") from None

    def refund(self, address: str) -> None:
        """For a join that admitted a new key, so that a clinic can join all its devices at once."""
        with self._lock:
            self._each.refund(address)

    def remember(self, message: bytes, refusal: Refused) -> None:
        if refusal.code in _FINAL:
            with self._lock:
                self._refused[digest(message)] = refusal.code, str(refusal)
                if len(self._refused) > _MAX_REMEMBERED:
                    self._refused.popitem(last=False)
