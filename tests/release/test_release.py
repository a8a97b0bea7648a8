"""The two promises: programs written against a release keep working, and what it stored opens."""

import hashlib
import json
import re
import time

import pytest

from bioauth import Authenticator, Matcher, Recording, read_recording, verify_signature
from bioauth._cli.main import main
from bioauth.internal.model import Model
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_edge import Member
from bioauth_models.checkpoint import Checkpoint
from tests.e2e.servers.processes import eventually
from tests.release import surface
from tests.release.stored import FIXTURES, kind_of


def released_surface(release, *, over_http):
    lines = (FIXTURES / f"release-{release}" / "surface.txt").read_text().splitlines()
    of_a_server = re.compile(r"\w+ (central|edge|helper) ")
    return {line for line in lines if bool(of_a_server.match(line)) == over_http}


def bioauth(capsys, *words):
    code = main([*map(str, words), "--json"])
    output = capsys.readouterr()
    assert code == 0, output
    return json.loads(output.out)


def keys_of(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, prefix)}
    if not isinstance(value, dict):
        return set()
    return {
        k for name, v in value.items() for k in (prefix + name, *keys_of(v, f"{prefix}{name}."))
    }


def test_no_released_fixture_has_changed():
    for line in (FIXTURES / "released.sha256").read_text().splitlines():
        digest, name = line.split()
        assert hashlib.sha256((FIXTURES / name).read_bytes()).hexdigest() == digest, name


def test_no_name_parameter_command_flag_or_extra_has_gone(release):
    assert surface.breaks(released_surface(release, over_http=False), surface.in_process()) == []


@pytest.mark.slow
def test_no_route_field_or_metric_has_gone(release, running):
    current = set()
    for server in running[1:]:
        current |= surface.over_http(kind_of(server.folder), server.url)
    assert surface.breaks(released_surface(release, over_http=True), current) == []


def test_a_removal_and_a_new_demand_are_breaks_and_an_addition_is_not():
    released = {"command bioauth users", "name f", "keyword f(a)", "required f(a)"}
    additions = {"optional f(b)", "name g", "required g(a)", "optional f(a)"}
    assert surface.breaks(released, released - {"required f(a)"} | additions) == []
    assert surface.breaks(released, released - {"keyword f(a)"}) == ["keyword f(a)"]
    for demand in ("required f(b)", "required bioauth users --all"):
        assert surface.breaks(released, released | {demand}) == [demand]


@pytest.mark.parametrize("number", [0, 1], ids=["a release installed", "the shipped model"])
def test_an_enrolment_keeps_its_key(folder, expected, number):
    auth = Authenticator(folder / f"device-{number}")
    public_key = bytes.fromhex(expected["wearers"][number]["public_key"])
    signature = auth.sign("me", read_recording(folder / f"probe-{number}.csv"), b"hello")
    verify_signature(public_key, b"hello", signature)
    assert not auth.verify("me", read_recording(folder / "probe-2.csv"))
    with auth.unlock("me", recovery_code=(folder / f"code-{number}").read_text()) as key:
        assert key.public_key == public_key


def test_training_data_and_what_it_spent(folder, expected, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: expected["made"])
    (before,) = expected["training_data"]["recordings"]
    (now,) = Member(Authenticator(folder / "device-0"), "me").recordings()
    assert (now.id, now.beats, now.expires) == (before["id"], before["beats"], before["expires"])
    # A tighter accountant may find that the same rounds cost a little less, but never nothing.
    assert 0.8 * before["epsilon"] < now.epsilon < 1.001 * before["epsilon"]


def test_a_copy_of_the_log_passes_the_audit(folder, expected, capsys, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: expected["made"])  # before its erasure's deadline
    audit, before = bioauth(capsys, "audit", folder / "log"), expected["audit"]
    assert keys_of(before) <= keys_of(audit)
    for name in ("passed", "records", "rounds", "updates", "release", "last_record", "state"):
        assert audit[name] == before[name]


def test_a_checkpoint_and_a_bundle(folder, expected, capsys, tmp_path):
    bundled = Model.load(folder / "bundle" / "bioauth.onnx")
    checkpoint = folder / "checkpoint.safetensors"
    assert Checkpoint.load(checkpoint).threshold == pytest.approx(bundled.threshold)
    bioauth(capsys, "export", "--model", checkpoint, "--out", tmp_path / "again")
    probes = [read_recording(folder / f"probe-{number}.csv") for number in (0, 1)]

    def score(model):
        matcher = Matcher(model)
        return matcher.score(matcher.template(probes[0]), probes[1])

    before = score(folder / "bundle" / "bioauth.onnx")
    assert score(tmp_path / "again" / "bioauth.onnx") == pytest.approx(before, abs=1e-4)
    assert score(folder / "bundle" / "bioauth.int8.onnx") == pytest.approx(before, abs=0.02)


@pytest.mark.slow
def test_a_backup_restores(folder, expected, capsys, tmp_path):
    bioauth(capsys, "restore", folder / "backup.zip", tmp_path / "central", "--offline")
    assert (tmp_path / "central" / "keys" / "signing.pem").read_bytes() == (
        folder / "fleet" / "central" / "keys" / "signing.pem"
    ).read_bytes()
    release = expected["status"]["releases"][0]["model"]
    assert (tmp_path / "central" / "attachments" / release).is_file()


@pytest.mark.slow
def test_the_servers_and_their_devices_carry_on(release, folder, expected, running, capsys):
    _, central, edge, *_ = running
    status, before = bioauth(capsys, "status", central.folder), expected["status"]
    assert keys_of({**before, "edges": []}) <= keys_of(status)
    for name in ("federation", "devices", "rounds_closed", "release"):
        assert status[name] == before[name]

    members = [Member(Authenticator(folder / f"device-{n}"), "me") for n in (0, 1)]
    assert members[1].sync().installed
    number = bioauth(capsys, "round", "open", central.folder)["round"]
    eventually(lambda: edge.status()["round"] == number, "the plan")
    for index, member in enumerate(members):
        # What the release stored expires 30 days after it was made.
        member.add_recording(fresh_minute(index))
        member.train(recovery_code=(folder / f"code-{index}").read_text())
    bioauth(capsys, "round", "close", central.folder)
    bioauth(capsys, "fetch-log", central.folder, folder / "copy")
    audit = bioauth(capsys, "audit", folder / "copy")
    assert audit["passed"]
    if release == "0.1":  # Later releases' first round is deleted once its deadline has passed.
        assert (audit["rounds"], audit["updates"]) == (2, 4)
    latest = central.status()["rounds"][0]
    assert (latest["round"], latest["devices"]) == (number, 2)


def fresh_minute(person):
    return Recording(SyntheticPerson.numbered(person).samples(60, session=2), rate=64)
