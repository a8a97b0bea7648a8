"""What a subcommand is: a function that declares its flags and returns the function to run."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Outcome:
    """A command's result: `text` for people, `data` for `--json`, and exit 1 unless `ok`."""

    text: str
    data: Mapping[str, object]
    ok: bool = True


Runner = Callable[[Namespace], Outcome]
Command = Callable[[ArgumentParser], Runner]
