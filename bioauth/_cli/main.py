"""The entry point. It imports next to nothing, so that it can deal with Ctrl-C from the start."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The words after `bioauth`. The default is the process's own.

    Returns:
        The exit code: 0 for yes and 1 for no. Any failure, a crash included, gives 2 or more.

    Raises:
        SystemExit: With 2 for a usage error, and 0 after `--help` or `--version`.
    """
    words = list(sys.argv[1:] if argv is None else argv)
    with _exit_at_once_on_interrupt(enabled=argv is None):
        from bioauth._cli import dispatch, output

        output.prepare_streams()
    try:
        try:
            with _exit_at_once_on_interrupt(enabled=argv is None):
                run, arguments = dispatch.prepare(words)
        except dispatch.HelpShown:
            output.write("")
            raise
        outcome = run(arguments)
        if not outcome.shown:
            output.show(outcome, as_json=arguments.json)
    except dispatch.HelpShown:
        raise
    except dispatch.UsageError as error:
        output.report("usage", error.message, as_json="--json" in words)
        raise
    except BaseException as error:  # noqa: BLE001 (Python would exit 1, which is a verdict here)
        return output.report_failure(error, as_json="--json" in words)
    return 0 if outcome.ok else 1


@contextmanager
def _exit_at_once_on_interrupt(*, enabled: bool) -> Iterator[None]:
    """For start-up: nothing needs undoing yet, and imports can swallow a KeyboardInterrupt."""
    if enabled := enabled and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        try:
            signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
        except ValueError:  # not the main thread
            enabled = False
    try:
        yield
    finally:
        if enabled:
            signal.signal(signal.SIGINT, signal.default_int_handler)
