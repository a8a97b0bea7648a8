"""Running Python as if only the base install and one extra were there."""

import sys
import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
_providers = cache(metadata.packages_distributions)


def _requirements(name, extra):
    if name == "bioauth":
        lines = PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"]
    else:
        lines = metadata.requires(name) or []
    parsed = map(Requirement, lines)
    return [each for each in parsed if not each.marker or each.marker.evaluate({"extra": extra})]


def absent_modules(extra=""):
    """The modules here that `pip install ".[extra]"` wouldn't have installed."""
    installed, waiting = set(), {("bioauth", ""), ("bioauth", extra)}
    while waiting:
        installed.add(current := waiting.pop())
        for each in _requirements(*current):
            waiting |= {(canonicalize_name(each.name), part) for part in ("", *each.extras)}
        waiting -= installed
    names = {name for name, _ in installed}
    return sorted(
        module
        for module, providers in _providers().items()
        if names.isdisjoint(map(canonicalize_name, providers))
        and module not in sys.stdlib_module_names
    )


def python_with(extra, code):
    """A command that runs `code`. Arguments can follow it."""
    guard = f"import sys; sys.modules.update(dict.fromkeys({absent_modules(extra)}))\n"
    return [sys.executable, "-c", guard + code]


def bioauth_with(extra):
    return python_with(extra, "from bioauth._cli.main import main; sys.exit(main(sys.argv[1:]))")
