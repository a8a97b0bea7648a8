"""Frozen dataclasses to canonical JSON and back.

A message has exactly one encoding, and decoding refuses every other, so hashes and signatures
cover every byte. A field at its default is left out: a later release can add one with a default,
and old messages still verify.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, ClassVar, TypeVar, Union, get_args, get_origin, get_type_hints

from bioauth_protocol.errors import Refused

VERSION = 1
MAX_MESSAGE_BYTES = 2**20
_MAX_INTEGER = 2**53
_MAX_TEXT = 200

Digest = Annotated[bytes, 32]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Message:
    """Anything that is sent or stored on its own. Its encoding names its type and version."""

    TYPE: ClassVar[str]
    MAX_BYTES: ClassVar[int] = MAX_MESSAGE_BYTES


M = TypeVar("M", bound=Message)


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def is_text(value: object) -> bool:
    """Whether a message can carry it as a string."""
    return isinstance(value, str) and len(value) <= _MAX_TEXT and value.isprintable()


def canonical_json(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def encode(message: Message) -> bytes:
    fields = _to_json(type(message), message)
    return canonical_json({"type": message.TYPE, "version": VERSION, **fields})


def decode(kind: type[M], data: bytes, *, limit: int | None = None) -> M:
    return decode_one_of({kind.TYPE: kind}, data, limit=limit or kind.MAX_BYTES)


def decode_one_of(
    kinds: Mapping[str, type[M]], data: bytes, *, limit: int = MAX_MESSAGE_BYTES
) -> M:
    if len(data) > limit:
        raise Refused("too_large", f"A message may hold at most {limit} bytes.")
    try:
        fields = json.loads(data)
        name, version = fields.pop("type"), fields.pop("version")
        if version != VERSION or name not in kinds:
            raise Refused(
                "unsupported",
                f"Expected version {VERSION} of: {', '.join(kinds)}. "
                "If the sender runs a newer bioauth, upgrade this one.",
            )
        message: M = _from_json(kinds[name], fields)
        if encode(message) != data:
            raise ValueError("not canonical")
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise Refused(
            "malformed", "The message is damaged or was re-encoded. Pass its bytes unchanged."
        ) from error
    return message


def attach(message: Message, payload: bytes) -> bytes:
    """A message with a binary payload behind it."""
    return encode(message) + b"\n" + payload


def detach(kind: type[M], data: bytes) -> tuple[M, bytes]:
    header, _, payload = data.partition(b"\n")
    return decode(kind, header), payload


@cache
def _fields(kind: Any) -> list[tuple[str, Any, object]]:
    hints = get_type_hints(kind, include_extras=True)
    return [(field.name, hints[field.name], field.default) for field in dataclasses.fields(kind)]


def _to_json(hint: Any, value: Any) -> Any:
    origin = get_origin(hint)
    if origin in (Annotated, Union, UnionType):  # the only union is `X | None = None`
        return _to_json(get_args(hint)[0], value)
    if origin is tuple:
        return [_to_json(get_args(hint)[0], item) for item in value]
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return {
            name: _to_json(field_hint, getattr(value, name))
            for name, field_hint, default in _fields(hint)
            if getattr(value, name) != default
        }
    return value.hex() if hint is bytes else hint(value)


def _from_json(hint: Any, value: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        data = bytes.fromhex(value)
        if len(data) != arguments[1]:
            raise ValueError("wrong length")
        return data
    if origin in (Union, UnionType):
        return _from_json(arguments[0], value)
    if origin is tuple:
        return tuple(_from_json(arguments[0], item) for item in value)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        hints = {name: field_hint for name, field_hint, _ in _fields(hint)}
        return hint(**{name: _from_json(hints[name], item) for name, item in value.items()})
    return bytes.fromhex(value) if hint is bytes else _scalar(hint, value)


def _scalar(hint: Any, value: Any) -> Any:
    in_range = type(value) is hint and (
        (hint is int and 0 <= value <= _MAX_INTEGER)
        or (hint is float and math.isfinite(value))
        or (hint is str and is_text(value))
        or hint is bool
    )
    if not in_range:
        raise ValueError("out of range")
    return value
