"""What selectors share: a site must keep enough devices seated to release a sum."""

import math
from collections.abc import Callable, Sequence

from bioauth_models.strategies.base import ClosingRound, Notes, Seats


def places_after(closed: ClosingRound) -> dict[str, str]:
    """Each device's site. One that released nothing is forgotten, and so seated whole next."""
    released = {site.id for site in closed.sites}
    places = {name: at for name, at in closed.notes.get("places", {}).items() if at in released}
    return places | {name: site.id for site in closed.sites for name in site.devices}


def seats_by_site(
    notes: Notes,
    devices: Sequence[str],
    least: int,
    share: float,
    choose: Callable[[list[str], int], list[str]],
) -> Seats | None:
    """`choose` picks so many of one site's devices. A device of no known site is always seated."""
    places: dict[str, str] = notes.get("places", {})
    sites: dict[str | None, list[str]] = {}
    for name in devices:
        sites.setdefault(places.get(name), []).append(name)
    chosen = sites.pop(None, [])
    for members in sites.values():
        chosen += choose(members, min(max(least, math.ceil(share * len(members))), len(members)))
    return dict.fromkeys(chosen, 1.0) if len(chosen) < len(devices) else None
