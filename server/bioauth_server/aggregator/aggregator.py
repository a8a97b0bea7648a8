"""The edge server: it adds ciphertexts that it can't read. Bytes in, bytes out."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import sqlalchemy as sql

from bioauth._protocol.chain import unseen
from bioauth._protocol.errors import Refused
from bioauth._protocol.messages import Acknowledgement, Cohort, Receipt
from bioauth._protocol.records import Plan, Result
from bioauth._protocol.registry import revoked_key
from bioauth._protocol.signing import ServerKey, sign, verify_with_openssl
from bioauth._protocol.verification import check_receipt
from bioauth._protocol.wire import attach, detach, digest, encode
from bioauth._sealing import ciphertext
from bioauth_server.aggregator.sums import RunningSums, discard_sums
from bioauth_server.storage.database import Database
from bioauth_server.storage.log import Log, LogKeeper
from bioauth_server.storage.tables import table

_CLOSED = table("closed", "round", "cohorts")
_RELEASED = table("released", "number", "message")


class Aggregator(LogKeeper):
    """Every method commits before it returns, and may be called again with the same arguments."""

    def __init__(
        self,
        folder: Path,
        federation: bytes,
        *,
        database_url: str | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Open the edge server in `folder`. A new one makes its key, which needs registering."""
        migrations = Path(__file__).parent / "migrations"
        super().__init__(Database(folder / "edge.db", database_url, migrations=migrations))
        self._clock = clock
        key_file = folder / "keys" / "signing.pem"
        with self._database.writing() as connection:
            log = Log(connection)
            if log.federation() is None and not key_file.exists():
                ServerKey().save(key_file)
            log.pin(federation)
        self._key = ServerKey.load(key_file)
        self.public_key = self._key.public_key
        self.id = digest(self.public_key)

    def follow(self, lines: Iterable[bytes]) -> None:
        """Take in the central server's records: all of them or, if one is refused, none."""
        with self._database.writing() as connection:
            log = Log(connection)
            for record in unseen(log.head(), lines):
                log.append(record)
                if isinstance(record, Result):
                    discard_sums(connection)
                    connection.execute(_RELEASED.delete())
                    connection.execute(_CLOSED.delete())

    def submit(self, update: bytes) -> bytes:
        """Add a device's update to the round, and return a signed acknowledgement."""
        receipt, payload = detach(Receipt, update)
        # Checked under no lock, so that strangers' uploads can't hold up the devices'.
        with self._database.reading() as connection:
            plan = self._authenticate(Log(connection), receipt)
        if digest(payload) != receipt.ciphertext:
            raise Refused("bad_ciphertext", "The ciphertext isn't the one that the device signed.")
        coefficients = ciphertext.from_bytes(payload, plan.recipe.length)
        ciphertext.check_not_hollow(coefficients)

        with self._database.writing() as connection:
            sums = RunningSums(connection, Log(connection).head().open_plan(plan.id))
            earlier = sums.receipt_of(receipt.device)
            if earlier is None:
                self._check_still_admitting(connection, plan, receipt.device)
                sums.add(receipt, coefficients)
            elif earlier != encode(receipt):
                raise Refused("second_update", "This device already has an update in the round.")
        return encode(sign(Acknowledgement(receipt=digest(encode(receipt))), self._key))

    def release(self, round_number: int) -> Iterator[bytes]:
        """Stop admitting updates, and give the round's cohorts: none if there are fewer than k.

        They are built one at a time, and every later call gives the same bytes.
        """
        with self._database.writing() as connection:
            plan = Log(connection).head().open_plan()
            if plan.round != round_number:
                raise Refused("wrong_round", f"Round {plan.round} is open, not {round_number}.")
            count = connection.scalar(sql.select(_CLOSED.c.cohorts))
            if count is None:
                count = RunningSums(connection, plan).cohort_count()
                connection.execute(_CLOSED.insert().values(round=plan.round, cohorts=count))
        return (self._cohort(plan, number) for number in range(count))

    def update_count(self) -> int:
        """How many updates the open round has."""
        with self._database.reading() as connection:
            plan = Log(connection).head().plan
            return RunningSums(connection, plan).update_count() if plan else 0

    def _authenticate(self, log: Log, receipt: Receipt) -> Plan:
        head = log.head()
        plan = head.open_plan()
        head.edge_key(self.id)
        check_receipt(receipt, plan, self.id, log.member, verify_with_openssl)
        return plan

    def _check_still_admitting(self, connection: sql.Connection, plan: Plan, device: bytes) -> None:
        member = Log(connection).member(device)
        if member and member.revoked is not None:
            raise revoked_key()
        if self._clock() > plan.deadline or connection.execute(_CLOSED.select()).first():
            raise Refused("round_closed", f"Round {plan.round} has closed. Wait for the next.")

    def _cohort(self, plan: Plan, number: int) -> bytes:
        with self._database.writing() as connection:
            Log(connection).head().open_plan(plan.id)
            query = sql.select(_RELEASED.c.message).where(_RELEASED.c.number == number)
            message: bytes | None = connection.scalar(query)
            if message is None:
                receipts, total = RunningSums(connection, plan).cohort(number)
                cohort = Cohort(
                    plan=plan.id,
                    edge=self.id,
                    number=number,
                    receipts=receipts,
                    ciphertext=digest(total),
                )
                message = attach(sign(cohort, self._key), total)
                connection.execute(_RELEASED.insert().values(number=number, message=message))
        return message
