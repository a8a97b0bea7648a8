"""Members without torch, as real processes, from an invite to a promoted model."""

import json
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from bioauth import Authenticator, Recording
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_protocol.wire import digest
from tests.e2e.servers.deployment import Server
from tests.e2e.servers.processes import PATIENCE_SECONDS, Processes, eventually, free_ports
from tests.edge.sites import Site
from tests.lab.measuring import RATE, write_recording

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
LAUNCHER = Path(__file__).with_name("without_torch.py")
MAX_MEGABYTES = 150


class LightMember:
    def __init__(self, folder, number):
        self.store, self.pulse = folder / "store", folder / "pulse.csv"
        samples = SyntheticPerson.numbered(number).samples(90, rate=RATE)
        write_recording(self.pulse, samples)
        self.probe = Recording(samples, RATE).window(70, 80)
        self.enrollment = Authenticator(self.store).enroll("ada", Recording(samples, RATE))

    def start(self, command, *words):
        words = [command, *map(str, words), f"--store={self.store}", "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen([sys.executable, LAUNCHER, *words], text=True, **pipes)

    def run(self, *words, expected=0):
        return finished(self.start(*words), expected)

    @property
    def model(self):
        return self.store / "federation" / "model.onnx"


def finished(process, expected=0):
    out, err = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == expected, err
    assert int(re.search(r"peak memory: (\d+) MB", err)[1]) < MAX_MEGABYTES
    return json.loads(out)


def test_members_adapt_a_model_that_is_promoted_without_recordings(tmp_path, request):
    with closing(Processes(tmp_path / "logs")) as operator:
        founded = operator.run(
            *("init", tmp_path / "fleet", "--task", "adapt", "--port", free_ports(2)[0]),
            *("--min-cohort", 3, "--epsilon", 500),
        )
        central = Server(operator, "central", founded["central"])
        edge = Server(operator, "edge", founded["edges"][0])
        edge.configure(poll_seconds=0.2)
        central.start()
        edge.start()
        eventually(edge.is_healthy, "the edge server")
        members = [LightMember(tmp_path / f"device-{number}", number) for number in range(3)]
        invites = operator.run("invite", central.folder, "--count", 3)["invites"]
        followers = []
        for member, invite in zip(members, invites, strict=True):
            policy = ("--min-cohort", 3, "--epsilon", 500)
            joined = member.run("join", invite["token"], "ada", member.pulse, *policy)
            assert Path(joined["consent"]).is_file()
            member.run("add-data", "ada", member.pulse)
            conditions = ("--follow", "--interval", 1, "--when", "true")
            followers.append(member.start("train", "ada", member.pulse, *conditions))
            request.addfinalizer(followers[-1].kill)

        eventually(lambda: central.status()["evidence"], "a cycle's histograms")
        assert "budgets to renew" in central.status()["waiting_for"]
        # Three people can't show that a model is no worse, however little noise they add.
        assert "weak_evidence" in operator.run("promote", central.folder, expected=1)["objections"]
        assert operator.run("promote", central.folder, "--tolerance", 1)["release"] == 1

        released = central.status()["releases"][0]["model"]
        for member, follower in zip(members, followers, strict=True):
            eventually(member.model.exists, "the model to be installed")
            follower.terminate()
            report = finished(follower)
            assert (report["installed"], report["privacy_unit"]) == (True, "person")
            assert report["person_epsilon"] == pytest.approx(500, rel=1e-4)
            assert digest(member.model.read_bytes()).hex() == released
            with Authenticator(member.store).unlock("ada", member.probe) as key:
                assert key.public_key == member.enrollment.public_key

        first, audience = members[0], "app.example.org"
        issued = edge.request("POST", "/v1/login/challenges", json={"audience": audience}).json()
        flags = ("--challenge", issued["challenge"], "--audience", audience)
        proof = first.run("login", "ada", first.pulse, *flags)
        body = {"audience": audience, "challenge": issued["challenge"], "proof": proof}
        assert edge.request("POST", "/v1/login/verify", json=body).is_success
        operator.run("fetch-log", central.folder, tmp_path / "log")
        assert operator.run("audit", tmp_path / "log")["rounds"] == 3
        assert first.run("forget", "device", "ada", first.pulse, "--wait", 120)["status"] == "done"


def test_a_member_without_torch_verifies_a_fleets_round_and_names_the_extra_to_train(tmp_path):
    with Site(tmp_path / "site") as site:
        member, keys = LightMember(tmp_path / "device", 0), [site.joined_key() for _ in range(2)]
        member.run("join", site.invite(), "ada", member.pulse, "--min-cohort", 2)
        member.run("add-data", "ada", member.pulse)
        site.open()
        assert '".[device]"' in member.run("train", "ada", member.pulse, expected=2)["message"]
        for key in keys:
            site.upload(key)
        site.close_round()
        report = member.run("sync", "ada")
        assert (report["round"], report["epsilon"]) == (1, 0)
