"""Tuning glibc's allocator for a process that handles one large buffer after another."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def reuse_large_buffers() -> None:
    """By default each upload's memory goes back to the system, and each thread keeps a heap."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_ARENA_MAX, 1)
    mallopt(_MMAP_THRESHOLD, 16 * 2**20)
    mallopt(_TRIM_THRESHOLD, 64 * 2**20)
