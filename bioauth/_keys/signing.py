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

RESERVED_PREFIXES = (b"bioauth federation\n", b"bioauth login\n")
"""How bioauth's own messages start. An app that signs a server's bytes as they come could
otherwise be made to sign an erasure request, or a login to another app."""


class UnlockedKey:
    """A wearer's signing key, usable until it is closed or its `with` block ends.

    `Authenticator.unlock` returns one.

    Attributes:
        public_key: A P-256 SubjectPublicKeyInfo, in DER.
    """

    def __init__(self, scalar: bytes, *, _by_recovery_code: bool = False) -> None:
        self._by_recovery_code = _by_recovery_code
        key = ec.derive_private_key(int.from_bytes(scalar), ec.SECP256R1())
        self._key: ec.EllipticCurvePrivateKey | None = key
        self.public_key: bytes = key.public_key().public_bytes(
            Encoding.DER, PublicFormat.SubjectPublicKeyInfo
        )

    def sign(self, message: bytes) -> bytes:
        """Sign with ECDSA on P-256 and SHA-256.

        Args:
            message: The bytes to sign. Start them with a prefix of your app's own.

        Returns:
            The signature, in DER.

        Raises:
            InputError: `message` isn't bytes, or starts as bioauth's own messages do
                (`reserved_prefix`).
            NotRecognized: The key is closed (`key_closed`).
        """
        return self._private_key().sign(require_app_message(message), ec.ECDSA(SHA256()))

    def close(self) -> None:
        """Let go of the key. It signs nothing afterwards."""
        self._key = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _private_key(self) -> ec.EllipticCurvePrivateKey:
        key = self._key
        if key is None:
            raise NotRecognized("This key is closed. Unlock it again.", code="key_closed")
        return key


def sign_reserved(key: UnlockedKey, message: bytes) -> bytes:
    """Sign a message that bioauth built itself. It must be one that no app can have signed."""
    if not message.startswith(RESERVED_PREFIXES):
        raise ValueError("A new kind of message needs its prefix in RESERVED_PREFIXES.")
    return key._private_key().sign(message, ec.ECDSA(SHA256()))


def require_app_message(value: object) -> bytes:
    message = require_bytes(value, "message")
    if message.startswith(RESERVED_PREFIXES):
        raise InputError(
            "This message starts as bioauth's own federation and login messages do, and only "
            "bioauth signs those. Put a prefix of your app's own before whatever you sign.",
            code="reserved_prefix",
        )
    return message


def verify_signature(public_key: bytes, message: bytes, signature: bytes) -> None:
    """Check a signature, as a back end does. It returns nothing if the signature is good.

    Args:
        public_key: The enrolment's `public_key`.
        message: The bytes that were signed.
        signature: What `sign` returned.

    Raises:
        InvalidSignature: This key didn't sign this message.
        InputError: An argument isn't bytes, or the key isn't P-256 in DER (`bad_public_key`).
    """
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
