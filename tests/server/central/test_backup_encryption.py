"""Encrypted backups, with no server running."""

import stat
from dataclasses import replace

import pytest

from bioauth_server.central.config import Config
from bioauth_server.web.config import load_config, write_config
from tests.e2e.servers.processes import free_ports
from tests.server.central.running import ask, refusal, say


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A central server whose config names the key `own`, and a backup also encrypted to `spare`."""
    folder = tmp_path_factory.mktemp("encrypted")
    ask("init", folder / "fleet", "--edges", 0, "--port", *free_ports(1))
    own, spare, _ = (ask("backup-key", folder / n)["public_key"] for n in ("own", "spare", "other"))
    central = folder / "fleet" / "central"
    write_config(replace(load_config(Config, central), backup_keys=(own,)), central, "Under test.")
    assert ask("backup", central, folder / "backup", "--encrypt-to", spare)["encrypted"]
    return folder


@pytest.mark.parametrize("key", ["own", "spare"])
def test_it_restores_with_any_of_its_keys_and_shows_nothing_without(folder, tmp_path, key):
    assert b"signing.pem" not in (folder / "backup").read_bytes()
    assert stat.S_IMODE((folder / key).stat().st_mode) == 0o600
    saved = tmp_path / "as saved on Windows"
    saved.write_bytes(b"\xef\xbb\xbf" + (folder / key).read_bytes().replace(b"\n", b"\r\n"))
    ask("restore", folder / "backup", tmp_path / "new", "--offline", "--identity", saved)
    signing = "keys/signing.pem"
    original = (folder / "fleet" / "central" / signing).read_bytes()
    assert (tmp_path / "new" / signing).read_bytes() == original


@pytest.mark.parametrize(
    ("damage", "key", "code"),
    [
        (lambda data: data, None, "key_needed"),
        (lambda data: data, "other", "bad_backup"),
        (lambda data: data, "backup", "bad_key"),
        (lambda data: data[:-1], "own", "bad_backup"),
        (lambda data: data[:30], "own", "bad_backup"),
        (lambda data: data[:9000] + bytes([data[9000] ^ 1]) + data[9001:], "own", "bad_backup"),
    ],
)
def test_a_wrong_key_or_a_changed_byte_restores_nothing(folder, tmp_path, damage, key, code):
    (tmp_path / "backup").write_bytes(damage((folder / "backup").read_bytes()))
    identity = ("--identity", folder / key) if key else ()
    assert refusal("restore", tmp_path / "backup", tmp_path / "new", "--offline", *identity) == code
    assert not (tmp_path / "new").exists()


def test_a_bad_key_writes_no_backup_and_no_key_is_overwritten(folder, tmp_path):
    private = (folder / "own").read_text().split()[-1]
    words = ("backup", folder / "fleet", tmp_path / "a", "--encrypt-to", private, "--json")
    answer = say(*words, expected=2)
    assert "bad_key" in answer
    assert private not in answer
    assert not list(tmp_path.iterdir())
    assert refusal("backup-key", folder / "own") == "not_empty"
