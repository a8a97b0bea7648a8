"""A store with passkeys, a key in a signer and its secret in a keyring keeps opening."""

import json
from pathlib import Path

import keyring.core
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from bioauth import Authenticator, Passkeys, verify_signature
from tests.sdk.relying_party import Site
from tests.sdk.test_keyring import MemoryKeyring
from tests.sdk.test_signers import MemorySigner
from tests.sdk.toy import toy_model

FIXTURE = json.loads((Path(__file__).parents[1] / "fixtures" / "passkeys-v1.json").read_text())


@pytest.mark.parametrize("user", ["ada", "bo"])
def test_format_1_signs_and_logs_in(tmp_path, monkeypatch, user):
    for name, content in FIXTURE["files"].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes.fromhex(content))
    entries = {("bioauth", account): secret for account, secret in FIXTURE["keyring"].items()}
    monkeypatch.setattr(keyring.core, "_keyring_backend", MemoryKeyring(entries=entries))
    signer, site = MemorySigner(), Site()
    for alias, scalar in FIXTURE["signer"].items():
        signer.keys[alias] = ec.derive_private_key(int(scalar, 16), ec.SECP256R1())
    site.public_keys = {name: bytes.fromhex(key) for name, key in FIXTURE["site_keys"].items()}

    auth = Authenticator(tmp_path, model=toy_model(), signer=signer)
    key = auth.unlock(user, recovery_code=FIXTURE["recovery_codes"][user])

    verify_signature(bytes.fromhex(FIXTURE["public_keys"][user]), b"app", key.sign(b"app"))
    assert site.log_in(Passkeys(auth, user), key).user_verified
    auth.remove(user)
    assert bool(signer.keys) == (user == "ada")
