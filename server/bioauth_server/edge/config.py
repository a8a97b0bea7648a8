"""The edge server's config.toml."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from bioauth_protocol.http.address import checked_url
from bioauth_server.web import config
from bioauth_server.web.config import DATABASE_HELP, ConfigError, Http, setting

_DAY = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class LoginConfig:
    challenge_seconds: int = setting(120, "How long a challenge can be used.", within=(1, 600))
    stale_seconds: int = setting(
        3 * _DAY,
        "Logins stop once the central server has been out of reach for this long, since a key "
        "may have been revoked meanwhile.",
        within=(60, 365 * _DAY),
    )
    warn_seconds: int = setting(
        300,
        "After this long out of reach, each answer to a login and the log say when they stop.",
        within=(60, 365 * _DAY),
    )
    identity_check: bool = setting(
        False,
        "Also require a noised embedding that resembles the device's first. This server then "
        "holds a template of each wearer, and each login spends privacy budget. "
        "See docs/reference/login.md.",
    )
    identity_threshold: float = setting(
        0.5,
        "The least cosine that passes that check. 'bioauth experiment identity-check' finds it.",
        within=(-1, 1),
    )


@dataclass(frozen=True, kw_only=True)
class EdgeConfig:
    federation: str = setting("", "The federation's id, which pins the central server's key.")
    central_url: str = setting("http://127.0.0.1:8470", "Where the central server is.")
    central_ca_file: str = setting(
        "", "Certificates in PEM to trust for it, if not the usual. Paths start from this folder."
    )
    flower_mailbox: str = setting(
        "",
        "To reach it through Flower instead: the folder shared with this site's SuperNode. "
        "See docs/reference/flower.md.",
    )
    database_url: str = setting("", DATABASE_HELP)
    poll_seconds: float = setting(
        2.0, "How often to ask the central server for news.", within=(0.02, 30)
    )
    release_at: int = setting(
        0,
        "End a round here at this many updates, and at least the plan's minimum cohort size. "
        "With 0, wait for the deadline or until the central server asks.",
        within=(0, 2**20),
    )
    http: Http = field(default_factory=Http)
    login: LoginConfig = field(default_factory=LoginConfig)

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{64}", self.federation):
            raise ConfigError("federation must be 64 hex digits, as 'bioauth init' wrote it.")
        checked_url(self.central_url)


def write_config(folder: Path, *, federation: bytes, central_url: str, port: int) -> None:
    settings = EdgeConfig(
        federation=federation.hex(), central_url=central_url, http=Http(port=port)
    )
    config.write_config(settings, folder, "An edge server. Run it with: bioauth serve edge FOLDER")
