"""The binary BCH(511, 28) code, which corrects 111 errors. Bit i is the coefficient of x^i."""

from functools import cache

import numpy as np

from bioauth.internal.arrays import Bools, Ints

LENGTH = 511
RADIUS = 111
MESSAGE_BITS = 28

_SETTLED_STEPS = 8
"""A wrong locator predicts this many syndromes in a row once in 2⁷² words."""
_FIELD_POLYNOMIAL = 0x211  # x^9 + x^4 + 1
# Zero's logarithm points past the real powers into zeros, so a product needs no branch.
_LOG_OF_ZERO = 2 * LENGTH


def _field_tables() -> tuple[Ints, Ints]:
    powers = [1]
    while len(powers) < LENGTH:
        doubled = powers[-1] << 1
        powers.append(doubled ^ _FIELD_POLYNOMIAL if doubled > LENGTH else doubled)
    exp = np.zeros(2 * _LOG_OF_ZERO + 1, dtype=np.intp)
    exp[:_LOG_OF_ZERO] = powers * 2
    log = np.full(LENGTH + 1, _LOG_OF_ZERO, dtype=np.intp)
    log[powers] = np.arange(LENGTH)
    return exp, log


_EXP, _LOG = _field_tables()


def encode(message: Bools) -> Bools:
    """The codeword message(x) · generator(x), for `MESSAGE_BITS` bits."""
    return (np.convolve(message.astype(np.intp), _generator()) % 2).astype(np.bool_)


def find_errors(word: Bools) -> Bools | None:
    """The bits to flip to reach the codeword within `RADIUS`, or None if there is none."""
    syndromes = np.bitwise_xor.reduce(_syndrome_terms()[word], axis=0)
    locator = _error_locator(_LOG[syndromes])
    if len(locator) - 1 > RADIUS:
        return None
    terms = _EXP[_LOG[locator][:, None] + _inverse_power_logs()[: len(locator)]]
    errors: Bools = np.bitwise_xor.reduce(terms, axis=0) == 0
    return errors if errors.sum() == len(locator) - 1 else None


def _error_locator(syndrome_logs: Ints) -> Ints:
    """Berlekamp-Massey. In a binary code every second discrepancy is zero, and is skipped."""
    backwards = syndrome_logs[::-1].copy()
    locator = np.zeros(2 * RADIUS + 2, dtype=np.intp)
    locator[0] = 1
    previous_logs, previous_discrepancy_log = _LOG[locator[:1]], 0
    degree, shift, settled = 0, 1, 0
    for step in range(0, 2 * RADIUS, 2):
        logs = _LOG[locator[: degree + 1]]
        start = 2 * RADIUS - 1 - step
        discrepancy = np.bitwise_xor.reduce(_EXP[logs + backwards[start : start + degree + 1]])
        settled = 0 if discrepancy else settled + 1
        if settled == _SETTLED_STEPS:
            break
        if discrepancy:
            discrepancy_log = int(_LOG[discrepancy])
            scale = (discrepancy_log - previous_discrepancy_log) % LENGTH
            locator[shift : shift + len(previous_logs)] ^= _EXP[scale:][previous_logs]
            if 2 * degree <= step:
                previous_logs, previous_discrepancy_log = logs, discrepancy_log
                degree, shift = step + 1 - degree, 0
        shift += 2
    return locator[: degree + 1]


@cache
def _syndrome_terms() -> Ints:
    """Row i holds α^(i·j) for j from 1 to 2·RADIUS."""
    exponents = np.outer(np.arange(LENGTH), np.arange(1, 2 * RADIUS + 1)) % LENGTH
    return _EXP[exponents].astype(np.uint16)


@cache
def _inverse_power_logs() -> Ints:
    """Row j holds the logarithm of α^(−i·j) for every position i."""
    return -np.outer(np.arange(RADIUS + 1), np.arange(LENGTH)) % LENGTH


@cache
def _generator() -> Ints:
    """The least binary polynomial with the roots α to α^(2·RADIUS)."""
    roots = {(root << turn) % LENGTH for root in range(1, 2 * RADIUS + 1) for turn in range(9)}
    polynomial = np.ones(1, dtype=np.intp)
    for root in roots:
        polynomial = np.append(0, polynomial) ^ np.append(_EXP[_LOG[polynomial] + root], 0)
    return polynomial
