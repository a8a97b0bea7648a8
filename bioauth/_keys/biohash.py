"""The biometric hash: the signs of a keyed random projection of an embedding."""

import math
from functools import lru_cache

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from bioauth._keys import bch
from bioauth._keys.primitives import derive
from bioauth.internal.arrays import Bools, Floats


def biometric_hash(embedding: Floats, secret: bytes, salt: bytes) -> Bools:
    """511 bits. Embeddings at an angle θ differ in θ/π of them, on average."""
    rows = _projection(derive(secret, salt, "projection"), len(embedding))
    return rows @ np.asarray(embedding, dtype=np.float64) > 0


def allowed_errors(threshold: float) -> int:
    """The count of differing bits that a cosine stands for, as far as the code can correct."""
    return min(math.floor(bch.LENGTH * math.acos(threshold) / math.pi), bch.RADIUS)


@lru_cache(maxsize=48)
def _projection(key: bytes, size: int) -> Floats:
    """Square blocks of orthonormal rows, whose bit counts scatter less than independent rows'."""
    blocks = math.ceil(bch.LENGTH / size)
    encryptor = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    stream = encryptor.update(bytes(2 * blocks * size * size))
    entries = np.frombuffer(stream, dtype=">i2").reshape(blocks, size, size) + 0.5
    # QR with a positive diagonal is Gram-Schmidt, which is what a port would write.
    basis, triangle = np.linalg.qr(entries.transpose(0, 2, 1))
    signs = np.sign(np.diagonal(triangle, axis1=1, axis2=2))
    rows: Floats = (basis.transpose(0, 2, 1) * signs[:, :, None]).reshape(-1, size)
    return rows[: bch.LENGTH]
