"""What each recording has spent of its privacy budget, over its whole life."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from bioauth_models.accounting import epsilon_spent
from bioauth_protocol.records import Terms


@dataclass(frozen=True)
class Charge:
    terms: Terms
    rounds: int


@dataclass(frozen=True)
class Account:
    recording: str
    charges: tuple[Charge, ...]


@dataclass(frozen=True)
class Spent:
    epsilon: float
    """If the cohort's other devices add their noise, and the servers don't collude."""
    local_epsilon: float
    """Whatever anyone else does."""


@dataclass(frozen=True)
class Ledger:
    accounts: tuple[Account, ...] = ()
    device: tuple[Charge, ...] = ()
    """Every round, whichever recordings it used: a person's budget covers them all."""
    forgotten: tuple[str, ...] = ()
    """These recordings never train again."""
    reserve_used: bool = False
    """Whether a noised ascent has been sent."""

    def knows(self, recording: str) -> bool:
        return recording in self.forgotten or bool(self.of(recording))

    def of(self, recording: str) -> tuple[Charge, ...]:
        return next((each.charges for each in self.accounts if each.recording == recording), ())

    def charged(self, terms: Terms, recordings: Iterable[str]) -> "Ledger":
        charges = {account.recording: account.charges for account in self.accounts}
        for recording in recordings:
            charges[recording] = with_round(charges.get(recording, ()), terms)
        accounts = tuple(Account(*entry) for entry in charges.items())
        return replace(self, accounts=accounts, device=with_round(self.device, terms))


def with_round(charges: tuple[Charge, ...], terms: Terms) -> tuple[Charge, ...]:
    rounds = Counter({charge.terms: charge.rounds for charge in charges})
    rounds[terms] += 1
    return tuple(Charge(*entry) for entry in rounds.items())


def spent(charges: tuple[Charge, ...], delta: float) -> Spent:
    shared = [(each.terms.noise, each.terms.sampling_rate, each.rounds) for each in charges]
    local = [(each.terms.device_noise, each.terms.sampling_rate, each.rounds) for each in charges]
    return Spent(epsilon_spent(shared, delta), epsilon_spent(local, delta))
