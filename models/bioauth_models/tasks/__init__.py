"""The tasks that a federation can learn, by name."""

from collections.abc import Callable

from bioauth.internal.errors import InputError
from bioauth_models.strategies import DEFAULT_STRATEGY, Strategy, get_strategy
from bioauth_models.tasks.base import LocalData, Task
from bioauth_models.tasks.fleet import FleetTask
from bioauth_models.tasks.roster import RosterTask

__all__ = ["TASKS", "LocalData", "Task", "get_task"]

TASKS: dict[str, Callable[[Strategy], Task]] = {"fleet": FleetTask, "roster": RosterTask}


def get_task(name: str, strategy: str = DEFAULT_STRATEGY) -> Task:
    """A device needn't name the strategy: it follows the plan's, if its policy allows."""
    if name not in TASKS:
        raise InputError(f"There is no task {name!r}. Choose from: {', '.join(TASKS)}.")
    return TASKS[name](get_strategy(strategy))
