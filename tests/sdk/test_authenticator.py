import hashlib

import ecdsa
import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

import bioauth
from bioauth import (
    Authenticator,
    BioAuthError,
    InputError,
    InvalidSignature,
    Matcher,
    NotRecognized,
    Recording,
    SignalError,
    UnknownUser,
    verify_signature,
)
from bioauth.internal.synthetic import SyntheticPerson
from tests.sdk.toy import (
    NEW_TONES,
    RATE,
    STRANGER,
    WEARER,
    Device,
    flat,
    pulse,
    samples,
    toy_model,
)


@pytest.fixture
def device(tmp_path):
    return Device(tmp_path)


def test_the_shipped_model_signs_for_the_wearer_and_not_for_a_stranger(tmp_path):
    def recording(number, seconds):
        return Recording(SyntheticPerson.numbered(number).samples(seconds), rate=64.0)

    session, matcher, auth = recording(1, 70), Matcher(), Authenticator(tmp_path)
    template, probe = matcher.template(session.window(0, 60)), session.window(60, 70)
    others = [recording(number, 10) for number in range(2, 7)]
    stranger = min(others, key=lambda other: matcher.score(template, other))
    enrollment = auth.enroll("ada", session.window(0, 60))

    assert matcher.score(template, probe) > matcher.threshold > matcher.score(template, stranger)
    verify_signature(enrollment.public_key, b"nonce", auth.sign("ada", probe, b"nonce"))
    with pytest.raises(NotRecognized):
        auth.sign("ada", stranger, b"nonce")


def test_a_decision_gives_its_reason(device):
    accepted, rejected = (device.auth.verify("ada", pulse(who)) for who in (WEARER, STRANGER))
    assert (bool(accepted), accepted.accepted, accepted.reason) == (True, True, "match")
    assert (bool(rejected), rejected.accepted, rejected.reason) == (False, False, "mismatch")


def test_a_second_implementation_accepts_the_signature(device):
    signature = device.auth.sign("ada", pulse(), b"nonce")
    key = ecdsa.VerifyingKey.from_der(device.public_key)
    assert key.verify(signature, b"nonce", hashlib.sha256, sigdecode=ecdsa.util.sigdecode_der)


def test_a_wrong_signature_raises(device):
    signature = device.auth.sign("ada", pulse(), b"nonce")
    other_key = device.auth.enroll("bo", pulse(WEARER, 30)).public_key
    for arguments in [
        (device.public_key, b"other", signature),
        (device.public_key, b"nonce", signature[:-1]),
        (device.public_key, b"nonce", b""),
        (other_key, b"nonce", signature),
    ]:
        with pytest.raises(InvalidSignature):
            verify_signature(*arguments)


def test_only_p256_keys_verify():
    other_curve = ec.generate_private_key(ec.SECP256K1()).public_key()
    der = other_curve.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    for key in (der, b"", b"nonsense", "text"):
        with pytest.raises(InputError):
            verify_signature(key, b"nonce", b"signature")


def test_a_key_closes_with_its_block(device):
    with device.auth.unlock("ada", pulse()) as key:
        assert key.public_key == device.public_key == device.auth.public_key("ada")
    with pytest.raises(NotRecognized, match="closed"):
        key.sign(b"nonce")


def test_the_recovery_code_forgives_how_it_is_typed(device):
    typed = f" {device.code.replace('-', ' ').replace('O', '0').replace('I', '1').lower()}\n"
    with device.auth.unlock("ada", recovery_code=typed) as key:
        verify_signature(device.public_key, b"nonce", key.sign(b"nonce"))


@pytest.mark.parametrize("code", ["", "ABCD", "A" * 32, "é" * 32])
def test_a_wrong_recovery_code_changes_nothing(device, code):
    before = device.files()
    for act in (
        lambda: device.auth.unlock("ada", recovery_code=code),
        lambda: device.auth.refresh("ada", pulse(WEARER, 30), recovery_code=code),
        lambda: device.auth.rotate_recovery_code("ada", recovery_code=code),
    ):
        with pytest.raises(NotRecognized) as refusal:
            act()
        assert refusal.value.code == "wrong_recovery_code"
    assert device.files() == before


def test_rotating_the_code_retires_the_old_one_and_keeps_the_key(device):
    code = device.auth.rotate_recovery_code("ada", recovery_code=device.code)
    assert device.reopen().unlock("ada", recovery_code=code).public_key == device.public_key
    with pytest.raises(NotRecognized):
        device.auth.unlock("ada", recovery_code=device.code)


def test_enrolling_again_needs_a_removal_and_gives_an_unrelated_key(device):
    before = device.wearer.templates[0].helper
    with pytest.raises(InputError, match="already"):
        device.auth.enroll("ada", pulse(STRANGER, 30))
    assert device.auth.unlock("ada", pulse()).public_key == device.public_key

    device.auth.remove("ada")
    assert device.auth.users() == []
    assert device.auth.enroll("ada", pulse(WEARER, 30)).public_key != device.public_key
    assert device.wearer.templates[0].helper.offset != before.offset
    with pytest.raises(NotRecognized):
        device.auth.unlock("ada", recovery_code=device.code)


@pytest.mark.parametrize("sessions", [flat(60), pulse(WEARER, 10), [pulse(WEARER, 30), flat(60)]])
def test_an_unusable_enrolment_stores_nothing(device, sessions):
    before = device.files()
    with pytest.raises(SignalError):
        device.auth.enroll("bo", sessions)
    assert device.files() == before


def test_the_enrolled_channel_is_remembered(device):
    session = Recording({"red": np.zeros(1500), "infrared": samples(WEARER, 30)}, RATE)
    sitting_first = Recording({"infrared": np.zeros(1500), "red": samples(WEARER, 30)}, RATE)
    matcher = Matcher(toy_model())
    for name, enrolled, other in [("bo", session, "red"), ("cy", sitting_first, "infrared")]:
        columns = {"red": samples(WEARER), "infrared": samples(WEARER), other: samples(STRANGER)}
        probe = Recording(columns, RATE)
        device.auth.enroll(name, enrolled)
        assert device.auth.verify(name, probe)
        assert matcher.score(matcher.template(enrolled), probe) > 0.99


def test_an_unknown_user_is_an_error_everywhere(device):
    auth = device.auth
    for act in (auth.remove, auth.monitor, auth.public_key, lambda u: auth.verify(u, pulse())):
        with pytest.raises(UnknownUser):
            act("nobody")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda d: d.auth.verify("ada", samples(WEARER)),
        lambda d: d.auth.enroll("bo", []),
        lambda d: d.auth.enroll("bo", [pulse(WEARER, 30)] * 6),
        lambda d: d.auth.enroll("bo", "wrist.csv"),
        lambda d: d.auth.sign("ada", pulse(STRANGER), "text"),
        lambda d: d.auth.unlock("ada"),
        lambda d: d.auth.unlock("ada", pulse(), recovery_code=d.code),
        lambda d: d.auth.unlock("ada", recovery_code=b"bytes"),
        lambda d: d.reopen(lockout=5),
        lambda d: d.reopen(device_secret=b""),
        lambda d: d.reopen(device_secret="s" * 32),
        lambda d: Authenticator(""),
        lambda d: Matcher(toy_model(NEW_TONES)).score(Matcher(toy_model()).template(pulse()), None),
    ],
)
def test_misuse_is_refused_and_costs_no_attempt(device, misuse):
    before = device.files()
    with pytest.raises(InputError):
        misuse(device)
    assert device.files() == before


def test_an_enrolment_keeps_its_code_out_of_logs(device):
    enrollment = device.auth.enroll("bo", pulse(WEARER, 30))
    assert enrollment.recovery_code not in repr(enrollment)


def test_every_public_error_is_a_bioauth_error():
    public = [getattr(bioauth, name) for name in bioauth.__all__]
    errors = [each for each in public if isinstance(each, type) and issubclass(each, Exception)]
    assert all(issubclass(error, BioAuthError) for error in errors)
    assert len({error.code for error in errors}) == len(errors) > 5
