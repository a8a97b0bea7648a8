"""The published vectors hold for the SDK, and for a port written from the manual alone."""

import base64
import hmac
import json
import math
import struct
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from bioauth._keys.binding import HelperData, derive_signing_key, recover
from bioauth._keys.biohash import allowed_errors, biometric_hash
from bioauth._keys.recovery import unwrap_with_code
from bioauth._keys.signing import UnlockedKey, verify_signature

VECTORS = json.loads((Path(__file__).parents[1] / "fixtures" / "keys-v1.json").read_text())
SECRET = bytes.fromhex(VECTORS["device_secret"])
each_case = pytest.mark.parametrize(
    "case", VECTORS["cases"], ids=lambda case: f"size{len(case['embedding'])}"
)


def fields(case, *names):
    return [bytes.fromhex(case[name]) for name in names]


@each_case
def test_the_sdk_matches_the_vectors(case):
    helper = HelperData(*fields(case, "salt", "offset", "wrapped_key"))
    key, public_key, signature = fields(case, "private_key", "public_key", "signature")
    bits = biometric_hash(np.array(case["embedding"]), SECRET, helper.salt)

    assert np.packbits(bits).tobytes().hex() == case["hash"]
    assert derive_signing_key(bits, SECRET, helper.salt) == key
    assert UnlockedKey(key).public_key == public_key
    assert unwrap_with_code(*fields(case, "recovery"), case["recovery_code"], SECRET) == key
    assert allowed_errors(VECTORS["threshold"]) == VECTORS["allowed_errors"]
    verify_signature(public_key, VECTORS["message"].encode(), signature)
    for probe in case["probes"]:
        found = recover(helper, np.array(probe["embedding"]), SECRET, VECTORS["threshold"])
        expected = (key, probe["differing_bits"]) if probe["accepted"] else None
        assert (found and (found.key, found.errors)) == expected


def kdf(material, salt, purpose):
    extracted = hmac.digest(salt, material, "sha256")
    return hmac.digest(extracted, f"bioauth/1/{purpose}\x01".encode(), "sha256")


def dot(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def ported_rows(key, size):
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    rows = []
    for index in range(511):
        row = [entry + 0.5 for entry in struct.unpack(f">{size}h", stream.update(bytes(2 * size)))]
        for earlier in rows[index - index % size :]:
            along = dot(row, earlier)
            row = [a - along * b for a, b in zip(row, earlier, strict=True)]
        length = math.sqrt(dot(row, row))
        rows.append([a / length for a in row])
    return rows


@each_case
def test_a_port_matches_the_vectors(case):
    salt, offset, wrapped, recovery = fields(case, "salt", "offset", "wrapped_key", "recovery")
    projection_key = kdf(SECRET, salt, "projection")
    rows = ported_rows(projection_key, len(case["embedding"]))
    bits = "".join(str(int(dot(row, case["embedding"]) > 0)) for row in rows) + "0"
    packed = int(bits, 2).to_bytes(64)
    assert (projection_key.hex(), packed.hex()) == (case["projection_key"], case["hash"])
    assert rows[-1][:3] == pytest.approx(case["last_row_starts"], abs=1e-8)

    remainder = int(f"{int(bits, 2) ^ int.from_bytes(offset):0512b}"[::-1], 2)
    generator = int(VECTORS["generator"], 16)
    while (excess := remainder.bit_length() - generator.bit_length()) >= 0:
        remainder ^= generator << excess
    assert remainder == 0

    by_pulse = AESGCM(kdf(SECRET + packed, salt, "template"))
    assert by_pulse.decrypt(wrapped[:12], wrapped[12:], b"").hex() == case["private_key"]
    code = base64.b32decode(case["recovery_code"].replace("-", ""))
    by_code = AESGCM(kdf(SECRET + code, recovery[:16], "recovery"))
    assert by_code.decrypt(recovery[16:28], recovery[28:], b"").hex() == case["private_key"]
