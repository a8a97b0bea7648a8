"""Progress on stderr, so that stdout holds results alone."""

import sys
from collections.abc import Collection, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
    sys.stderr.flush()


def track(items: Collection[Item], label: str) -> Iterator[Item]:
    """Yield `items`, with a progress bar once the work has proved slow. A log gets few updates."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    yield from tqdm(items, desc=label, delay=interval, mininterval=interval)
