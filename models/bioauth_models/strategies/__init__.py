"""Methods for long-tailed and uneven fleets, by name."""

from bioauth.internal.errors import InputError
from bioauth_models.strategies.afl import Afl
from bioauth_models.strategies.astraea import Astraea
from bioauth_models.strategies.base import Strategy
from bioauth_models.strategies.ccvr import Ccvr
from bioauth_models.strategies.cgsv import Cgsv
from bioauth_models.strategies.cgsv_rewards import CgsvRewards
from bioauth_models.strategies.class_balanced import ClassBalanced
from bioauth_models.strategies.fed_focal import FedFocal
from bioauth_models.strategies.fedfv import FedFv
from bioauth_models.strategies.fedic import FedIc
from bioauth_models.strategies.fedlc import FedLc
from bioauth_models.strategies.fedrod import FedRod
from bioauth_models.strategies.fli import Fli
from bioauth_models.strategies.gtg_shapley import GtgShapley
from bioauth_models.strategies.iwds import Iwds
from bioauth_models.strategies.q_ffl import QFfl
from bioauth_models.strategies.rbcs_f import RbcsF

__all__ = ["DEFAULT_STRATEGY", "STRATEGIES", "Strategy", "check_fit", "get_strategy"]

DEFAULT_STRATEGY = ClassBalanced.name
LONG_TAIL = (Ccvr(), FedLc(), FedRod(), FedFocal(), Astraea(), FedIc(), Iwds())
FAIRNESS = (RbcsF(), QFfl(), Afl(), FedFv(), Cgsv(), GtgShapley(), CgsvRewards(), Fli())
STRATEGIES: dict[str, Strategy] = {
    each.name: each for each in (Strategy(), ClassBalanced(), *LONG_TAIL, *FAIRNESS)
}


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
