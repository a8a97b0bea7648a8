"""The log's rounds in brief, kept up to date as it grows."""

import threading
from collections import Counter
from dataclasses import dataclass, replace
from itertools import takewhile

import sqlalchemy as sql

from bioauth_models.accounting import epsilon_spent
from bioauth_protocol.errors import Refused
from bioauth_protocol.records import (
    Erasure,
    Genesis,
    Plan,
    Promotion,
    Record,
    Result,
    Terms,
    decode_record,
)
from bioauth_server.central.managed import ManagedCentralServer
from bioauth_server.storage.tables import table

_RECORDS = table("records", "position", "type", "line")
_TYPES = [kind.TYPE for kind in (Genesis, Plan, Result, Promotion, Erasure)]


@dataclass(frozen=True)
class RoundSummary:
    number: int
    deadline: int
    terms: Terms
    state: bytes
    devices: int
    dropped: tuple[str, ...]

    @property
    def had_sum(self) -> bool:
        """Whether one reached the central server, even if it was then dropped."""
        return bool(self.devices or self.dropped)


@dataclass(frozen=True)
class Past:
    first_state: bytes = b""
    last_plan: Plan | None = None
    rounds: tuple[RoundSummary, ...] = ()
    counted: int = 0
    """The rounds that moved the model."""
    promotions: tuple[Promotion, ...] = ()
    """Release 1 is the first."""
    checkpoint: tuple[int, bytes] | None = None
    """The latest erasure's state, and the round before it."""

    def round_of(self, state: bytes) -> int:
        """The round that led to this state, or 0 for the start."""
        if state == self.first_state:
            return 0
        if self.checkpoint and state == self.checkpoint[1]:
            return self.checkpoint[0]
        for each in self.rounds:
            if each.state == state:
                return each.number
        raise Refused("no_candidate", "The log never reached that state.")

    @property
    def empty_rounds(self) -> int:
        """How many of the latest rounds in a row brought no sum."""
        return sum(1 for _ in takewhile(lambda each: not each.had_sum, reversed(self.rounds)))

    def epsilons(
        self, delta: float, *, until: int | None = None, latest: int | None = None
    ) -> tuple[float, float]:
        """The cohort ε and local ε of a recording that was in every sum, or in the `latest`."""
        rounds = (each for each in self.rounds if until is None or each.number <= until)
        sums = [each.terms for each in rounds if each.had_sum]
        charges = Counter(sums[-latest:] if latest else sums).items()
        shared = [(terms.noise, terms.sampling_rate, count) for terms, count in charges]
        local = [(terms.device_noise, terms.sampling_rate, count) for terms, count in charges]
        return epsilon_spent(shared, delta), epsilon_spent(local, delta)


class History:
    def __init__(self, central: ManagedCentralServer) -> None:
        self._central, self._past, self._next = central, Past(), 0
        self._lock = threading.Lock()

    def read(self) -> Past:
        with self._lock, self._central.reading() as connection:
            query = sql.select(_RECORDS.c.line).where(
                _RECORDS.c.position >= self._next, _RECORDS.c.type.in_(_TYPES)
            )
            for line in connection.scalars(query.order_by(_RECORDS.c.position)):
                record = decode_record(line)
                self._past, self._next = self._after(self._past, record), record.index + 1
            return self._past

    def _after(self, past: Past, record: Record) -> Past:
        match record:
            case Genesis():
                return replace(past, first_state=record.state)
            case Plan():
                return replace(past, last_plan=record)
            case Promotion():
                return replace(past, promotions=(*past.promotions, record))
            case Erasure():
                number = past.rounds[-1].number if past.rounds else 0
                return replace(past, checkpoint=(number, record.state))
            case Result() if past.last_plan:
                rounds = (*past.rounds, self._round(past.last_plan, record))
                return replace(past, rounds=rounds, counted=past.counted + bool(record.opening))
        return past

    def _round(self, plan: Plan, result: Result) -> RoundSummary:
        opening = result.opening
        return RoundSummary(
            number=result.round,
            deadline=plan.deadline,
            terms=plan.terms,
            state=result.state,
            devices=opening.devices if opening else 0,
            dropped=tuple(cohort.code for cohort in result.dropped),
        )
