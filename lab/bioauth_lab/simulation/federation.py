"""Devices, edge servers and a central server, with function calls for a network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bioauth.internal.arrays import Tensors
from bioauth_lab.simulation.participant import Mirror, Participant, Standing
from bioauth_lab.simulation.workers import Workers
from bioauth_models.tasks import Task
from bioauth_protocol.attachments import ATTACHMENTS_FOLDER, Attachments
from bioauth_protocol.crypto import ciphertext
from bioauth_protocol.messages import Cohort
from bioauth_protocol.records import Erasure, Result, Terms
from bioauth_protocol.signing import ServerKey, sign
from bioauth_protocol.wire import attach, decode, detach, digest
from bioauth_server.central.server import CentralServer
from bioauth_server.edge.server import EdgeServer

_ROUND_SECONDS = 7 * 24 * 3600  # one slow machine plays every part


@dataclass(frozen=True)
class SimulatedMember:
    id: bytes
    edge: EdgeServer


class Federation:
    """The servers run here. The participants live in `workers`, numbered from 0."""

    def __init__(
        self, folder: Path, task: Task, state: Tensors, edges: int, workers: Workers
    ) -> None:
        self._folder, self._workers = folder, workers
        self.central = CentralServer(folder / "central", task, first_state=state)
        self.edges = [
            EdgeServer(folder / f"edge{n}", self.central.federation) for n in range(edges)
        ]
        for edge in self.edges:
            self.central.register_edge(edge.public_key)
        self.members: dict[int, SimulatedMember] = {}
        self.standings: dict[int, Standing] = {}
        self.update_bytes = 0
        self._followed = 0
        """The last record that every member has."""

    def admit(self, places: Sequence[int], labels: Sequence[int]) -> None:
        """Each participant gets their label, and the edge server that `places` deals them."""
        invites = {n: (self.central.invite(label=label),) for n, label in enumerate(labels)}
        for n, request in self._workers.ask(Participant.join, invites, "Joining").items():
            edge = self.edges[places[n] % len(self.edges)]
            self.members[n] = SimulatedMember(self.central.join(request), edge)
        # Every device would check the same joins, which is quadratic work for one machine.
        mirror = self.mirror(0)
        head = self._workers.ask(Participant.follow, {0: (mirror,)}, "Reading the log")[0]
        adopting = dict.fromkeys(self.members, (head, replace(mirror, lines=())))
        self._workers.ask(Participant.adopt, adopting, "Sharing the log")
        self._followed = head.length - 1

    def mirror(self, start: int) -> Mirror:
        attachments = Attachments(self._folder / "central" / ATTACHMENTS_FOLDER)
        return Mirror(start, tuple(self.central.records(start)), attachments)

    def run_round(self, terms: Terms, *, cheating_edge: int | None = None) -> Result:
        """One whole round. A cheating edge server counts its last update twice."""
        number = self.central.head.round + 1
        self.central.open_round(number, terms, seconds=_ROUND_SECONDS)
        for edge in self.edges:
            edge.follow(self.central.records(edge.head.length - 1))
        seats, mirror = self.central.head.open_plan().weights, self.mirror(self._followed)
        seated = {
            n: (mirror, member.edge.id)
            for n, member in self.members.items()
            if not seats or member.id in seats
        }
        last_updates, acknowledgements = {}, {}
        for n, update in self._workers.stream(
            Participant.update, seated, f"Round {number}, devices"
        ):
            edge = self.members[n].edge
            last_updates[edge.id], acknowledgements[n] = update, edge.submit(update)
            self.update_bytes = len(update)
        for place, edge in enumerate(self.edges):
            for cohort in edge.release(number):
                if place == cheating_edge:
                    cohort = self._tampered(place, cohort, last_updates[edge.id])
                self.central.submit(cohort)
        result = decode(Result, self.central.close_round(number))
        self._check(acknowledgements)
        return result

    def forget(self, number: int, level: str, *, noised: bool = True) -> Erasure:
        """That participant asks, and every device checks the record. Call it between rounds."""
        asked = self._workers.ask(Participant.forget, {number: (level, noised)}, "Unlearning")
        self.central.erasures.request(asked[number])
        (erasure,) = self.central.erasures.settle()
        self._check({})
        if erasure.level != "recordings":
            self.members = {n: m for n, m in self.members.items() if m.id not in erasure.devices}
        return erasure

    def close(self) -> None:
        for server in (self.central, *self.edges):
            server.close()

    def _check(self, acknowledgements: dict[int, bytes]) -> None:
        mirror = self.mirror(self._followed)
        ending = {n: (mirror, acknowledgements.get(n)) for n in self.members}
        self.standings |= self._workers.ask(Participant.end_round, ending, "Checking the result")
        self._followed = self.central.head.length - 1

    def _tampered(self, place: int, message: bytes, update: bytes) -> bytes:
        length = self.central.head.open_plan().recipe.length
        cohort, payload = detach(Cohort, message)
        extra = ciphertext.from_bytes(update.partition(b"\n")[2], length)
        total = ciphertext.to_bytes(ciphertext.add(ciphertext.from_bytes(payload, length), extra))
        key = ServerKey.load(self._folder / f"edge{place}" / "keys" / "signing.pem")
        return attach(sign(replace(cohort, ciphertext=digest(total)), key), total)
