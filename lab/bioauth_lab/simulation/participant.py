"""A simulated wearable: the SDK's authenticator beside the federation's device."""

import itertools
from collections import Counter
from pathlib import Path

from bioauth import Authenticator, LockedOut, NotRecognized, SignalError, UnlockedKey
from bioauth._model import Model
from bioauth_edge.device import Device
from bioauth_edge.policy import Policy
from bioauth_lab.simulation.people import Person
from bioauth_models.tasks import Task
from bioauth_server.central.coordinator import Coordinator

_USER = "wearer"
_ATTEMPTS = 3


class Participant:
    def __init__(
        self, folder: Path, person: Person, model: Model, task: Task, policy: Policy
    ) -> None:
        self.person = person
        self.id = b""
        self.device = Device(folder / "federation", task, policy)
        self.unlocks: Counter[str] = Counter()
        self._authenticator = Authenticator(folder / "wearers", model=model)
        self._recovery_code = self._authenticator.enroll(_USER, person.enrollment).recovery_code
        self._probes = itertools.cycle(person.probes)

    def join(self, central: Coordinator, label: int) -> None:
        with self._unlock() as key:
            self.id = central.join(self.device.join(central.invite(label=label), key))

    def follow(self, central: Coordinator) -> None:
        self.device.follow(central.records(self.device.head.length - 1), central.attachment)

    def update(self, central: Coordinator, edge: bytes) -> bytes:
        self.follow(central)
        self.device.check_plan(self.person.training)
        with self._unlock() as key:
            return self.device.contribute(
                self.person.training,
                anchor=self.person.anchor,
                key=key,
                edge=edge,
                fetch=central.attachment,
            )

    def _unlock(self) -> UnlockedKey:
        for probe in itertools.islice(self._probes, _ATTEMPTS):
            try:
                key = self._authenticator.unlock(_USER, probe)
            except SignalError:
                self.unlocks["unusable_probes"] += 1
            except (LockedOut, NotRecognized):
                self.unlocks["rejected_probes"] += 1
            else:
                self.unlocks["by_pulse"] += 1
                return key
        self.unlocks["by_recovery_code"] += 1
        return self._authenticator.unlock(_USER, recovery_code=self._recovery_code)
