"""The entry point. Exits 0 for yes, 1 for no, 2 for bad input."""

import json
import os
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence

from bioauth import __version__
from bioauth._cli.command import Audience, Command, CommandEntry, registered_commands
from bioauth._cli.commands import COMMANDS
from bioauth.internal.errors import BioAuthError

_BAD_INPUT = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    name, entry = _choose(words)
    try:
        return _run(name, entry, words[1:])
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


def _choose(words: list[str]) -> tuple[str, CommandEntry]:
    """Find the command, or handle what isn't one: help, the version, or a mistake."""
    if words and words[0] in COMMANDS:
        return words[0], COMMANDS[words[0]]
    commands = {n: e for n, e in (COMMANDS | registered_commands()).items() if e.audience}
    listing = "\n\n".join(
        f"{audience}:\n"
        + "\n".join(f"  {n:<12}{e.summary}" for n, e in commands.items() if e.audience == audience)
        for audience in Audience
    )
    parser = ArgumentParser(
        prog="bioauth",
        description="Recognise a wearer by their pulse, and train across a fleet in private.",
        epilog=f"{listing}\n\nRun 'bioauth COMMAND --help' for a command's options.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bioauth {__version__}")
    parser.add_argument("command", choices=commands, metavar="COMMAND")
    name = parser.parse_args(words[:1]).command
    return name, commands[name]


def _run(name: str, entry: CommandEntry, words: list[str]) -> int:
    parser = ArgumentParser(prog=f"bioauth {name}", description=entry.summary, allow_abbrev=False)
    command: Command = entry.load(name)
    run = command(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse_args(words)
    outcome = run(arguments)
    print(json.dumps(outcome.data, indent=2, allow_nan=False) if arguments.json else outcome.text)
    sys.stdout.flush()
    return 0 if outcome.ok else 1


def _refuse(code: str, message: str, *, as_json: bool) -> int:
    print(f"error: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": code, "message": message}, indent=2))
    return _BAD_INPUT
