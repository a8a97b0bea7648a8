"""Enrol wearers, recognise them, and sign with the keys that their pulses unlock."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, cast

from bioauth._authentication.capture import Capture
from bioauth._authentication.monitor import Monitor
from bioauth._authentication.probe import Probe, analyse_enrollment
from bioauth._authentication.verifier import PulseVerifier, without_failures
from bioauth._keys.layout import installed_model
from bioauth._keys.lockout import Lockout
from bioauth._keys.recovery import unwrap_with_code, wrap_with_new_code
from bioauth._keys.signing import UnlockedKey, require_app_message
from bioauth._keys.store import Store
from bioauth._keys.templates import MAX_TEMPLATES, with_template
from bioauth._keys.wearer import Wearer, canonical_name
from bioauth._signal.recording import Recording
from bioauth.internal.errors import InputError, LockedOut, NotRecognized
from bioauth.internal.model import Model, ModelSource

_DEFAULT_LOCKOUT = Lockout()


@dataclass(frozen=True)
class Enrollment:
    public_key: bytes
    """A P-256 SubjectPublicKeyInfo, in DER."""
    recovery_code: str = field(repr=False)
    """The fallback factor. The store can't show it again."""


@dataclass(frozen=True)
class Decision:
    """True if the wearer was recognised. It has no score, which would guide a guesser."""

    accepted: bool
    reason: Literal["match", "mismatch", "locked_out"]
    retry_after: float = 0.0
    """Seconds until the pulse can be tried again."""

    def __bool__(self) -> bool:
        return self.accepted


class Authenticator:
    """The wearers in one folder, which threads and processes may share.

    `model` is an ONNX file; None is the one that a federation installed, or else the shipped one.
    `device_secret` is 32 random bytes from the app's keystore; without it, one is kept in a 0600
    file in the folder. `lockout=None` allows unlimited attempts. `update_templates` learns one
    more template from strict matches.
    """

    def __init__(
        self,
        store: str | os.PathLike[str],
        *,
        model: ModelSource | Model = None,
        device_secret: bytes | None = None,
        lockout: Lockout | None = _DEFAULT_LOCKOUT,
        update_templates: bool = False,
    ) -> None:
        if not isinstance(store, str | os.PathLike) or not os.fspath(store):
            raise InputError("The store must be the path of a folder.")
        if not isinstance(lockout, Lockout | None):
            raise InputError("Pass lockout=Lockout(...), or None to turn it off.")
        folder = Path(store).absolute()
        if model is None and installed_model(folder).is_file():
            model = installed_model(folder)
        self._model = Model.load(model)
        self._store = Store(folder, device_secret)
        self._verifier = PulseVerifier(self._store, self._model, lockout, update_templates)

    def enroll(self, user: str, recording: Recording | Sequence[Recording]) -> Enrollment:
        """Give `user` a new key, from a minute of still pulse, or from several such sittings."""
        return self._enroll(user, recording, None)

    def _enroll(
        self,
        user: str,
        recording: Recording | Sequence[Recording],
        show: Callable[[Enrollment], None] | None,
    ) -> Enrollment:
        """`show` runs when only the rename is left. If it raises, nobody is enrolled."""
        name = self._unused_name(user)
        several = isinstance(recording, list | tuple)
        sittings = cast("Sequence[Recording]", recording if several else [recording])
        if not 1 <= len(sittings) <= MAX_TEMPLATES:
            raise InputError(f"Enrol from 1 to {MAX_TEMPLATES} recordings, not {len(sittings)}.")
        first = analyse_enrollment(self._model, sittings[0], None)
        template, key = self._verifier.new_template(first.embedding, None, trusted=True)
        templates = [template]
        for sitting in sittings[1:]:
            embedding = analyse_enrollment(self._model, sitting, first.channel).embedding
            templates.append(self._verifier.new_template(embedding, key, trusted=True)[0])
        code, recovery = wrap_with_new_code(key, self._store.secret)
        enrollment = Enrollment(UnlockedKey(key).public_key, code)
        with self._store.locked():
            self._unused_name(name)
            wearer = Wearer(name, enrollment.public_key, recovery, first.channel, tuple(templates))
            self._verifier.save(None, wearer, partial(show, enrollment) if show else None)
        return enrollment

    def verify(self, user: str, probe: Recording) -> Decision:
        """Is this `user`'s pulse? An unusable signal raises `SignalError`, and is no failure."""
        try:
            self._verifier.attempt(user, self._probe(user, probe))
        except LockedOut as error:
            return Decision(False, "locked_out", error.retry_after)
        except NotRecognized:
            return Decision(
                False, "mismatch", self._verifier.seconds_to_wait(self._store.read(user))
            )
        return Decision(True, "match")

    def sign(self, user: str, probe: Recording, message: bytes) -> bytes:
        """A DER ECDSA P-256/SHA-256 signature. Raises `NotRecognized` for another pulse."""
        message = require_app_message(message)
        with self.unlock(user, probe) as key:
            return key.sign(message)

    def unlock(
        self, user: str, probe: Recording | None = None, *, recovery_code: str | None = None
    ) -> UnlockedKey:
        """The key, for a `with` block, from a pulse or the recovery code, which ends a lockout."""
        if probe is not None and recovery_code is None:
            return UnlockedKey(self._verifier.attempt(user, self._probe(user, probe)))
        if probe is not None or recovery_code is None:
            raise InputError("Pass either a probe or recovery_code=.")
        return UnlockedKey(self._verifier.unlock_with_code(user, recovery_code))

    def refresh(self, user: str, recording: Recording, *, recovery_code: str | None = None) -> None:
        """Add a template for the same key.

        Without the recovery code, 30 s or more of the recording must match strictly.
        """
        if recovery_code is None:
            self._verifier.add_on_strict_matches(user, self._probe(user, recording))
            return
        analysis = analyse_enrollment(self._model, recording, self._store.read(user).channel)
        with self._store.locked():
            wearer, key = self._recover(user, recovery_code)
            template, _ = self._verifier.new_template(analysis.embedding, key, trusted=True)
            self._verifier.save(wearer, without_failures(with_template(wearer, template)))

    def capture(self, user: str, *, rate: float | None = None, seconds: float = 60.0) -> Capture:
        """Collect `seconds` of usable pulse from a stream, for `enroll` or `refresh`."""
        channel = self._store.read(user).channel if user in self._store else None
        return Capture(self._model, channel, rate, seconds)

    def monitor(self, user: str, *, rate: float | None = None) -> Monitor:
        """Hold `user`'s key for as long as a stream shows their pulse."""
        return Monitor(self._verifier, user, rate)

    def rotate_recovery_code(self, user: str, *, recovery_code: str) -> str:
        """Replace the recovery code, and return the new one. The key stays."""
        return self._rotate_recovery_code(user, recovery_code, None)

    def _rotate_recovery_code(
        self, user: str, recovery_code: str, show: Callable[[str], None] | None
    ) -> str:
        """`show` runs when only the rename is left. If it raises, the old code stays."""
        with self._store.locked():
            wearer, key = self._recover(user, recovery_code)
            code, recovery = wrap_with_new_code(key, self._store.secret)
            updated = without_failures(replace(wearer, recovery=recovery))
            self._verifier.save(wearer, updated, partial(show, code) if show else None)
        return code

    def public_key(self, user: str) -> bytes:
        return self._store.read(user).public_key

    def users(self) -> list[str]:
        return [wearer.name for wearer in self._store.everyone()]

    def remove(self, user: str) -> None:
        """Erase the enrolment and any training beats. Enrolling again gives an unrelated key."""
        with self._store.locked():
            self._store.delete(user)
            self._store.drop_unused_models()

    def _probe(self, user: str, recording: Recording) -> Probe:
        return Probe(recording, self._store.read(user).channel)

    def _recover(self, user: str, recovery_code: str) -> tuple[Wearer, bytes]:
        wearer = self._store.read(user)
        return wearer, unwrap_with_code(wearer.recovery, recovery_code, self._store.secret)

    def _unused_name(self, user: str) -> str:
        if user in self._store:
            raise InputError(
                f"{user!r} is enrolled already. Refresh them, or remove them for a new key.",
                code="already_enrolled",
            )
        return canonical_name(user)
