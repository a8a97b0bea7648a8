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
    if isinstance(task, RosterTask):
        return RosterUnlearner(task)
    return FleetUnlearner() if isinstance(task, FleetTask) else None
