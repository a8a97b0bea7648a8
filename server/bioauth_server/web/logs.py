"""Logs as one JSON object a line, on stderr. No body, token or client address goes into them."""

import json
import logging
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime

LINES_A_MINUTE = 10
_LOGGER = logging.getLogger("bioauth")

acting_operator = ContextVar("acting_operator", default="")
"""The name behind the request that is being served, if it bore an operator's token."""


def log_event(event: str, /, *, level: int = logging.INFO, **details: object) -> None:
    if operator := acting_operator.get():
        details["operator"] = operator
    _LOGGER.log(level, event, extra={"details": details})


def log_crash(event: str, error: BaseException, **details: object) -> None:
    _LOGGER.error(event, exc_info=error, extra={"details": details})


class Sampler:
    """Bounds the lines that clients can cause. Metrics still count every occurrence."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began = clock, clock()
        self._seen: Counter[str] = Counter()

    def admits(self, cause: str) -> bool:
        """Whether to log this occurrence: only the first few of each cause in a minute."""
        self.flush()
        self._seen[cause] += 1
        return self._seen[cause] <= LINES_A_MINUTE

    def flush(self) -> None:
        """Once a minute has passed, log how many lines it left out."""
        if self._clock() - self._began < 60:
            return
        left_out = {key: n - LINES_A_MINUTE for key, n in self._seen.items() if n > LINES_A_MINUTE}
        if left_out:
            log_event("lines_left_out", counts=left_out)
        self._began, self._seen = self._clock(), Counter()


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _LOGGER.setLevel(logging.INFO)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "details", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An unforeseen exception's message could quote a request, so only its place is told.
            frames = traceback.extract_tb(error.__traceback__)
            entry["exception"] = type(error).__name__
            entry["stack"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        return json.dumps(entry, default=str)
