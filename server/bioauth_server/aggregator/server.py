"""The aggregator, with what serving it to strangers needs besides."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

import sqlalchemy as sql

from bioauth._http.report import EdgeReport, RefusalCount
from bioauth._protocol.forgetting import ForgetRequest, open_request
from bioauth._protocol.messages import Receipt
from bioauth._protocol.records import Join, Plan, decode_record
from bioauth._protocol.registry import device_in, known_device
from bioauth._protocol.signing import check_signature, sign
from bioauth._protocol.wire import decode, encode
from bioauth._sealing.ciphertext import ciphertext_bytes
from bioauth_server.aggregator.aggregator import Aggregator
from bioauth_server.aggregator.config import EdgeConfig
from bioauth_server.aggregator.login import Logins
from bioauth_server.storage.log import Log
from bioauth_server.storage.tables import table

_RECORDS = table("records", "position", "type", "line")
_CLOSED = table("closed", "round")


class EdgeServer(Aggregator):
    def __init__(
        self, folder: Path, config: EdgeConfig, *, clock: Callable[[], float] = time.time
    ) -> None:
        federation, url = bytes.fromhex(config.federation), config.database_url or None
        super().__init__(folder, federation, database_url=url, clock=clock)
        self.logins = Logins(self._database, config.login, clock)

    def upload_size(self, first_line: bytes) -> int:
        """Authenticate an upload by its receipt alone, and say how long all of it must be."""
        receipt = decode(Receipt, first_line)
        with self._database.reading() as connection:
            plan = self._authenticate(Log(connection), receipt)
        return len(first_line) + 1 + ciphertext_bytes(plan.recipe.length)

    def admitting(self, device: bytes) -> Plan:
        """The plan under which the device's update would be taken now, or the refusal."""
        with self._database.reading() as connection:
            log = Log(connection)
            head = log.head()
            plan = head.open_plan()
            head.edge_key(self.id)
            device_in(plan, log.member(device))
            self._check_still_admitting(connection, plan, device)
        return plan

    def has_ended(self, plan: Plan) -> bool:
        """Whether the open round's deadline has passed, or its release has begun."""
        with self._database.reading() as connection:
            begun = connection.execute(_CLOSED.select()).first() is not None
        return begun or self._clock() > plan.deadline

    def attachment_names(self, start: int, stop: int) -> set[bytes]:
        query = sql.select(_RECORDS.c.line).where(
            _RECORDS.c.position.between(start, stop - 1), _RECORDS.c.type != Join.TYPE
        )
        with self._database.reading() as connection:
            lines = connection.scalars(query)
            return {name for line in lines for name in decode_record(line).attachments}

    def check_forget_request(self, message: bytes) -> ForgetRequest:
        """That a device signed it, revoked or not, so that no stranger reaches further."""
        request = open_request(message)[0]
        with self._database.reading() as connection:
            member = Log(connection).member(request.device)
        check_signature(request, known_device(member).key)
        return request

    def report(self, plan: Plan | None, cohorts: int | None, refusals: Mapping[str, int]) -> bytes:
        report = EdgeReport(
            federation=self.head.federation,
            edge=self.id,
            sent=int(self._clock() * 1000),
            plan=plan.id if plan else b"",
            updates=self.update_count() if plan else 0,
            cohorts=cohorts,
            refusals=tuple(RefusalCount(*entry) for entry in sorted(refusals.items())),
        )
        return encode(sign(report, self._key))
