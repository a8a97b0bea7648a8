"""Methods for long-tailed and uneven fleets, by name."""

from bioauth._errors import InputError
from bioauth_models.strategies.base import Strategy
from bioauth_models.strategies.class_balanced import ClassBalanced

__all__ = ["DEFAULT_STRATEGY", "STRATEGIES", "Strategy", "check_fit", "get_strategy"]

DEFAULT_STRATEGY = ClassBalanced.name
STRATEGIES: dict[str, Strategy] = {each.name: each for each in (Strategy(), ClassBalanced())}


def get_strategy(name: str) -> Strategy:
    if name not in STRATEGIES:
        raise InputError(f"There is no strategy {name!r}. Choose from: {', '.join(STRATEGIES)}.")
    return STRATEGIES[name]


def check_fit(strategy: Strategy, task: str) -> None:
    if task not in strategy.tasks:
        raise InputError(
            f"{strategy.name} doesn't fit the {task} task: {strategy.misfit}. "
            "'bioauth strategies' lists those that do."
        )
