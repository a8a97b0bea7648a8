"""Being forgotten, with real parts around a small roster."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bioauth._cli.main import main
from bioauth_edge.device import Device
from bioauth_edge.policy import Policy
from bioauth_models.strategies import get_strategy
from bioauth_models.strategies.base import HEAD
from bioauth_protocol.attachments import Attachments, encode_state
from bioauth_protocol.audit import audit_folder
from bioauth_protocol.erasure_record import read_erasure
from bioauth_protocol.erasure_request import ForgetRequest, encode_ascent, open_request
from bioauth_protocol.records import Erasure, Promotion, Quality, Rollback, decode_record
from bioauth_protocol.signing import ServerKey, check_signature, sign
from bioauth_protocol.wire import attach, digest, encode
from bioauth_server.central.erasure_queue import Orders
from bioauth_server.central.erasures import RECORDING_REQUESTS_A_DAY, Erasures
from bioauth_server.central.unlearning import RecoveryRules
from tests.federation.bare_roster import BareRoster
from tests.federation.fleet import POLICY
from tests.federation.refusal import refused

QUALITY = Quality(
    eer=0.1,
    true_accepts=0.9,
    far=0.01,
    threshold=0.8,
    people=9,
    pairs=36,
    impostor_trials=99,
    supported=False,
)


def axis(number, count=100):
    return np.tile(np.eye(64)[number], (count, 1, 1))


@pytest.fixture
def make_roster(make_fleet):
    def make(policy=POLICY, **terms):
        fleet = make_fleet(task=BareRoster(get_strategy("class-balanced")), policy=policy)
        for label, wearer in enumerate(fleet.wearers):
            wearer.recordings = {"first": axis(label), "second": axis(10 + label)}
        fleet.central.erasures.rules = RecoveryRules(tolerance=1.0)
        fleet.run_round(**terms)
        return fleet

    return make


@pytest.fixture
def fleet(make_roster):
    return make_roster()


def asked(wearer, level, *names, **options):
    wearer.follow()
    chosen = {name: wearer.recordings[name] for name in names or wearer.recordings}
    wearer.device.forget(level, chosen, anchor=axis(0, 0), key=wearer.key, **options)
    return wearer.device.requests()[-1]


def forget(fleet, wearer, level, *names, **options):
    fleet.central.erasures.request(asked(wearer, level, *names, **options))
    (record,) = fleet.central.erasures.settle()
    return record


def crafted(fleet, key, ascent=None, **changes):
    payload = b"" if ascent is None else encode_ascent(ascent)
    request = ForgetRequest(
        federation=fleet.central.federation,
        device=digest(key.public_key),
        level="device",
        nonce=bytes(16),
        ascent=digest(payload) if payload else None,
    )
    return attach(sign(replace(request, **changes), key), payload)


def stored(fleet):
    return Attachments(fleet.folder / "central" / "attachments").names()


def first_state(fleet):
    return decode_record(next(fleet.central.records())).state


def audit(fleet):
    fleet.central.export_log(fleet.folder / "copy")
    return audit_folder(fleet.folder / "copy")


def promote(fleet, release=1):
    head, model = fleet.central.head, f"model {release}".encode()
    promotion = Promotion(
        release=release,
        replaces=head.release,
        round=head.round,
        state=head.state,
        model=digest(model),
        quality=QUALITY,
    )
    fleet.central.publish(promotion, model)
    return promotion


def test_a_device_is_forgotten_once_across_restarts(fleet):
    wearer, before = fleet.wearers[1], fleet.central.state[HEAD]
    fleet.open()
    message = asked(wearer, "device")
    order = fleet.central.erasures.request(message)
    fleet.sync()
    with refused("revoked_key"):
        fleet.edges[0].submit(fleet.crafted(wearer.key, np.ones(fleet.plan.recipe.length, int)))
    with refused("forgotten"):
        wearer.update()
    assert fleet.central.erasures.settle() == []

    fleet.restart()
    fleet.central.erasures.rules = RecoveryRules(tolerance=1.0)
    wearer.device = Device(wearer.folder, fleet.task, POLICY, clock=fleet.clock)
    assert asked(wearer, "device") == message
    fleet.finish()
    fleet.open()  # no round opens ahead of an erasure
    record = fleet.central.erasures.record(order)
    assert (record.method, record.devices, fleet.plan.state) == (
        "fedur",
        (wearer.id,),
        record.state,
    )
    assert record.request.epsilon == POLICY.epsilon / 2
    assert stored(fleet) == {first_state(fleet), record.state, fleet.plan.encryption_key}
    assert not list((fleet.folder / "central" / "erasures").iterdir())
    assert not np.array_equal(fleet.central.state[HEAD], before)

    length = fleet.central.head.length
    assert fleet.central.erasures.request(message) == order
    assert fleet.central.erasures.request(crafted(fleet, wearer.key, level="person")) == order
    assert (fleet.central.erasures.waiting, fleet.central.head.length) == (0, length)
    wearer.follow()
    assert wearer.device.requests() == []
    assert [read_erasure(path) for path in wearer.folder.glob("erasures/*")] == [record]
    assert audit(fleet).fault is None


@pytest.mark.parametrize("step", [(Erasures, "_delete_the_erased"), (Orders, "remove")])
def test_a_crash_after_the_record_is_signed_is_finished_later(fleet, monkeypatch, step):
    order = fleet.central.erasures.request(asked(fleet.wearers[0], "device"))
    with monkeypatch.context() as patch:
        patch.setattr(*step, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fleet.central.erasures.settle()
    record = fleet.central.erasures.record(order)
    fleet.restart()
    assert stored(fleet) == {first_state(fleet), record.state}
    assert fleet.central.erasures.settle() == [record]
    assert (fleet.central.erasures.waiting, fleet.central.head.last) == (0, record.id)


def test_a_forgotten_recording_loses_its_hold_and_never_trains_again(fleet):
    wearer, before = fleet.wearers[2], fleet.central.state[HEAD][2]
    record = forget(fleet, wearer, "recordings", "second", noised=False)
    after = fleet.central.state[HEAD][2]
    assert after[12] < 0.8 * before[12]
    assert after[2] > before[2] / 2
    assert record.request.epsilon is None
    assert any("unnoised" in sentence for sentence in record.remains)
    assert wearer.device.spent("second").local_epsilon > 1e5 > wearer.device.spent("first").epsilon

    wearer.follow()
    wearer.device.forget("recordings", {"second": axis(12)}, anchor=axis(0, 0), key=wearer.key)
    assert wearer.device.requests() == []
    assert fleet.run_round().opening.devices == 4
    forget(fleet, fleet.wearers[0], "recordings", "second")
    fleet.open()
    fleet.wearers[0].follow()
    assert fleet.wearers[0].device.check_plan(["first", "second"]) == ["first"]


def test_a_device_with_no_budget_left_still_sends_a_noised_ascent(make_roster):
    fleet = make_roster(Policy(epsilon=0.9, local_epsilon=20, min_cohort=2))
    wearer = fleet.wearers[0]
    fleet.open()
    with refused("budget_spent"):
        wearer.update()
    spent = wearer.device.spent("first").epsilon
    request, ascent = open_request(asked(wearer, "device"))
    assert request.epsilon == 0.45
    assert np.count_nonzero(ascent) == 64  # the beats alone lie along two axes
    assert spent < wearer.device.spent("first").epsilon < 0.9 + 0.45


def test_a_person_has_one_reserve_where_the_unit_is_a_person(make_roster):
    fleet = make_roster(replace(POLICY, privacy_unit="person"), privacy_unit="person", max_norm=1.0)
    first, second = (asked(fleet.wearers[0], "recordings", name) for name in ("first", "second"))
    assert abs(open_request(first)[1][0]) < 0.7  # a hundred beats count as one
    assert open_request(second)[1] is None


def test_a_person_loses_their_row_and_every_device_and_the_rest_train_on(fleet):
    wearer, spare = fleet.wearers[1], fleet.add_wearer(label=1)
    unused, before = fleet.central.invite(label=1), fleet.central.state[HEAD]
    record = forget(fleet, wearer, "person")
    assert (record.method, record.label, record.request.ascent) == ("row-removed", 1, None)
    assert set(record.devices) == {wearer.id, spare.id}
    assert np.array_equal(fleet.central.state[HEAD], before[[0, 2, 3]])
    with refused("forgotten"):
        fleet.central.invite(label=1)
    with refused("bad_invite"):
        fleet.central.join(spare.device.join(unused, ServerKey()))
    with refused("erased"):
        fleet.central.publish(Rollback(release=0, state=first_state(fleet), model=bytes(32)), b"")

    fleet.run_round([fleet.wearers[number] for number in (0, 2, 3)])
    moved = fleet.central.state[HEAD] - before[[0, 2, 3]]
    assert moved[:, [0, 2, 3]].argmax(axis=0).tolist() == [0, 1, 2]
    fleet.central.invite(label=3)

    order = fleet.central.erasures.order(label=3, retrain=True)
    fleet.central.erasures.settle()
    assert fleet.central.erasures.record(order).method == "retraining"
    assert np.array_equal(fleet.central.state[HEAD], np.zeros((2, 64)))
    report = audit(fleet)
    assert (report.fault, report.rounds, report.erased_rounds) == (None, 0, 2)


def test_a_lost_device_is_revoked_and_retraining_is_a_second_record(fleet):
    erasures, lost, before = fleet.central.erasures, fleet.wearers[0], fleet.central.state[HEAD]
    orders = [erasures.order(device=lost.id, retrain=False) for _ in range(2)]
    (record,) = erasures.settle()
    assert (orders, record.method, record.request) == ([record.order] * 2, "none", None)
    assert np.array_equal(fleet.central.state[HEAD], before)
    erasures.order(device=lost.id, retrain=True)
    assert [(each.method, each.state) for each in erasures.settle()] == [
        ("retraining", first_state(fleet))
    ]
    assert audit(fleet).fault is None
    for mistake in ({"device": fleet.edges[0].id}, {"device": bytes(32)}):
        with refused("unknown_key"):
            erasures.order(**mistake, retrain=False)
    for mistake in ({}, {"label": 4}, {"label": 0, "device": lost.id}):
        with refused("bad_input"):
            erasures.order(**mistake, retrain=False)


def test_a_revoked_key_can_neither_move_the_model_nor_remove_a_person(fleet):
    stolen, before = fleet.wearers[0], fleet.central.state[HEAD]
    fleet.central.revoke(stolen.id)
    with refused("revoked_key"):
        fleet.central.erasures.request(crafted(fleet, stolen.key, level="recordings"))
    fleet.central.erasures.request(crafted(fleet, stolen.key, np.eye(64)[0], level="person"))
    (record,) = fleet.central.erasures.settle()
    assert (record.level, record.method, record.label) == ("device", "none", None)
    assert np.array_equal(fleet.central.state[HEAD], before)


def test_an_ascent_that_fails_the_gate_isnt_published(fleet):
    fleet.central.erasures.rules = RecoveryRules(tolerance=-0.1)
    before = fleet.central.state[HEAD]
    record = forget(fleet, fleet.wearers[0], "device")
    assert (record.method, record.gate.strength) == ("none", 0)
    assert np.array_equal(fleet.central.state[HEAD], before)


def test_faulty_requests_change_nothing(fleet):
    key, length = fleet.wearers[0].key, fleet.central.head.length
    sound = crafted(fleet, key, np.eye(64)[0])
    faults = [
        ("bad_ascent", crafted(fleet, key, 1.01 * np.eye(64)[0])),
        ("bad_ascent", crafted(fleet, key, np.full(64, np.nan))),
        ("bad_ascent", crafted(fleet, key, np.eye(63)[0])),
        ("bad_ascent", sound[:-1] + b"\1"),
        ("bad_ascent", sound.partition(b"\n")[0]),
        ("wrong_federation", crafted(fleet, key, federation=bytes(32))),
        ("bad_signature", crafted(fleet, ServerKey(), device=fleet.wearers[0].id)),
        ("unknown_key", crafted(fleet, ServerKey())),
        ("unknown_key", crafted(fleet, fleet.key_of("edge0"))),
        ("malformed", sound.replace(b'"device",', b'"planet",')),
    ]
    for code, message in faults:
        with refused(code):
            fleet.central.erasures.request(message)
    assert (fleet.central.erasures.waiting, fleet.central.head.length) == (0, length)


def test_a_device_may_forget_recordings_only_so_often_but_may_always_leave(fleet):
    erasures, key = fleet.central.erasures, fleet.wearers[0].key
    *allowed, extra = (
        crafted(fleet, key, level="recordings", nonce=bytes([number] * 16))
        for number in range(RECORDING_REQUESTS_A_DAY + 1)
    )
    for message in allowed:
        erasures.settle()
        erasures.request(message)
    with refused("too_many_requests"):
        erasures.request(extra)
    erasures.settle()
    fleet.clock.now += 24 * 3600 + 1
    erasures.request(extra)
    erasures.request(crafted(fleet, key))


def test_a_device_that_was_away_catches_up_across_erasures_and_no_further(fleet):
    away, others = fleet.wearers[3], fleet.wearers[:3]
    forget(fleet, others[0], "recordings", "first")
    fleet.run_round(others)
    last = forget(fleet, others[1], "recordings", "first")
    result = fleet.run_round(others)
    known, lines = away.device.head, list(fleet.central.records())
    with refused("missing_attachment"):
        away.device.follow(lines[: last.index], fleet.central.attachment)
    assert away.device.head == known

    (fleet.folder / "central" / "attachments" / result.opening.sum.hex()).rename(fleet.folder / "x")
    with refused("missing_attachment"):
        away.follow()
    assert away.device.head.state == last.state
    (fleet.folder / "x").rename(fleet.folder / "central" / "attachments" / result.opening.sum.hex())
    away.follow()
    assert away.device.head == fleet.central.head
    assert encode_state(away.device.state) == encode_state(fleet.central.state)


def test_a_rollback_cannot_bring_an_erased_release_back(fleet):
    old = promote(fleet)
    kept = fleet.central.attachment(old.state)
    forget(fleet, fleet.wearers[0], "device")
    assert (fleet.central.head.release, fleet.central.head.model) == (0, b"")
    rollback = Rollback(release=1, state=old.state, model=old.model)
    with refused("missing_attachment"):
        fleet.central.publish(rollback, b"model 1")
    promote(fleet, 2)
    assert audit(fleet).fault is None

    Attachments(fleet.folder / "central" / "attachments").put(kept)
    fleet.central.publish(rollback, b"model 1")
    assert audit(fleet).fault.code == "erased"


def test_the_audit_holds_an_erasure_to_its_word(fleet, capsys):
    stayer, before = fleet.wearers[1], fleet.central.state
    leftover = fleet.central.attachment(fleet.central.head.state)
    record, copy = forget(fleet, fleet.wearers[0], "device"), fleet.folder / "copy"
    assert audit(fleet).erasures == [record]
    files, log = Attachments(copy / "attachments"), copy / "log.jsonl"
    *earlier, _ = log.read_bytes().splitlines(keepends=True)

    kept = fleet.folder / "record.json"
    kept.write_bytes(encode(record) + b"\n")
    assert main(["audit", str(copy), "--erasure", str(kept)]) == 0
    assert "FedUR is approximate" in capsys.readouterr().out
    kept.write_bytes(encode(replace(record, remains=())))
    assert main(["audit", str(copy), "--erasure", str(kept)]) == 1

    files.put(leftover)
    assert audit_folder(copy).fault.code == "not_erased"
    lies = [
        ("bad_erasure", {"devices": (*record.devices, stayer.id)}),
        ("bad_erasure", {"devices": (*record.devices, bytes(32))}),
        ("bad_erasure", {"order": bytes(32)}),
        ("bad_erasure", {"label": 0}),
        ("bad_erasure", {"method": "retraining"}),
        ("bad_erasure", {"state": files.put(encode_state(before))}),
        ("bad_signature", {"request": replace(record.request, epsilon=0.01)}),
    ]
    for code, changes in lies:
        log.write_bytes(b"".join([*earlier, fleet.resigned(record, **changes), b"\n"]))
        assert audit_folder(copy).fault.code == code, changes


def test_an_erasure_cannot_cut_into_a_round(fleet):
    record = forget(fleet, fleet.wearers[0], "device")
    plan = fleet.open()
    with refused("bad_record"):
        fleet.edges[0].follow([fleet.resigned(record, index=plan.index + 1, previous=plan.id)])


def test_the_first_formats_still_open(tmp_path):
    fixture = json.loads((Path(__file__).parents[1] / "fixtures" / "erasure-v1.json").read_text())
    (tmp_path / fixture["order"]).write_bytes(bytes.fromhex(fixture["waiting"]))
    (order,) = Orders(tmp_path).waiting()
    request, ascent = open_request(Orders(tmp_path).message(order))
    record = decode_record(fixture["record"].encode())
    assert isinstance(record, Erasure)
    assert (record.request, record.order, order.id) == (request, request.order, request.order)
    assert np.linalg.norm(ascent) == pytest.approx(1)
    check_signature(request, bytes.fromhex(fixture["device_key"]))
    check_signature(record, bytes.fromhex(fixture["central_key"]))
