"""The tasks that a federation can learn, by name."""

from bioauth._errors import InputError
from bioauth_models.tasks.base import LocalData, Task
from bioauth_models.tasks.fleet import FleetTask
from bioauth_models.tasks.roster import RosterTask

__all__ = ["TASKS", "LocalData", "Task", "get_task"]

TASKS: dict[str, Task] = {task.name: task for task in (FleetTask(), RosterTask())}


def get_task(name: str) -> Task:
    if name not in TASKS:
        raise InputError(f"There is no task {name!r}. Choose from: {', '.join(TASKS)}.")
    return TASKS[name]
