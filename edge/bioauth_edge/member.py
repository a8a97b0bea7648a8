"""A wearer as a member of a federation. Only what trains or spends budget imports torch."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from bioauth import Authenticator, Recording, UnlockedKey
from bioauth.internal.errors import InputError, UnknownUser
from bioauth.internal.keys import sign_reserved
from bioauth_edge import erasure
from bioauth_edge.erasure import ErasureReport
from bioauth_edge.fingerprints import SeenSignals
from bioauth_edge.genuine_beats import harvest
from bioauth_edge.membership import Home, Membership
from bioauth_edge.roaming import RoamingClient, reachable_url
from bioauth_edge.training_data import StoredBeats, TrainingData
from bioauth_protocol.erasure_request import LEVELS
from bioauth_protocol.errors import Refused
from bioauth_protocol.http.client import Client
from bioauth_protocol.http.invite_token import InviteToken
from bioauth_protocol.http.login import login_message
from bioauth_protocol.wire import digest

if TYPE_CHECKING:
    from bioauth_edge.edge_client import Link

MAX_DAYS = 365
_DAY = 24 * 3600
_NOT_NOW = ("wrong_round", "round_closed", "round_full", "not_selected", "unknown_key", "edge_lost")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0

Status = Literal["synced", "no_round", "sent", "verified", "no_sum"]


@dataclass(frozen=True)
class TrainingRecording:
    id: str
    beats: int
    expires: float
    """Seconds since 1970."""
    epsilon: float
    local_epsilon: float


@dataclass(frozen=True)
class TrainingReport:
    status: Status
    message: str
    round: int
    devices: int
    """In the round's sum, once it is verified."""
    installed: bool
    """Whether this call installed a model."""
    epsilon: float
    """Like `local_epsilon`, for all that this wearer ever sent, from whichever recordings."""
    local_epsilon: float


class Member:
    """An enrolled wearer's part in a federation. Its state lives in the authenticator's store.

    Whatever needs the key takes a fresh `probe` or the `recovery_code`, as `unlock` does.
    """

    def __init__(self, authenticator: Authenticator, user: str) -> None:
        if not isinstance(authenticator, Authenticator):
            raise InputError("Pass the Authenticator in which the wearer is enrolled.")
        self._auth, self._user, self._verifier = authenticator, user, authenticator._verifier
        store = self._verifier.store
        self._home = Home(store._folder, store.secret, user)
        # Being forgotten erases the enrolment first, and the record has yet to be collected.
        if not (self._home.membership() or self._home.records()):
            authenticator.public_key(user)

    @property
    def id(self) -> str:
        """How servers and their operators know this wearer: the SHA-256 of the public key."""
        return digest(self._auth.public_key(self._user)).hex()

    @property
    def model(self) -> Path | None:
        """The model that the federation has released, if any. A new `Authenticator` opens it."""
        return self._home.model if self._home.model.exists() else None

    def join(
        self,
        invite: str,
        probe: Recording | None = None,
        *,
        recovery_code: str | None = None,
        sensitivity: str = "normal",
        epsilon: float | None = None,
        local_epsilon: float | None = None,
        min_cohort: int | None = None,
        privacy_unit: str | None = None,
        reveals: str | None = None,
        min_helpers: int | None = None,
        helpers: Sequence[str] = (),
    ) -> TrainingReport:
        """Register the wearer's key. The other options override the tier that `sensitivity` names.

        Calling it again with the same invite is harmless, and changes the policy.

        Every round must keep the independent helpers that the invite pins. `min_helpers` demands
        so many of them, and `helpers` demands these, by the ids that their own operators publish.
        """
        from bioauth_edge import edge_client

        token = InviteToken.from_text(invite)
        limits = edge_client.chosen_limits(
            sensitivity,
            epsilon=epsilon,
            local_epsilon=local_epsilon,
            min_cohort=min_cohort,
            privacy_unit=privacy_unit,
            reveals=reveals,
            min_helpers=min_helpers,
            helpers=edge_client.helper_ids(helpers),
        )
        url = reachable_url(token.url)
        with Client(url) as client, self._unlock(probe, recovery_code) as key:
            edge_client.join(self._home, client, token, limits, key)
        return self.sync()

    def add_recording(self, recording: Recording, *, days: float = 30) -> str:
        """Keep the wearer's beats from `recording` for training, and return their id."""
        if not (isinstance(days, int | float) and 0 < days <= MAX_DAYS):
            raise InputError(f"Training data is kept for more than 0 and at most {MAX_DAYS} days.")
        found = harvest(self._verifier, self._user, recording)
        home, secret = self._home, self._verifier.store.secret
        with self._training_data() as training_data:
            seen = SeenSignals(home.shared / "seen", secret, bytes.fromhex(home.folder.name))
            name, now = seen.identify(recording, found.channel), time.time()
            training_data.put(StoredBeats(name, found.anchor, found.beats, now, now + days * _DAY))
        return name

    def recordings(self) -> list[TrainingRecording]:
        """The training data, oldest first, with what each recording has spent."""
        from bioauth_edge.device_state import Journal
        from bioauth_edge.ledger import spent
        from bioauth_edge.policy import Policy

        entries, membership = self._entries(), self._home.membership()
        delta = membership.limits.delta if membership else Policy.delta
        with Journal(self._home.folder).locked() as memory:
            costs = [spent(memory.ledger.of(entry.id), delta) for entry in entries]
        return [
            TrainingRecording(each.id, len(each.beats), each.expires, c.epsilon, c.local_epsilon)
            for each, c in zip(entries, costs, strict=True)
        ]

    def remove_recordings(self, ids: list[str] | None = None) -> list[str]:
        """Erase these recordings, or all, and return their ids. What they spent stays spent."""
        with self._training_data() as training_data:
            names = (
                training_data.ids() if ids is None else [ids] if isinstance(ids, str) else list(ids)
            )
            training_data.remove(names)
        return names

    def sync(self) -> TrainingReport:
        """Verify the rounds that were missed, and install the released model. It needs no key."""
        with self._link() as link:
            self._entries()  # so that expired data goes even if the device never trains
            link.catch_up()
            link.send_requests()
            return _report(link, "synced", f"Verified {link.device.head.length} records.")

    def train(
        self, probe: Recording | None = None, *, recovery_code: str | None = None, wait: float = 0
    ) -> TrainingReport:
        """Take part in the open round, waiting up to `wait` seconds for one and for its result.

        It is safe to repeat: a round is charged once, and sending again needs no key.
        """
        deadline = _deadline(wait)
        with self._link() as link:
            link.send_requests()
            for _ in _polls(deadline):
                link.catch_up()
                try:
                    plan = link.take_part(
                        self._entries(), lambda: self._unlock(probe, recovery_code)
                    )
                    break
                except Refused as refusal:
                    if refusal.code not in _NOT_NOW:
                        raise
                    reason = _why_not_now(refusal)
            else:
                return _report(link, "no_round", reason)

            for _ in _polls(deadline):
                link.catch_up()
                if result := link.result_of(plan):
                    break
            else:
                return _report(link, "sent", f"The edge server holds round {plan.round}'s update.")
            if link.device.head.erased > plan.index:
                text = f"Round {plan.round} has ended, and an erasure has since deleted its sum."
                return _report(link, "sent", text, plan.round)
            if result.opening is None:
                text = f"Round {plan.round} ended with no cohort counted. The model is unchanged."
                return _report(link, "no_sum", text, plan.round)
            devices = result.opening.devices
            text = f"Verified round {plan.round}, a sum of {devices} updates."
            return _report(link, "verified", text, plan.round, devices)

    def forget(
        self,
        level: str = "device",
        probe: Recording | None = None,
        *,
        recovery_code: str | None = None,
        recordings: Sequence[str] = (),
        fedur: bool = False,
        noised: bool = True,
        via: str | None = None,
        wait: float = 0,
    ) -> ErasureReport:
        """Ask the federation for an erasure.

        By a deadline that the signed record states, the model is rewound to before this device
        first contributed, and the sums that held its data are deleted. Repeat the call until the
        report's status is "done": that is safe, and needs no key.

        Args:
            level: "recordings", "device" or "person". The last two also revoke the key and erase
                the enrolment, at once.
            probe: A fresh recording, to unlock the key the first time.
            recovery_code: Or else the recovery code.
            recordings: For the level "recordings": their ids.
            fedur: Also send a FedUR ascent, which changes the model ahead of the rewind. It is
                approximate, needs the extra `train`, and spends the privacy reserve.
            noised: If False, send that ascent with no noise. Both servers can then read it.
            via: The URL of an edge server or the central server, if no known one answers.
            wait: How many seconds to wait for the record.

        Returns:
            How far the erasure has got, and the record's path once it has come.

        Raises:
            InputError: The level is unknown, or doesn't fit `recordings`; or the key is needed.
            Refused: The wearer is in no federation.
        """
        ids, deadline = [recordings] if isinstance(recordings, str) else recordings, _deadline(wait)
        if level not in LEVELS or (level == "recordings") != bool(ids):
            raise InputError("Forget 'recordings', with their ids, or a 'device' or a 'person'.")
        home = self._home
        if home.membership() is None and home.records() and not self._is_enrolled():
            return erasure.report(home)
        with self._link(erasure.routed(home, via)) as link:
            if not link.device.is_leaving:
                unlock = partial(self._unlock, probe, recovery_code)
                erasure.sign_request(
                    link, self._entries(), unlock, level=level, ids=ids, fedur=fedur, noised=noised
                )
            erasure.erase_locally(link, home, self._auth, self._user)
            return erasure.wait_for_record(link, home, _polls(deadline))

    def login(
        self,
        challenge: str,
        probe: Recording | None = None,
        *,
        audience: str,
        recovery_code: str | None = None,
        identity_epsilon: float | None = None,
    ) -> dict[str, object]:
        """The proof for the app's back end, as JSON. Nothing is sent from here.

        `audience` must come from the app itself, never from whoever gave the challenge.
        `identity_epsilon` adds a noised embedding, at that cost, for a server that asks for one.
        """
        login_message(audience, challenge)
        membership, embedding = self._membership(), None
        if identity_epsilon is not None and probe is None:
            raise InputError("The identity check needs a probe.")
        with self._unlock(probe, recovery_code) as key:
            if identity_epsilon is not None and probe is not None:
                from bioauth_edge.identity import paid_embedding

                embedding = paid_embedding(
                    self._home, membership, self._verifier, self._user, probe, identity_epsilon
                )
            signature = sign_reserved(key, login_message(audience, challenge, embedding))
        proof: dict[str, object] = {"device": self.id, "signature": signature.hex()}
        return proof if embedding is None else {**proof, "embedding": embedding}

    def _unlock(self, probe: Recording | None, recovery_code: str | None) -> UnlockedKey:
        if probe is None and recovery_code is None:
            raise InputError(
                "This needs the wearer's key. Pass a fresh recording, or the recovery code.",
                code="key_needed",
            )
        return self._auth.unlock(self._user, probe, recovery_code=recovery_code)

    def _is_enrolled(self) -> bool:
        try:
            return bool(self.id)
        except UnknownUser:
            return False

    def _membership(self) -> Membership:
        membership = self._home.membership()
        if membership is None or membership.device.hex() != self.id:
            raise Refused(
                "not_joined", "This wearer's key is in no federation. Join with an invite."
            )
        return membership

    @contextmanager
    def _link(self, membership: Membership | None = None) -> Iterator["Link"]:
        membership = membership or self._membership()
        from bioauth_edge.edge_client import Link

        with RoamingClient(self._home, membership) as client:
            yield Link(self._home, membership, client)

    @contextmanager
    def _training_data(self) -> Iterator[TrainingData]:
        public_key = self._auth.public_key(self._user)
        with self._home.locked():
            yield TrainingData(self._home.training, self._verifier.store.secret, public_key)

    def _entries(self) -> list[StoredBeats]:
        with self._training_data() as training_data:
            return training_data.entries(time.time())


def _deadline(wait: float) -> float:
    if not (isinstance(wait, int | float) and 0 <= wait < math.inf):
        raise InputError("The wait must be a number of seconds, from 0.")
    return time.monotonic() + wait


def _polls(deadline: float) -> Iterator[None]:
    """Once at least, and then ever less often until the deadline."""
    pause = _FIRST_PAUSE
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(1.3 * pause, _LONGEST_PAUSE)
        yield


def _why_not_now(refusal: Refused) -> str:
    if refusal.code == "unknown_key":
        return "The open round began before this device joined. It can take part in the next."
    return "No round is open." if refusal.code == "wrong_round" else str(refusal)


def _report(
    link: "Link", status: Status, message: str, number: int | None = None, devices: int = 0
) -> TrainingReport:
    spent = link.device.spent()
    number = link.device.head.round if number is None else number
    return TrainingReport(
        status, message, number, devices, link.installed, spent.epsilon, spent.local_epsilon
    )
