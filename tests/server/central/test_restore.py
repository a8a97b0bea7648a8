"""Losing the central server, on SQLite and on PostgreSQL."""

import stat
import time
import zipfile
from contextlib import ExitStack, closing

import pytest

from tests.federation.postgres import postgres
from tests.federation.refusal import refused
from tests.server.central.running import Site, ask, refusal

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sqlite", "postgresql"])
def new_url(request):
    with ExitStack() as stack:
        yield stack.enter_context(postgres()) if request.param == "postgresql" else lambda: ""


@pytest.fixture
def site(tmp_path, new_url):
    roster = ("--task", "roster", "--people", 4)
    with closing(Site(tmp_path, "--manual", *roster, "--database-url", new_url())) as site:
        site.start()
        yield site


def test_an_old_backup_resumes_without_a_fork_or_a_reused_round(site, new_url, tmp_path):
    wearers = [site.new_wearer().join(site.invite()["token"]) for _ in range(2)]
    unused, file = site.invite()["token"], tmp_path / "old.zip"
    assert refusal("invite", site.home, "--count", 2) == "roster_full"
    ask("round", "open", site.home)
    kept = ask("backup", site.home, file)["records"]
    assert refusal("backup", site.home, file) == "not_empty"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    (round_key,) = (site.home / "keys").glob("round-*.key")
    with zipfile.ZipFile(file) as archive:
        assert [name for name in archive.namelist() if "key" in name] == ["keys/signing.pem"]
        assert all(round_key.read_bytes() not in archive.read(n) for n in archive.namelist())

    site.play_round(wearers)
    ask("rotate-key", site.home)
    lost_round = ask("round", "open", site.home)["round"]
    before = site.settle()["records"]
    wearers[0].member.sync()
    assert site.central.process.terminate() == 0
    assert '"stopped"' in site.central.process.stderr

    restore = ("restore", file, tmp_path / "new", "--database-url", new_url())
    assert refusal(*restore) == "key_rotated"
    assert not (tmp_path / "new").exists()
    restored = ask(*restore, "--key", site.home / "keys" / "signing.pem")
    assert (restored["records_from_backup"], restored["records_from_edges"]) == (
        kept,
        before - kept,
    )
    assert refusal(*restore) == "not_empty"

    site.central.folder = tmp_path / "new"
    site.central.start()
    site.settle()
    while time.time() < restored["next_round"]:
        time.sleep(0.05)
    assert site.play_round(wearers) == restored["next_round"] > lost_round
    assert site.audit()["updates"] == 4
    assert site.invite("--replace", wearers[1].id)["label"] == 1
    with refused("bad_invite"):
        site.new_wearer().join(unused)

    # With no edge server to ask, it takes an explicit choice, and still reuses no number.
    site.edges[0].process.kill()
    site.central.process.kill()
    again = ("restore", file, tmp_path / "alone", "--database-url", "")
    assert refusal(*again) == "cannot_catch_up"
    assert ask(*again, "--offline")["next_round"] > restored["next_round"]
