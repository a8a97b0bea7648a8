"""Calling an app back when a monitor's state changes, in order and outside the monitor's lock."""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

State = TypeVar("State")

POLL_SECONDS = 1.0

_log = logging.getLogger("bioauth")


class Notifier(Generic[State]):
    def __init__(self, callback: Callable[[State], object]) -> None:
        self._callback = callback
        self._pending: deque[State] = deque()
        self._delivering = threading.Lock()

    def queue(self, state: State) -> None:
        self._pending.append(state)

    def deliver(self) -> None:
        """If a call is under way, in this thread or another, it delivers the rest too."""
        while self._pending and self._delivering.acquire(blocking=False):
            try:
                while self._pending:
                    self._callback(self._pending.popleft())
            except Exception:  # noqa: BLE001 (an app's fault must not end the session)
                _log.exception("The monitor's on_change callback failed.")
            finally:
                self._delivering.release()


def poll_in_background(still_needed: Callable[[], bool]) -> None:
    """Call a bound method each second, until it returns False or its object is gone."""
    method = weakref.WeakMethod(still_needed)

    def poll_once() -> bool:
        bound = method()
        return bound is not None and bound()

    def run() -> None:
        time.sleep(POLL_SECONDS)
        while poll_once():
            time.sleep(POLL_SECONDS)

    threading.Thread(target=run, name="bioauth monitor", daemon=True).start()
