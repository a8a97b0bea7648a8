"""Progress on stderr, so that stdout holds results alone."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track(items: Collection[Item], label: str) -> Iterator[Item]:
    """Yield `items`, showing how far along the work is: in place on a terminal, else in lines."""
    on_terminal = sys.stderr.isatty()
    interval = 0.2 if on_terminal else 10.0
    started = shown = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        finished = done == len(items)
        if now - shown >= interval or (finished and shown > started):
            shown = now
            left = (now - started) * (len(items) - done) / done
            line = f"{label}: {done}/{len(items)}, {now - started:.0f} s, {left:.0f} s left"
            end = "\r" if on_terminal and not finished else "\n"
            print(line.ljust(72) if on_terminal else line, end=end, file=sys.stderr, flush=True)
