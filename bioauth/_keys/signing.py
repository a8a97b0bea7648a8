"""ECDSA on P-256 with SHA-256. Keys and signatures travel as DER."""

from typing import Self

from cryptography import exceptions
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_der_public_key,
)

from bioauth.internal.errors import InputError, InvalidSignature, NotRecognized


class UnlockedKey:
    """A wearer's signing key, usable until it is closed or its `with` block ends."""

    def __init__(self, scalar: bytes) -> None:
        key = ec.derive_private_key(int.from_bytes(scalar), ec.SECP256R1())
        self._key: ec.EllipticCurvePrivateKey | None = key
        self.public_key: bytes = key.public_key().public_bytes(
            Encoding.DER, PublicFormat.SubjectPublicKeyInfo
        )

    def sign(self, message: bytes) -> bytes:
        key = self._key
        if key is None:
            raise NotRecognized("This key is closed. Unlock it again.", code="key_closed")
        return key.sign(require_bytes(message, "message"), ec.ECDSA(SHA256()))

    def close(self) -> None:
        self._key = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def verify_signature(public_key: bytes, message: bytes, signature: bytes) -> None:
    """Return if `signature` is `public_key`'s over `message`, else raise `InvalidSignature`."""
    key = _load_public_key(require_bytes(public_key, "public key"))
    try:
        key.verify(
            require_bytes(signature, "signature"),
            require_bytes(message, "message"),
            ec.ECDSA(SHA256()),
        )
    except exceptions.InvalidSignature:
        raise InvalidSignature("This key didn't sign this message. Refuse it.") from None


def require_bytes(value: object, what: str) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise InputError(
            f"The {what} must be bytes, not {type(value).__name__}. Encode or decode it first."
        )
    return bytes(value)


def _load_public_key(der: bytes) -> ec.EllipticCurvePublicKey:
    try:
        key = load_der_public_key(der)
    except (ValueError, exceptions.UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise InputError(
            "That isn't a P-256 public key in DER. Pass the enrolment's public_key as it is.",
            code="bad_public_key",
        )
    return key
