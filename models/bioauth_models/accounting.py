"""Privacy accounting for rounds of the Gaussian mechanism, by Opacus's RDP accountant."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from opacus.accountants import RDPAccountant
from opacus.accountants.utils import get_noise_multiplier

from bioauth.internal.errors import InputError

MIN_EPSILON, MAX_EPSILON = 0.01, 1000.0
# Opacus's own orders stop at 63, which overstates an ε below about 0.3.
_ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 80, 96, 128, 160, 192, 256, 384, 512, 768, 1024]

Release = tuple[float, float, int]
"""The noise at sensitivity 1, the sampling rate, and the number of rounds with both."""


def epsilon_spent(releases: Iterable[Release], delta: float) -> float:
    return _epsilon(tuple(releases), delta)


def noise_for(epsilon: float, delta: float, *, rounds: int, sampling_rate: float = 1.0) -> float:
    """About the least noise at which `rounds` rounds spend at most `epsilon`."""
    check_budget(epsilon, delta)
    if rounds < 1 or not 0 < sampling_rate <= 1:
        raise InputError("A schedule needs a round or more, and a sampling rate within (0, 1].")
    try:
        with _orders_may_run_out():
            noise = get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=delta,
                sample_rate=sampling_rate,
                steps=rounds,
                accountant="rdp",
                epsilon_tolerance=epsilon / 1000,
                alphas=_ORDERS,
            )
    except ValueError as error:
        raise InputError(f"No noise reaches ε = {epsilon} at δ = {delta}. Raise either.") from error
    return float(noise)


def check_budget(epsilon: float, delta: float) -> None:
    if not MIN_EPSILON <= epsilon <= MAX_EPSILON:
        raise InputError(f"ε must be from {MIN_EPSILON} to {MAX_EPSILON:g}, not {epsilon}.")
    if not 0 < delta <= 0.01:
        raise InputError(f"δ must be above 0 and at most 0.01, not {delta}.")


@lru_cache(maxsize=1024)
def _epsilon(releases: tuple[Release, ...], delta: float) -> float:
    accountant = RDPAccountant()
    accountant.history = list(releases)
    with _orders_may_run_out():
        return max(float(accountant.get_epsilon(delta, alphas=_ORDERS)), 0.0)


@contextmanager
def _orders_may_run_out() -> Iterator[None]:
    """Any order gives a true bound, so the warning means only that it could be tighter."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Optimal order is the")
        yield
