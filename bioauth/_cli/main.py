"""The entry point. Exits 0 for yes, 1 for no, 2 for bad input."""

import json
import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module

from bioauth._cli.command import Command
from bioauth._cli.table import COMMANDS
from bioauth._errors import BioAuthError, MissingExtra

_BAD_INPUT = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name = words[0] if words and words[0] in COMMANDS else _choose(words)
    try:
        return _run(name, words[1:])
    except BioAuthError as error:
        return _refuse(error.code, str(error), as_json="--json" in words)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Keep the flush at exit quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return _refuse("os_error", message, as_json="--json" in words)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _choose(words: list[str]) -> str:
    """Handle what isn't a command: help, the version, or a mistake."""
    from importlib.metadata import version

    listing = "\n".join(f"  {name:<12}{entry.summary}" for name, entry in COMMANDS.items())
    parser = ArgumentParser(
        prog="bioauth",
        description="Recognise a wearer by their pulse, and train across a fleet in private.",
        epilog=f"commands:\n{listing}\n\nRun 'bioauth COMMAND --help' for a command's options.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bioauth {version('bioauth')}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND")
    return str(parser.parse_args(words[:1]).command)


def _run(name: str, words: list[str]) -> int:
    parser = ArgumentParser(
        prog=f"bioauth {name}", description=COMMANDS[name].summary, allow_abbrev=False
    )
    run = _load(name)(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse_args(words)
    outcome = run(arguments)
    print(json.dumps(outcome.data, indent=2, allow_nan=False) if arguments.json else outcome.text)
    sys.stdout.flush()
    return 0 if outcome.ok else 1


def _load(name: str) -> Command:
    entry = COMMANDS[name]
    module, function = entry.target.split(":")
    try:
        command: Command = getattr(import_module(module), function)
    except ModuleNotFoundError as error:
        if entry.extra is None:
            raise
        raise MissingExtra(f"'bioauth {name}'", entry.extra) from error
    return command


def _refuse(code: str, message: str, *, as_json: bool) -> int:
    print(f"error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": code, "message": message}, indent=2))
    return _BAD_INPUT
