"""Logging wearers in by signature.

A challenge is a time and a nonce under a MAC, so issuing one stores nothing. Only a registered
key's signature writes a row, and each key may have only so many.
"""

import hmac
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import sqlalchemy as sql

from bioauth import verify_signature
from bioauth.internal.errors import InvalidSignature
from bioauth_protocol.errors import Refused
from bioauth_protocol.http.identity import similarity
from bioauth_protocol.http.login import login_message
from bioauth_protocol.records import Join
from bioauth_protocol.registry import RegisteredDevice, revoked_key
from bioauth_server.edge.config import LoginConfig
from bioauth_server.storage.database import Database
from bioauth_server.storage.log import Log
from bioauth_server.storage.tables import table

MAX_RECENT_LOGINS = 60
CLOCK_MARGIN_SECONDS = 600
"""A spent challenge is kept this long past its expiry, for a clock that is set back."""
_NOTING_SECONDS = 20
_STATE = table("login_state", "challenge_key", "log_checked")
_SPENT = table("spent_challenges", "nonce", "device", "expires")
_TEMPLATES = table("identity_templates", "device", "embedding")
_MEMBERS = table("members", "id", "revoked")
_TEMPLATE_TYPE = np.dtype("<i2")

Identity = Literal["unchecked", "enrolled", "matched"]


@dataclass(frozen=True)
class Challenge:
    challenge: str
    expires: int
    identity_check: bool
    """Whether the proof must hold a noised embedding."""


@dataclass(frozen=True)
class Login:
    device: str
    public_key: str
    identity: Identity


class Logins:
    def __init__(
        self, database: Database, config: LoginConfig, clock: Callable[[], float] = time.time
    ) -> None:
        self._database, self._config, self._clock = database, config, clock
        self._noted = 0.0
        with database.reading() as connection:
            self._key: bytes = connection.execute(sql.select(_STATE.c.challenge_key)).scalar_one()

    def challenge(self, audience: str) -> Challenge:
        expires = int(self._clock()) + self._config.challenge_seconds
        body = expires.to_bytes(8) + secrets.token_bytes(16)
        text = (body + self._tag(body, audience)).hex()
        return Challenge(text, expires, self._config.identity_check)

    def verify(
        self,
        audience: str,
        challenge: str,
        device: bytes,
        signature: bytes,
        embedding: Sequence[int] | None = None,
    ) -> Login:
        message = login_message(audience, challenge, embedding)
        expires, nonce = self._open(bytes.fromhex(challenge), audience)
        with self._database.reading() as connection:
            key = self._device(connection, device).key
        try:
            verify_signature(key, message, signature)
        except InvalidSignature:
            raise Refused("bad_signature", "The device didn't sign this login.") from None
        if self._config.identity_check and not any(embedding or ()):
            raise Refused("identity_needed", "This server checks identity: send an embedding.")

        with self._database.writing() as connection:
            self._device(connection, device)
            self._spend(connection, nonce, device, expires)
            identity = self._check_identity(connection, device, embedding)
        if identity is None:  # raised after the commit, so that a wrong guess costs a challenge
            raise Refused("identity_mismatch", "The embedding doesn't resemble the enrolled one.")
        return Login(device.hex(), key.hex(), identity)

    def note_log_checked(self, *, grew: bool) -> None:
        """Record that the registry is up to date, and drop the templates that have no more use."""
        now = self._clock()
        if not grew and abs(now - self._noted) < _NOTING_SECONDS:
            return
        revoked = sql.select(_MEMBERS.c.id).where(_MEMBERS.c.revoked.is_not(None))
        unused = _TEMPLATES.c.device.in_(revoked) if self._config.identity_check else sql.true()
        with self._database.writing() as connection:
            connection.execute(_STATE.update().values(log_checked=int(now)))
            connection.execute(_TEMPLATES.delete().where(unused))
            self._sweep(connection)
        self._noted = now

    def _tag(self, body: bytes, audience: str) -> bytes:
        return hmac.digest(self._key, body + audience.encode(), "sha256")[:16]

    def _open(self, challenge: bytes, audience: str) -> tuple[int, bytes]:
        body, tag = challenge[:-16], challenge[-16:]
        if not hmac.compare_digest(tag, self._tag(body, audience)):
            raise Refused("bad_challenge", "The challenge is another server's or another app's.")
        expires = int.from_bytes(body[:8])
        if not 0 <= expires - self._clock() <= self._config.challenge_seconds + 60:
            raise Refused("expired_challenge", "The challenge has expired. Ask for another.")
        return expires, body[8:]

    def _device(self, connection: sql.Connection, device: bytes) -> RegisteredDevice:
        checked = connection.execute(sql.select(_STATE.c.log_checked)).scalar_one()
        if self._clock() - checked > self._config.stale_seconds:
            raise Refused("unavailable", "This server has lost touch with the central server.")
        member = Log(connection).member(device)
        if member is None or member.role != Join.TYPE:
            raise Refused("unknown_key", "No device has that id. Join with an invite first.")
        if member.revoked is not None:
            raise revoked_key()
        return member

    def _spend(self, connection: sql.Connection, nonce: bytes, device: bytes, expires: int) -> None:
        self._sweep(connection)
        if connection.execute(_SPENT.select().where(_SPENT.c.nonce == nonce)).first():
            raise Refused("spent_challenge", "The challenge has been used. Ask for another.")
        recent = sql.select(sql.func.count()).where(_SPENT.c.device == device)
        if connection.execute(recent).scalar_one() >= MAX_RECENT_LOGINS:
            raise Refused("rate_limited", "This device has logged in too often. Wait 10 minutes.")
        connection.execute(_SPENT.insert().values(nonce=nonce, device=device, expires=expires))

    def _sweep(self, connection: sql.Connection) -> None:
        oldest = int(self._clock()) - CLOCK_MARGIN_SECONDS
        connection.execute(_SPENT.delete().where(_SPENT.c.expires < oldest))

    def _check_identity(
        self, connection: sql.Connection, device: bytes, embedding: Sequence[int] | None
    ) -> Identity | None:
        """A key's first embedding is its template for good: else its thief could enrol again."""
        if not self._config.identity_check:
            return "unchecked"
        probe = np.array(embedding, dtype=_TEMPLATE_TYPE)
        query = sql.select(_TEMPLATES.c.embedding).where(_TEMPLATES.c.device == device)
        stored = connection.scalar(query)
        if stored is None:
            connection.execute(_TEMPLATES.insert().values(device=device, embedding=probe.tobytes()))
            return "enrolled"
        template = np.frombuffer(stored, _TEMPLATE_TYPE)
        if template.shape != probe.shape:
            return None
        return "matched" if similarity(template, probe) >= self._config.identity_threshold else None
