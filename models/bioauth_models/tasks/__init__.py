"""The tasks that a federation can learn, by name. Each is imported only when it is asked for."""

from pkgutil import resolve_name

from bioauth.internal.errors import InputError, MissingExtra
from bioauth_models.strategies import DEFAULT_STRATEGY, get_strategy
from bioauth_models.tasks.base import LocalData, Task

__all__ = ["TASKS", "LocalData", "Task", "get_task"]

TASKS = {
    "fleet": "bioauth_models.tasks.fleet:FleetTask",
    "roster": "bioauth_models.tasks.roster:RosterTask",
}


def get_task(name: str, strategy: str = DEFAULT_STRATEGY) -> Task:
    """A device needn't name the strategy: it follows the plan's, if its policy allows."""
    if name not in TASKS:
        raise InputError(f"There is no task {name!r}. Choose from: {', '.join(TASKS)}.")
    try:
        kind = resolve_name(TASKS[name])
    except ModuleNotFoundError as error:
        raise MissingExtra(f"Training the {name} task", "device") from error
    task: Task = kind(get_strategy(strategy))
    return task
