"""A server's config.toml, read into frozen dataclasses and written from them with comments.

A setting is declared once, with `setting`. A field that is itself a dataclass is a [section].
"""

import json
import math
import textwrap
import tomllib
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from bioauth.internal.errors import BioAuthError, InputError
from bioauth.internal.files import write_atomically

CONFIG_FILE = "config.toml"
CONFIG_FORMAT = 1
DATABASE_HELP = (
    "Empty for SQLite in this folder, or postgresql+psycopg://USER@HOST/NAME. "
    "Each server needs a database of its own."
)
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "quoted text"}

T = TypeVar("T")


class ConfigError(InputError):
    code = "bad_config"


def setting(default: T, comment: str, *, within: tuple[float, float] | None = None) -> T:
    """A bool, int, float or str, with the comment that stands above it in the file."""
    return field(default=default, metadata={"comment": comment, "within": within})


@dataclass(frozen=True, kw_only=True)
class Http:
    """The [http] section of either server."""

    host: str = setting("127.0.0.1", "Any address but loopback needs TLS, or behind_proxy.")
    port: int = setting(8470, "With 0, the system picks one, and the log tells.", within=(0, 65535))
    tls_certificate: str = setting("", "A PEM certificate chain. Paths start from this folder.")
    tls_key: str = setting("", "The certificate's private key, unencrypted.")
    behind_proxy: bool = setting(False, "Set this only if a proxy in front provides TLS.")
    proxy_addresses: str = setting(
        "127.0.0.1,::1", "With behind_proxy: the addresses whose X-Forwarded-For is believed."
    )
    requests_per_second: float = setting(
        100.0, "For each client address, with bursts of four seconds' worth.", within=(0.25, 1e6)
    )
    read_seconds: float = setting(
        10.0, "How long a client may take over its headers, or stall in a body.", within=(0.1, 600)
    )
    upload_buffer_mb: int = setting(
        128, "The most memory that requests in progress may fill.", within=(1, 2**16)
    )


def load_config(kind: type[T], folder: Path) -> T:
    path = folder / CONFIG_FILE
    if not path.is_file():
        raise ConfigError(f"{path} is missing. Pass a server's folder, as 'bioauth init' made it.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if table.pop("format", CONFIG_FORMAT) != CONFIG_FORMAT:
            raise ConfigError("It is from a newer bioauth. Upgrade this one.")
        config: T = _build(kind, table, "")
    except (BioAuthError, ValueError) as error:
        raise ConfigError(f"{path}: {error}") from error
    return config


def write_config(config: object, folder: Path, title: str) -> None:
    """The file is private, since a database URL can hold a password."""
    lines = [*_comment(title), f"format = {CONFIG_FORMAT}", *_lines(config)]
    write_atomically(folder / CONFIG_FILE, "\n".join([*lines, ""]).encode(), private=True)


def check_range(name: str, value: float, within: tuple[float, float]) -> None:
    if not within[0] <= value <= within[1]:
        raise ConfigError(f"{name} must be from {within[0]:g} to {within[1]:g}, not {value}.")


def check_ranges(config: Any) -> None:
    """For a config that was made in code."""
    for each in fields(config):
        value = getattr(config, each.name)
        if is_dataclass(value):
            check_ranges(value)
        elif within := each.metadata.get("within"):
            check_range(each.name, value, within)


def url_of(http: Http, port: int | None = None) -> str:
    host = f"[{http.host}]" if ":" in http.host else http.host
    return f"{'https' if http.tls_key else 'http'}://{host}:{port or http.port}"


def _build(kind: Any, table: dict[str, Any], prefix: str) -> Any:
    known, hints = {each.name: each for each in fields(kind)}, get_type_hints(kind)
    if strays := sorted(table.keys() - known.keys()):
        raise ConfigError(
            f"There is no setting {prefix + strays[0]!r}. This server knows: {', '.join(known)}."
        )
    values = {}
    for name, declared in known.items():
        if name in table:
            within = declared.metadata.get("within")
            values[name] = _value(hints[name], table[name], prefix + name, within)
        elif declared.default is MISSING and declared.default_factory is MISSING:
            raise ConfigError(f"The setting {prefix}{name} is missing.")
    return kind(**values)


def _value(hint: Any, value: Any, name: str, within: tuple[float, float] | None) -> Any:
    if is_dataclass(hint):
        if not isinstance(value, dict):
            raise ConfigError(f"{name} must be a section: [{name}].")
        return _build(hint, value, f"{name}.")
    if hint is float and type(value) is int and abs(value) < 2**63:
        value = float(value)
    if type(value) is not hint or (hint is float and not math.isfinite(value)):
        raise ConfigError(f"{name} must be {_TYPE_NAMES[hint]}.")
    if within:
        check_range(name, value, within)
    return value


def _lines(config: Any, prefix: str = "") -> list[str]:
    settings, sections = [], []
    for each in fields(config):
        value = getattr(config, each.name)
        if is_dataclass(value):
            sections += ["", f"[{prefix}{each.name}]", *_lines(value, f"{prefix}{each.name}.")[1:]]
        else:
            assignment = f"{each.name} = {json.dumps(value, ensure_ascii=False)}"
            settings += ["", *_comment(each.metadata.get("comment", "")), assignment]
    return settings + sections


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(text, 88)]
