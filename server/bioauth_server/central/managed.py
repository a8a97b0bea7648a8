"""The central server as an operator runs it: from a folder with a config, with people to admit."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import sqlalchemy as sql

from bioauth.internal.arrays import Tensors
from bioauth.internal.errors import InputError
from bioauth.internal.files import write_atomically
from bioauth_models.strategies.base import classes_in
from bioauth_models.strategies.serving import check_terms
from bioauth_models.tasks import Task, get_task
from bioauth_protocol.errors import Refused, StateError
from bioauth_protocol.http.invite_token import InviteToken
from bioauth_protocol.records import EdgeRegistration, Join, Revocation
from bioauth_protocol.wire import digest, encode
from bioauth_server.central.config import TOKEN_FILE, Config
from bioauth_server.central.directory import Directory, EdgeAddress
from bioauth_server.central.distillation_data import read_examples
from bioauth_server.central.invites import Invites
from bioauth_server.central.server import CentralServer
from bioauth_server.central.unlearning import RecoveryRules
from bioauth_server.storage.log import Log

_MIN_TOKEN_LENGTH = 32


@dataclass(frozen=True)
class Invitation:
    token: str
    edge: str
    url: str
    label: int


def task_of(config: Config) -> Task:
    task = get_task(config.task, config.strategy)
    check_terms(task.strategy, config.privacy.terms)
    return task


def write_operator_token(folder: Path) -> None:
    write_atomically(folder / TOKEN_FILE, secrets.token_hex(32).encode() + b"\n", private=True)


class ManagedCentralServer(CentralServer):
    def __init__(
        self,
        folder: Path,
        config: Config,
        *,
        first_state: Tensors | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.folder, self.config, self.clock, self.task = folder, config, clock, task_of(config)
        url = config.database_url or None
        super().__init__(folder, self.task, first_state=first_state, database_url=url, clock=clock)
        rules = RecoveryRules(config.forgetting.tolerance)
        if examples := config.forgetting.examples:
            reader = partial(read_examples, folder / examples, roster=self.task.name == "roster")
            rules = replace(rules, examples=reader)
        self.erasures.rules = rules

    @contextmanager
    def reading(self) -> Iterator[sql.Connection]:
        with self._database.reading() as connection:
            yield connection

    def operator_token(self) -> bytes:
        """Read afresh each time, so that replacing the file shuts the old token out."""
        token = (self.folder / TOKEN_FILE).read_bytes().strip()
        if len(token) < _MIN_TOKEN_LENGTH:
            raise StateError(f"{TOKEN_FILE} must hold {_MIN_TOKEN_LENGTH} or more random letters.")
        return token

    def add_edge(self, public_key: bytes, url: str, name: str | None = None) -> EdgeAddress:
        """Register an edge server, or change the address or name of one."""
        with self._database.writing() as connection:
            log = Log(connection)
            if public_key not in log.head().edges:
                self._append(log, EdgeRegistration(key=public_key))
            return Directory(connection).describe_edge(digest(public_key), url, name)

    def invitations(
        self,
        count: int,
        *,
        seconds: float,
        edge: str | None = None,
        group: int = 0,
        replaces: bytes | None = None,
    ) -> list[Invitation]:
        """Invites, dealt to the emptiest edge servers. A replaced device is revoked with that."""
        with self._database.writing() as connection:
            directory, now = Directory(connection), self.clock()
            servers = _named(directory.edges(), edge)
            if replaces is None:
                labels = self._labels(directory, count, group)
            else:
                self._revoke_device(Log(connection), replaces, count)
                spent = directory.spent_invites(replaces)
                labels = [spent[0].label if spent else self._labels(directory, 1, group)[0]]
                servers = [
                    each for each in servers if spent and each.id == spent[0].edge
                ] or servers
            invites, load = Invites(connection, self._keys, self.federation), directory.load(now)
            made = []
            for label in labels:
                server = min(servers, key=lambda each: load.get(each.id, 0))
                load[server.id] = load.get(server.id, 0) + 1
                invite = invites.issue(label=label, expires=int(now + seconds))
                directory.assign(invite.id, server.id, label)
                token = InviteToken(encode(invite), server.url, server.id).to_text()
                made.append(Invitation(token, server.name, server.url, label))
            return made

    def cancel_invites(self) -> int:
        with self._database.writing() as connection:
            return Directory(connection).cancel_invites()

    def _revoke_device(self, log: Log, device: bytes, count: int) -> None:
        member = log.member(device)
        if count != 1:
            raise InputError("A lost device is replaced by exactly one invite.")
        if member is None or member.role != Join.TYPE:
            raise Refused("unknown_key", "No device has that id.")
        if member.revoked is None:
            self._append(log, Revocation(member=device))

    def _labels(self, directory: Directory, count: int, group: int) -> list[int]:
        """A fleet's invites carry their group, and a roster's each take a free row."""
        rows, is_roster = classes_in(self.state), self.task.name == "roster"
        if group >= (1 if is_roster else rows):
            raise InputError(f"There is no group {group}. 'bioauth init --groups' declares them.")
        if not is_roster:
            return [group] * count
        removed = self.head.removed
        taken = directory.labels_in_use(self.clock()).union(removed)
        free = list(islice((row for row in range(rows + len(removed)) if row not in taken), count))
        if len(free) < count:
            raise Refused("roster_full", f"Only {len(free)} of the roster's {rows} rows are free.")
        return free


def _named(servers: list[EdgeAddress], name: str | None) -> list[EdgeAddress]:
    reachable = [server for server in servers if server.url]
    chosen = [server for server in reachable if name in (None, server.name, server.id.hex())]
    if not chosen:
        names = ", ".join(server.name for server in reachable) or "none; run 'bioauth add-edge'"
        raise Refused("unknown_edge", f"There is no such edge server. Registered: {names}.")
    return chosen
