"""Where a store keeps what joining a federation adds, which the base install must also find."""

import hmac
from pathlib import Path

from bioauth._keys.primitives import derive
from bioauth._keys.wearer import canonical_name


def federation_folder(store: Path) -> Path:
    return store / "federation"


def installed_model(store: Path) -> Path:
    return federation_folder(store) / "model.onnx"


def member_folder(store: Path, secret: bytes, user: str) -> Path:
    """Its name follows from the wearer's alone, so the ledger outlives an enrolment."""
    key = derive(secret, b"", "federation names")
    name = hmac.digest(key, canonical_name(user).encode(), "sha256")[:16].hex()
    return federation_folder(store) / name


def training_folder(store: Path, secret: bytes, user: str) -> Path:
    return member_folder(store, secret, user) / "training"
