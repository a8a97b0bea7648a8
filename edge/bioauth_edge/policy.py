"""The limits that a device holds every plan to. The device's owner sets them, never a server."""

from collections.abc import Iterable
from dataclasses import dataclass

from bioauth.internal.errors import InputError
from bioauth_edge.ledger import Charge, Ledger, spent, with_round
from bioauth_models.accounting import MIN_EPSILON, check_budget
from bioauth_protocol.errors import Refused
from bioauth_protocol.model_step import REVEALS, Recipe
from bioauth_protocol.records import MAX_MIN_COHORT, PRIVACY_UNITS, Terms


@dataclass(frozen=True, kw_only=True)
class Policy:
    epsilon: float
    local_epsilon: float
    delta: float = 1e-5
    privacy_unit: str = "beat"
    min_cohort: int = 10
    max_cohort: int = MAX_MIN_COHORT
    """The largest k believed: each device's own noise shrinks as k grows."""
    reveals: str = "sites"
    """The most that a strategy may publish: 'totals', each of the 'sites', or 'devices'."""

    def __post_init__(self) -> None:
        check_budget(self.epsilon, self.delta)
        if not self.local_epsilon >= self.epsilon:
            raise InputError("The local ε can't be below the cohort's.")
        if self.privacy_unit not in PRIVACY_UNITS:
            raise InputError(f"The privacy unit must be one of: {', '.join(PRIVACY_UNITS)}.")
        if not 1 <= self.min_cohort <= self.max_cohort:
            raise InputError("The least cohort must be from 1 to the largest.")
        if self.reveals not in REVEALS:
            raise InputError(f"What may be revealed must be one of: {', '.join(REVEALS)}.")

    @property
    def reserve(self) -> float:
        """The ε held back for being forgotten. It comes on top, so no round can spend it."""
        return max(self.epsilon / 2, MIN_EPSILON)

    def check_strategy(self, recipe: Recipe) -> None:
        if REVEALS.index(recipe.reveals) > REVEALS.index(self.reveals):
            raise Refused(
                "reveals_too_much",
                f"The strategy {recipe.strategy!r} publishes figures for single {recipe.reveals}. "
                f"To take part, set the policy's reveals to {recipe.reveals!r}.",
            )

    def affordable(self, terms: Terms, ledger: Ledger, recordings: Iterable[str]) -> list[str]:
        """The recordings that can pay for a round on these terms. Refuses if there are none."""
        self._check_terms(terms)
        if self.privacy_unit == "person":
            self._check_whole_person(terms, ledger)
        kept = (name for name in recordings if name not in ledger.forgotten)
        names = [name for name in kept if self.allows(with_round(ledger.of(name), terms))]
        if not names:
            raise Refused("budget_spent", "No recording has budget left. Add a fresh one.")
        return names

    def allows(self, charges: tuple[Charge, ...]) -> bool:
        total = spent(charges, self.delta)
        return total.epsilon <= self.epsilon and total.local_epsilon <= self.local_epsilon

    def _check_terms(self, terms: Terms) -> None:
        k = terms.min_cohort
        if k < self.min_cohort:
            raise Refused("small_cohort", f"The plan's k of {k} is below {self.min_cohort}.")
        if k > self.max_cohort:
            raise Refused("inflated_cohort", f"The plan's k of {k} is above {self.max_cohort}.")
        cost = spent(with_round((), terms), self.delta)
        if cost.epsilon > self.epsilon:
            raise Refused(
                "too_little_noise",
                f"This one round costs ε = {cost.epsilon:.3g}; the budget is {self.epsilon:g}.",
            )
        if cost.local_epsilon > self.local_epsilon:
            raise Refused(
                "inflated_cohort",
                f"Shared among {k} devices, the noise leaves a local ε of "
                f"{cost.local_epsilon:.3g}; the budget is {self.local_epsilon:g}.",
            )

    def _check_whole_person(self, terms: Terms, ledger: Ledger) -> None:
        charges = with_round(ledger.device, terms)
        if any(charge.terms.privacy_unit != "person" for charge in charges):
            raise Refused(
                "wrong_unit",
                "The policy protects a person, but this round or an earlier one only a beat.",
            )
        if not self.allows(charges):
            raise Refused("budget_spent", "The wearer's budget is spent. It covers all recordings.")


TIERS = {
    "low": Policy(epsilon=8, local_epsilon=250),
    "normal": Policy(epsilon=2, local_epsilon=40),
    "high": Policy(epsilon=0.5, local_epsilon=8),
}
"""Budgets by how sensitive the data is. Each local ε admits full batches at any k."""
