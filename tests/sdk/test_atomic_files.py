import os
import signal

import pytest

from bioauth.internal import files
from bioauth.internal.files import remove_abandoned_drafts, write_atomically


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_next_write_removes_the_draft_of_a_killed_one(tmp_path):
    (tmp_path / ".another1.tmp").touch()
    if (child := os.fork()) == 0:
        try:
            write_atomically(
                tmp_path / "a", b"1", before_replace=lambda: signal.raise_signal(signal.SIGKILL)
            )
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    assert len(names(tmp_path)) == 2
    write_atomically(tmp_path / "b", b"2")
    assert names(tmp_path) == [".another1.tmp", "b"]
    remove_abandoned_drafts(tmp_path)
    assert names(tmp_path) == ["b"]


def test_the_draft_of_a_running_write_stays(tmp_path):
    write_atomically(tmp_path / "a", b"1", before_replace=lambda: remove_abandoned_drafts(tmp_path))
    assert (tmp_path / "a").read_bytes() == b"1"


def test_a_failure_before_the_rename_keeps_the_old_content(tmp_path):
    write_atomically(tmp_path / "a", b"old")
    with pytest.raises(ZeroDivisionError):
        write_atomically(tmp_path / "a", b"new", before_replace=lambda: 1 / 0)
    assert (names(tmp_path), (tmp_path / "a").read_bytes()) == (["a"], b"old")


def test_the_parent_of_each_new_folder_is_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(files, "sync_directory", synced.append)
    write_atomically(tmp_path / "a/b/file", b"")
    assert sorted(synced) == [tmp_path, tmp_path / "a", tmp_path / "a/b"]
