"""How far each erasure has got, as the log has it. The central server and the audit share this.

An erasure record is a promise with a deadline. The next unlearning record rewinds the model for
every erasure before it, and a deletion record then removes the sums and models before that.
"""

from dataclasses import dataclass

from bioauth_protocol.lineage import Lineage
from bioauth_protocol.records import (
    Deletion,
    Erasure,
    Genesis,
    Promotion,
    Record,
    Release,
    Result,
    Rollback,
    Unlearning,
)

FOLLOWED: tuple[type[Record], ...] = (
    *(Genesis, Result, Promotion, Rollback),
    *(Erasure, Unlearning, Deletion),
)
"""The records that `ErasureProgress` needs."""


@dataclass
class Promise:
    """An erasure that has a deadline, and the records that have carried it out."""

    erasure: Erasure
    unlearning: Unlearning | None = None
    deletion: Deletion | None = None

    @property
    def was_late(self) -> bool:
        return self.deletion is not None and self.deletion.time > self.erasure.deadline


class ErasureProgress:
    """Follows the log.

    Attributes:
        lineage: The model's ancestry.
        records: Every erasure, by the id of its order.
        promises: Those that state a deadline, by the same id.
        pending: Those whose sums and models aren't deleted yet, oldest first.
        last_rewind: The latest unlearning that discarded a round.
        release: The latest promotion or rollback, whose model devices run.
        outdated_by: The first record since then that discarded the release's state.
    """

    def __init__(self) -> None:
        self.lineage = Lineage()
        self.records: dict[bytes, Erasure] = {}
        self.promises: dict[bytes, Promise] = {}
        self.pending: list[Promise] = []
        self.last_rewind: Unlearning | None = None
        self.release: Release | None = None
        self.outdated_by: Erasure | Unlearning | None = None

    @property
    def batch(self) -> list[Erasure]:
        """The erasures that the next unlearning covers."""
        return [promise.erasure for promise in self.pending if promise.unlearning is None]

    def follow(self, record: Record) -> None:
        """Take the log's next record."""
        self.lineage.follow(record)
        match record:
            case Release():
                self.release, self.outdated_by = record, None
            case Erasure():
                self.records[record.order] = record
                if record.deadline:
                    self.promises[record.order] = Promise(record)
                    self.pending.append(self.promises[record.order])
                self._check_release(record, withdrawn=not record.deadline)
            case Unlearning():
                for promise in self.pending:
                    promise.unlearning = promise.unlearning or record
                self.last_rewind = record if record.discarded else self.last_rewind
                self._check_release(record)
            case Deletion():
                for promise in self.pending:
                    if promise.unlearning and promise.unlearning.index <= record.before:
                        promise.deletion = record
                self.pending = [promise for promise in self.pending if not promise.deletion]

    def release_may_hold(self, promise: Promise) -> bool:
        """Whether the release that devices run may have been trained on that erasure's data."""
        if not (self.release and self.release.release):
            return False
        if promise.unlearning is None:
            return True
        return self.outdated_by is not None and self.outdated_by.index <= promise.unlearning.index

    def _check_release(self, record: Erasure | Unlearning, *, withdrawn: bool = False) -> None:
        release = self.release
        if self.outdated_by or not (release and release.release):
            return
        if withdrawn or not self.lineage.may_release(release.state):
            self.outdated_by = record
