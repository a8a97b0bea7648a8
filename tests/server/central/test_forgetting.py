"""Forgetting over HTTP, with the servers as real processes."""

from contextlib import closing

import pytest

from bioauth.internal.synthetic import SyntheticPerson
from bioauth_protocol.attachments import Attachments
from bioauth_server.central.distillation_data import read_examples
from tests.e2e.servers.processes import eventually
from tests.federation.refusal import refused
from tests.server.central.running import Site, ask, refusal, say

QUALITY = {"threshold": 0.9, "eer": 0.1, "true_accepts": 0.9, "far": 0.01, "supported": False}
QUALITY |= {"people": 2, "pairs": 1, "impostor_trials": 9}


def held(server):
    return Attachments(server.folder / "attachments").names()


def promote(site):
    offer = site.central.request("GET", "/v1/admin/candidate", headers=site.bearer).json()
    request = {"state": offer["state"], "replaces": offer["release"], **QUALITY}
    answer = site.central.request("POST", "/v1/admin/promotions", json=request, headers=site.bearer)
    return answer.json()["release"]


def test_a_device_is_forgotten_over_http_and_the_record_audits(tmp_path):
    with closing(Site(tmp_path, "--manual")) as site:
        site.start()
        edge, backup, record = site.edges[0], tmp_path / "old.zip", tmp_path / "record.json"
        leaver, away, lost = [site.new_wearer().join(site.invite()["token"]) for _ in range(3)]
        site.play_round(site.wearers)
        assert promote(site) == 1
        ask("backup", site.home, backup)
        ask("round", "open", site.home)
        site.settle()
        before, forget = held(site.central), ("forget", "device", *leaver.options[:3])
        assert held(edge) == before

        assert refusal(*forget) == "key_needed"
        assert ask(*forget, *leaver.options[3:], "--wait", 0, expected=1)["status"] == "waiting"
        assert leaver.authenticator.users() == []
        assert not list(leaver.store.glob("federation/*/training"))
        assert edge.request("GET", f"/v1/admission/{leaver.id}").json()["error"] == "revoked_key"
        site.central.restart()
        ask("round", "close", site.home)
        done = ask(*forget, "--wait", 120, "--out", record)
        assert (done["method"], done["ascent"], done["devices"]) == ("fedur", "noised", [leaver.id])
        assert ask(*forget)["record"] == done["record"]
        assert not list(leaver.store.glob("federation/*/files/*"))

        assert len(held(site.central)) == 2
        eventually(lambda: held(edge) == held(site.central), "the edge server to delete its copies")
        for name in before - held(edge):
            for server in (edge, site.central):
                assert server.request("GET", f"/v1/attachments/{name.hex()}").status_code == 404
        assert site.audit()["erasures"][0]["record"] == done["record"]
        assert "Backups" in say("audit", tmp_path / "copy", "--erasure", record)
        assert refusal("rollback", site.home, "--to", 1) == "erased"
        assert refusal("promote", site.home, "--data", tmp_path, "--round", 1) == "erased"

        site.central.process.terminate()
        ask("restore", backup, tmp_path / "new")
        site.central.folder = tmp_path / "new"
        assert held(site.central) == held(edge)
        site.central.start()
        site.play_round([away, lost])
        assert promote(site) == 2
        assert site.audit()["rounds"] == 1

        (kept,) = away.member.recordings()
        assert refusal("forget", "recordings", *away.options, "--id", "0") == "unknown_recording"
        chosen = ("forget", "recordings", *away.options, "--id", kept.id, "--unnoised")
        first = ask(*chosen, "--wait", 120)
        assert (first["ascent"], away.member.recordings()) == ("unnoised", [])
        assert ask(*chosen)["record"] == first["record"]

        operator = ("forget", "device", lost.id, "--central", site.home, "--wait", 120)
        assert "--retrain" in say(*operator)
        assert ask(*operator, "--retrain")["method"] == "retraining"
        assert refusal("forget", "person", 0, "--central", site.home) == "bad_input"
        assert edge.request("POST", "/v1/erasures", content=b"{}").status_code == 400
        assert site.central.request("POST", "/v1/admin/erasures", json={}).status_code == 401
        methods = [each["method"] for each in site.audit()["erasures"]]
        assert methods == ["fedur", first["method"], "none", "retraining"]


@pytest.mark.parametrize(
    "words",
    [
        ("device", "ada"),
        ("device", "ada", "--store", "s", "--central", "c"),
        ("recordings", "ada", "--store", "s"),
        ("device", "ada", "--store", "s", "--id", "1"),
        ("device", "ada", "--store", "s", "--retrain"),
        ("device", "ada", "--store", "s", "--wait", "nan"),
        ("recordings", "ada", "--central", "c", "--id", "1"),
        ("device", "ada", "--central", "c"),
        ("person", "ada", "--central", "c"),
    ],
)
def test_mistaken_commands_are_refused(words):
    assert refusal("forget", *words) == "bad_input"


def test_the_operators_examples_leave_out_the_forgotten(tmp_path):
    for label in range(4):
        samples = SyntheticPerson.numbered(label).samples(20)
        (tmp_path / str(label)).mkdir()
        rows = (f"{index / 64},{value}" for index, value in enumerate(samples))
        (tmp_path / str(label) / "a.csv").write_text("\n".join(["time,ppg", *rows]))
    everyone, rest = (read_examples(tmp_path, gone, roster=True) for gone in ((), (1,)))
    assert (rest.beats == everyone.beats[everyone.labels != 1]).all()
    assert set(rest.labels) == {0, 1, 2}
    (tmp_path / "3").rename(tmp_path / "ada")
    assert len(read_examples(tmp_path, (), roster=False).labels) == len(everyone.labels)
    with refused("bad_input"):
        read_examples(tmp_path, (), roster=True)
