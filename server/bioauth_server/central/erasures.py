"""Taking requests to be forgotten, and carrying them out between rounds."""

import threading
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import sqlalchemy as sql

from bioauth.internal.errors import InputError
from bioauth_models.tasks import Task
from bioauth_models.unlearning import get_unlearner
from bioauth_models.unlearning.recovery import without_momentum
from bioauth_protocol.attachments import (
    ATTACHMENTS_FOLDER,
    Attachments,
    decode_state,
    encode_state,
)
from bioauth_protocol.chain import Head
from bioauth_protocol.erasure_request import open_request, row_of
from bioauth_protocol.errors import Refused
from bioauth_protocol.log_copy import attachments_of
from bioauth_protocol.records import Erasure, Genesis, Record, Revocation, decode_record
from bioauth_protocol.registry import RegisteredDevice, known_device, revoked_key
from bioauth_protocol.signing import check_signature
from bioauth_protocol.wire import canonical_json, decode, digest
from bioauth_server.central import labels, unlearning
from bioauth_server.central.erasure_queue import Order, Orders
from bioauth_server.central.unlearning import RecoveryRules, Unlearned
from bioauth_server.storage.database import Database
from bioauth_server.storage.log import Log

RECORDING_REQUESTS_A_DAY = 3
"""For one device. Each lets it move the model, and costs everyone the releases so far."""
_DAY = 24 * 3600


class Erasures:
    """Every method commits before it returns, and may be repeated."""

    def __init__(
        self,
        folder: Path,
        database: Database,
        task: Task,
        append: Callable[[Log, Record], bytes],
        clock: Callable[[], float],
    ) -> None:
        self.rules = RecoveryRules()
        self._database, self._append, self._clock = database, append, clock
        self._unlearner = get_unlearner(task)
        self._orders = Orders(folder / "erasures")
        self._files = Attachments(folder / ATTACHMENTS_FOLDER)
        self._done: dict[bytes, Erasure] = {}
        self._read_to = 0
        self._settling, self._reading = threading.Lock(), threading.Lock()
        with database.writing() as connection:
            self._delete_the_erased(Log(connection))

    @property
    def waiting(self) -> int:
        return len(self._orders)

    def record(self, order: bytes) -> Erasure | None:
        """An order's record, once it has been carried out."""
        with self._database.reading() as connection:
            return self._records(Log(connection)).get(order)

    def request(self, message: bytes) -> bytes:
        """Take a device's request, and return the order's id. A key that leaves is revoked now."""
        request, ascent = open_request(message)
        with self._database.reading() as connection:  # strangers mustn't get the write lock
            check_signature(request, _device(Log(connection), request.device).key)
        with self._database.writing() as connection:
            log = Log(connection)
            head, member = log.head(), _device(log, request.device)
            if request.federation != head.federation:
                raise Refused("wrong_federation", "The request is for another federation.")
            if request.order in self._orders or request.order in self._records(log):
                return request.order
            state, unlearner = decode_state(self._files.get(head.state)), self._unlearner
            if ascent is not None and len(ascent) != (unlearner and unlearner.size(state)):
                raise Refused("bad_ascent", "The ascent doesn't fit this federation's model.")
            # A revoked key may be a thief's, so it can speak for nothing but itself.
            trusted, level, label = member.revoked is None, request.level, None
            if level == "recordings":
                self._check_may_ask(log, member)
            elif level == "person" and not trusted:
                level = "device"
            elif level == "person" and unlearner and unlearner.rows(state):
                label = labels.label_of(connection, member.id)
            order = Order(
                id=request.order,
                received=int(self._clock()),
                level=level,
                devices=(member.id,),
                label=label,
                trusted=trusted,
            )
            self._orders.put(self._shut_out(connection, order), message)
        return order.id

    def order(
        self, *, device: bytes | None = None, label: int | None = None, retrain: bool
    ) -> bytes:
        """The operator's, for a device that can't ask or for a roster's person. Returns its id."""
        if (device is None) == (label is None):
            raise InputError("Name either a device or a person's label.")
        name = digest(canonical_json(["operator", device and device.hex(), label, retrain]))
        with self._database.writing() as connection:
            log = Log(connection)
            if name in self._orders or name in self._records(log):
                return name
            if label is not None:
                self._check_label(log.head(), label)
            order = Order(
                id=name,
                received=int(self._clock()),
                level="person" if device is None else "device",
                devices=() if device is None else (_device(log, device).id,),
                label=label,
                retrain=retrain,
            )
            self._orders.put(self._shut_out(connection, order), b"")
        return name

    def settle(self) -> list[Erasure]:
        """Carry out what is waiting. An open round may hold the same data, so it must end first."""
        with self._settling:
            done = [self._carry_out(order) for order in self._orders.waiting()]
        return [record for record in done if record]

    def _carry_out(self, order: Order) -> Erasure | None:
        with self._database.reading() as connection:
            log = Log(connection)
            head, record = log.head(), self._records(log).get(order.id)
        if record is None:
            if head.plan:
                return None
            draft, state = self._draft(order, head)  # takes seconds, so under no lock
            with self._database.writing() as connection:
                log = Log(connection)
                if log.head().plan or log.head().state != head.state:
                    return None
                devices = self._shut_out(connection, order).devices
                self._files.put(state)
                record = decode(Erasure, self._append(log, replace(draft, devices=devices)))
        # Only after the commit. The order goes last, so that a crash leaves it to be finished.
        with self._database.writing() as connection:
            self._delete_the_erased(Log(connection))
            self._orders.remove(order)
        return record

    def _draft(self, order: Order, head: Head) -> tuple[Erasure, bytes]:
        message, unlearner = self._orders.message(order), self._unlearner
        request, ascent = open_request(message) if message else (None, None)
        with self._database.reading() as connection:
            first = decode(Genesis, Log(connection).lines(0, 1)[0]).state
            own = order.label
            if own is None:
                own = labels.label_of(connection, order.devices[0])
        state, present = decode_state(self._files.get(head.state)), own not in head.removed
        has_rows = bool(unlearner and unlearner.rows(state))
        usable = order.trusted and present and (own is not None or not has_rows)
        label = order.label if present else None
        if order.retrain:
            removed = head.removed if label is None else (*head.removed, label)
            result = unlearning.restarted(unlearner, decode_state(self._files.get(first)), removed)
        elif unlearner and label is not None:
            result = Unlearned(
                unlearner.without_row(state, row_of(label, head.removed)), "row-removed"
            )
        elif unlearner and ascent is not None and usable:
            result = unlearning.ascended(
                unlearner, state, ascent, own or 0, head.removed, self.rules
            )
        else:
            result = Unlearned(without_momentum(state), "none")
        keeps_row = has_rows and present and label is None
        encoded = encode_state(result.state)
        draft = Erasure(
            order=order.id,
            time=int(self._clock()),
            level=order.level,
            label=label,
            request=request,
            method=result.method,
            gate=result.gate,
            state=digest(encoded),
            remains=unlearning.remains(result, request, keeps_row=keeps_row),
        )
        return draft, encoded

    def _shut_out(self, connection: sql.Connection, order: Order) -> Order:
        """Revoke every device that is leaving, and return the order with all of them named."""
        log, devices = Log(connection), order.devices
        if order.label is not None:
            labels.cancel_invites(connection, order.label)
            devices = tuple(sorted({*devices, *labels.devices_of(connection, order.label)}))
        for device in () if order.level == "recordings" else devices:
            if _device(log, device).revoked is None:
                self._append(log, Revocation(member=device))
        return replace(order, devices=devices)

    def _check_may_ask(self, log: Log, member: RegisteredDevice) -> None:
        if member.revoked is not None:
            raise revoked_key()
        since = self._clock() - _DAY
        asked: list[Order | Erasure] = [
            *self._orders.waiting(),
            *(record for record in self._records(log).values() if record.time > since),
        ]
        if sum(member.id in each.devices for each in asked) >= RECORDING_REQUESTS_A_DAY:
            raise Refused(
                "too_many_requests",
                f"A device may ask to forget recordings {RECORDING_REQUESTS_A_DAY} times a day. "
                "The request is kept on the device: send it again tomorrow.",
            )

    def _check_label(self, head: Head, label: int) -> None:
        state, unlearner = decode_state(self._files.get(head.state)), self._unlearner
        count = (unlearner.rows(state) if unlearner else 0) + len(head.removed)
        if count == 0:
            raise InputError(
                "Only a roster knows people. In a fleet, forget each of their devices."
            )
        if not 0 <= label < count:
            raise InputError(f"This roster's labels run from 0 to {count - 1}.")

    def _records(self, log: Log) -> dict[bytes, Erasure]:
        with self._reading:
            if log.head().erased > self._read_to:
                for line in log.lines_of(Erasure, start=self._read_to + 1):
                    record = decode(Erasure, line)
                    self._done[record.order], self._read_to = record, record.index
            return dict(self._done)

    def _delete_the_erased(self, log: Log) -> None:
        if (head := log.head()).erased:
            lines = chain(log.lines(0, 1), log.lines(head.erased, head.length))
            self._files.keep_only(attachments_of(map(decode_record, lines)))


def _device(log: Log, device: bytes) -> RegisteredDevice:
    return known_device(log.member(device))
