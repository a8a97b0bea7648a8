"""Logs as one JSON object a line, on stderr. No body, token or client address goes into them."""

import json
import logging
import traceback
from datetime import UTC, datetime

_LOGGER = logging.getLogger("bioauth")


def log_event(event: str, /, *, level: int = logging.INFO, **details: object) -> None:
    _LOGGER.log(level, event, extra={"details": details})


def log_crash(event: str, error: BaseException) -> None:
    _LOGGER.error(event, exc_info=error)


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
