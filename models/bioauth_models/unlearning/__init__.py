"""FedUR: projected gradient ascent on a device, then distillation on the central server."""

from bioauth_models.tasks import Task
from bioauth_models.tasks.fleet import FleetTask
from bioauth_models.tasks.roster import RosterTask
from bioauth_models.unlearning.base import Examples, Unlearner
from bioauth_models.unlearning.fleet import FleetUnlearner
from bioauth_models.unlearning.roster import RosterUnlearner

__all__ = ["Examples", "Unlearner", "get_unlearner"]


def get_unlearner(task: Task) -> Unlearner | None:
    """None for a task that can forget only by retraining."""
    if task.name == RosterTask.name:
        return RosterUnlearner(task if isinstance(task, RosterTask) else RosterTask(task.strategy))
    return FleetUnlearner() if task.name == FleetTask.name else None
