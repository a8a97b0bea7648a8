"""How an operator's command finds the central server, and proves who is asking."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError
from dataclasses import replace
from pathlib import Path

from bioauth.internal.errors import InputError
from bioauth_protocol.http.client import Client
from bioauth_server.central.config import TOKEN_FILE, Config, central_folder
from bioauth_server.web.config import load_config, url_of

TOKEN_VARIABLE = "BIOAUTH_TOKEN"  # noqa: S105 - a name, not a token
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # noqa: S104 - never bound here
_SECONDS = 120


def add_central(parser: ArgumentParser) -> None:
    parser.add_argument(
        "central",
        metavar="CENTRAL",
        help=f"the central server's folder, or its URL with the token in {TOKEN_VARIABLE}",
    )


def connect(central: str, *, as_operator: bool = True) -> Client:
    if "://" in central:
        url, token = central, os.environ.get(TOKEN_VARIABLE, "")
    else:
        folder = central_folder(Path(central))
        url = central_url(load_config(Config, folder))
        token = (folder / TOKEN_FILE).read_text(errors="replace") if as_operator else ""
    if as_operator and not re.fullmatch("[!-~]+", token.strip()):
        raise InputError(
            f"This needs the operator's token. With a URL, put {TOKEN_FILE}'s in {TOKEN_VARIABLE}.",
            code="unauthenticated",
        )
    return Client(url, token=token.strip() if as_operator else None, attempts=3, timeout=_SECONDS)


def central_url(config: Config) -> str:
    host = _EVERY_ADDRESS.get(config.http.host, config.http.host)
    return config.url or url_of(replace(config.http, host=host))


def hex_id(text: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise ArgumentTypeError("an id is 64 hexadecimal digits")
    return text.lower()
