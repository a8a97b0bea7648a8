"""From release 0.1 as an operator would: new servers, `upgrade`, and the old edge retired."""

import pytest

from bioauth import Authenticator, Recording
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_edge import Member
from tests.e2e.servers.deployment import Server
from tests.e2e.servers.processes import eventually, free_ports
from tests.federation.refusal import refused
from tests.release.stored import serving, unpack
from tests.server.central.running import ask


@pytest.mark.slow
def test_a_released_fleet_is_upgraded_and_outlives_its_only_edge_server(tmp_path):
    expected = unpack(tmp_path)
    members = [Member(Authenticator(tmp_path / f"device-{n}"), "me") for n in (0, 1)]
    keys = [{"recovery_code": (tmp_path / f"code-{n}").read_text()} for n in (0, 1)]
    with serving(tmp_path) as (processes, central, old):
        home, key = central.folder, (old.folder / "keys" / "signing.pub").read_text().strip()
        ask("add-edge", home, "--url", old.url, "--key", key)  # the tests gave it another port
        assert "bioauth upgrade" in ask("status", home)["warnings"][0]
        ask("upgrade", home)
        url = f"http://127.0.0.1:{free_ports(1)[0]}"
        added = ask("add-edge", home, "--url", url, "--out", tmp_path / "new")
        new = Server(processes, "edge", added)
        new.configure(poll_seconds=0.2)
        new.start()
        eventually(lambda: url in old.request("GET", "/v1/addresses").text, "the new address")
        for member in members:
            member.sync()

        ask("revoke", home, "edge-1")
        eventually(lambda: "revoked" in old.request("GET", "/healthz").text, "the revocation")
        number = ask("round", "open", home)["round"]
        for edge in (old, new):
            eventually(lambda edge=edge: edge.status()["round"] == number, "the plan")
        assert url in new.request("GET", "/v1/own-address").text
        for person, (member, key) in enumerate(zip(members, keys, strict=True)):
            # What the release stored expires 30 days after it was made.
            member.add_recording(Recording(SyntheticPerson.numbered(person).samples(200), 64))
            with refused("untrusted_edge"):  # it is newer than the wearer's consent
                member.train(**key)
            member.join(ask("invite", home)["invites"][0]["token"], **key, min_cohort=2)
            assert member.train(**key).status in ("sent", "verified")
        eventually(lambda: central.status()["open_round"] is None, "the result")

        shop = {"audience": "shop"}
        challenge = new.request("POST", "/v1/login/challenges", json=shop).json()["challenge"]
        proof = members[0].login(challenge, **shop, **keys[0])
        login = {**shop, "challenge": challenge, "proof": proof}
        answer = new.request("POST", "/v1/login/verify", json=login).json()
        assert answer["public_key"] == expected["wearers"][0]["public_key"]

        status = ask("status", home)
        assert (status["protected"], status["rounds"][0]["devices"]) == (True, 2)
        assert status["release"] == expected["status"]["release"]
        ask("fetch-log", home, tmp_path / "copy")
        assert ask("audit", tmp_path / "copy", "--expect", status["last_record"])["updates"] == 4
