"""The open round's running sums.

Updates fill blocks of half the largest cohort. Cohorts pair the blocks from the last one back, so
a part-filled block always joins a full one, and no update is stranded in a cohort below k.
"""

import sqlalchemy as sql

from bioauth_protocol.crypto import ciphertext
from bioauth_protocol.crypto.ciphertext import Coefficients
from bioauth_protocol.errors import Refused
from bioauth_protocol.messages import MAX_COHORTS, Receipt
from bioauth_protocol.records import MAX_MIN_COHORT, Plan
from bioauth_protocol.wire import decode, encode
from bioauth_server.storage.tables import table

_BLOCK_SIZE = MAX_MIN_COHORT
_RECEIPTS = table("receipts", "device", "block", "message")
_BLOCKS = table("blocks", "number", "size", "ciphertext")


class RunningSums:
    """Within one transaction."""

    def __init__(self, connection: sql.Connection, plan: Plan) -> None:
        self._connection = connection
        self._plan = plan

    def receipt_of(self, device: bytes) -> bytes | None:
        query = sql.select(_RECEIPTS.c.message).where(_RECEIPTS.c.device == device)
        message: bytes | None = self._connection.scalar(query)
        return message

    def update_count(self) -> int:
        query = sql.select(_BLOCKS.c.number, _BLOCKS.c.size).order_by(_BLOCKS.c.number.desc())
        last = self._connection.execute(query.limit(1)).first()
        return int(last.number * _BLOCK_SIZE + last.size) if last else 0

    def cohort_count(self) -> int:
        updates = self.update_count()
        return -(-updates // (2 * _BLOCK_SIZE)) if updates >= self._plan.terms.min_cohort else 0

    def add(self, receipt: Receipt, update: Coefficients) -> None:
        number, size = divmod(self.update_count(), _BLOCK_SIZE)
        if number >= 2 * MAX_COHORTS:
            raise Refused("round_full", "This edge server can take no more updates this round.")
        if size:
            update = ciphertext.add(self._block(number), update)
        row = {"number": number, "size": size + 1, "ciphertext": ciphertext.to_bytes(update)}
        write = _BLOCKS.update().where(_BLOCKS.c.number == number) if size else _BLOCKS.insert()
        self._connection.execute(write.values(row))
        self._connection.execute(
            _RECEIPTS.insert().values(device=receipt.device, block=number, message=encode(receipt))
        )

    def cohort(self, number: int) -> tuple[tuple[Receipt, ...], bytes]:
        last = (self.update_count() - 1) // _BLOCK_SIZE - 2 * number
        total = self._block(last)
        if last:
            total = ciphertext.add(total, self._block(last - 1))
        query = sql.select(_RECEIPTS.c.message).where(_RECEIPTS.c.block.between(last - 1, last))
        messages = self._connection.scalars(query.order_by(_RECEIPTS.c.device))
        return tuple(decode(Receipt, message) for message in messages), ciphertext.to_bytes(total)

    def _block(self, number: int) -> Coefficients:
        query = sql.select(_BLOCKS.c.ciphertext).where(_BLOCKS.c.number == number)
        data = self._connection.execute(query).scalar_one()
        return ciphertext.from_bytes(data, self._plan.recipe.length)


def discard_sums(connection: sql.Connection) -> None:
    connection.execute(_RECEIPTS.delete())
    connection.execute(_BLOCKS.delete())
