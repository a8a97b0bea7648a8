"""Devices, edge servers and a central server, with function calls for a network."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bioauth._arrays import Tensors
from bioauth._progress import track
from bioauth._protocol.messages import Cohort
from bioauth._protocol.records import Result, Terms
from bioauth._protocol.signing import ServerKey, sign
from bioauth._protocol.wire import attach, decode, detach, digest
from bioauth._sealing import ciphertext
from bioauth_lab.simulation.participant import Participant
from bioauth_models.tasks import Task
from bioauth_server.aggregator.aggregator import Aggregator
from bioauth_server.central.coordinator import Coordinator

_ROUND_SECONDS = 7 * 24 * 3600  # one slow machine plays every part


class Federation:
    def __init__(self, folder: Path, task: Task, state: Tensors, edges: int) -> None:
        self._folder = folder
        self.central = Coordinator(folder / "central", task, first_state=state)
        self.edges = [
            Aggregator(folder / f"edge{n}", self.central.federation) for n in range(edges)
        ]
        for edge in self.edges:
            self.central.register_edge(edge.public_key)
        self.members: list[tuple[Participant, Aggregator]] = []
        self.update_bytes = 0

    def admit(
        self, participants: Sequence[Participant], places: Sequence[int], labels: Sequence[int]
    ) -> None:
        """Each gets their label, and the edge server that `places` deals them."""
        for participant, place, label in zip(participants, places, labels, strict=True):
            participant.join(self.central, label)
            self.members.append((participant, self.edges[place % len(self.edges)]))

    def run_round(self, terms: Terms, *, cheating_edge: int | None = None) -> Result:
        """One whole round. A cheating edge server counts its last update twice."""
        number = self.central.head.round + 1
        self.central.open_round(number, terms, seconds=_ROUND_SECONDS)
        for edge in self.edges:
            edge.follow(self.central.records(edge.head.length - 1))
        last_updates = {}
        seats = self.central.head.open_plan().weights
        seated = [member for member in self.members if not seats or member[0].id in seats]
        for participant, edge in track(seated, f"Round {number}, devices"):
            last_updates[edge.id] = update = participant.update(self.central, edge.id)
            participant.device.confirm(edge.submit(update))
            self.update_bytes = len(update)
        for place, edge in enumerate(self.edges):
            for cohort in edge.release(number):
                if place == cheating_edge:
                    cohort = self._tampered(place, cohort, last_updates[edge.id])
                self.central.submit(cohort)
        result = decode(Result, self.central.close_round(number))
        for participant, _ in self.members:
            participant.follow(self.central)
        return result

    def close(self) -> None:
        for server in (self.central, *self.edges):
            server.close()

    def _tampered(self, place: int, message: bytes, update: bytes) -> bytes:
        length = self.central.head.open_plan().recipe.length
        cohort, payload = detach(Cohort, message)
        extra = ciphertext.from_bytes(update.partition(b"\n")[2], length)
        total = ciphertext.to_bytes(ciphertext.add(ciphertext.from_bytes(payload, length), extra))
        key = ServerKey.load(self._folder / f"edge{place}" / "keys" / "signing.pem")
        return attach(sign(replace(cohort, ciphertext=digest(total)), key), total)
