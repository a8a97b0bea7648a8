"""Each client address's share of a server, so that no one address can shut the others out."""

import ipaddress
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from functools import lru_cache

from bioauth_protocol.errors import Refused

_BURST_SECONDS = 4
_MAX_BUCKETS = 100_000
_SHARES_OF_A_SITE = 4


@lru_cache(maxsize=4096)
def networks_of(address: str) -> dict[str, int]:
    """The networks that an address is counted under, narrowest first, with each one's shares.

    An IPv6 host can pick any address in its /64, so that counts as one. A site is usually given a
    /48, which holds 65,536 of those, so together they get only a few shares.
    """
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return {address[:64]: 1}
    if parsed.ipv4_mapped:
        return {str(parsed.ipv4_mapped): 1}
    return {f"{parsed.packed[:8].hex()}/64": 1, f"{parsed.packed[:6].hex()}/48": _SHARES_OF_A_SITE}


class RateLimiter:
    """A token bucket for each address. Not thread-safe."""

    def __init__(
        self,
        per_second: float,
        clock: Callable[[], float] = time.monotonic,
        *,
        what: str = "requests",
    ) -> None:
        self._rate, self._clock, self._what = per_second, clock, what
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def charge(self, address: str) -> None:
        """Take a token, or raise Refused."""
        if not self._spend(address, 1):
            raise Refused(
                "rate_limited", f"An address may send {self._rate:g} {self._what} a second."
            )

    def refund(self, address: str) -> None:
        self._spend(address, -1)

    def _spend(self, address: str, cost: int) -> bool:
        now, levels = self._clock(), {}
        for network, shares in networks_of(address).items():
            rate = shares * self._rate
            tokens, then = self._buckets.pop(network, (rate * _BURST_SECONDS, now))
            levels[network] = min(rate * _BURST_SECONDS, tokens + (now - then) * rate)
        # A refused request costs nothing, so one host can't drain the rest of its site's bucket.
        allowed = min(levels.values()) >= cost
        for network, tokens in levels.items():
            self._buckets[network] = (tokens - cost if allowed else tokens, now)
        while len(self._buckets) > _MAX_BUCKETS:
            self._buckets.popitem(last=False)
        return allowed


class Pool:
    """Something that clients hold for a while, such as memory or connections. Not thread-safe."""

    def __init__(self, size: int, share: float) -> None:
        self.free = size
        self._share = max(size * share, 1)
        self._held: Counter[str] = Counter()

    def held_by(self, network: str) -> int:
        return self._held[network]

    def crowded_network(self, address: str, amount: int, *, own: int = 0) -> str | None:
        """The address's network that `amount` more would take past its share, if any.

        `own` is what the asker already holds. A network's only user may exceed the share, or an
        upload larger than that could never arrive.
        """
        for network, shares in networks_of(address).items():
            held = self._held[network]
            if held > own and held + amount > shares * self._share:
                return network
        return None

    def take(self, address: str, amount: int) -> None:
        self.free -= amount
        for network in networks_of(address):
            self._held[network] += amount
            if not self._held[network]:
                del self._held[network]

    def give_back(self, address: str, amount: int) -> None:
        self.take(address, -amount)
