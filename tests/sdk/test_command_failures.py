"""No failure looks like a verdict, and none leaves a wearer without a working recovery code."""

import errno
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bioauth
from bioauth import Authenticator, Recording
from bioauth._cli.main import main
from tests.sdk.toy import RATE, WEARER, samples, toy_model

STORE = ["--store=store", "--model=toy.onnx"]
NEW_CODE = ["new-code", "ada", "--recovery-code-file=code", *STORE]
VERIFY = ["verify", "ada", "ada.npy", f"--rate={RATE}", *STORE]
CODE = re.compile(r"(?:[A-Z2-7]{4}-){7}[A-Z2-7]{4}")


@pytest.fixture
def auth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("toy.onnx").write_bytes(toy_model().data)
    np.save("ada.npy", samples(WEARER, 30))
    auth = Authenticator("store", model="toy.onnx")
    Path("code").write_text(auth.enroll("ada", Recording(samples(WEARER, 30), RATE)).recovery_code)
    return auth


def works(auth, code, user="ada"):
    return auth.unlock(user, recovery_code=code).public_key == auth.public_key(user)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


class Refusing(io.StringIO):
    def __init__(self, error):
        super().__init__()
        self.flush = raising(error)


def process(words, prelude="", **options):
    script = f"import sys\n{prelude}\nfrom bioauth._cli.main import main\nsys.exit(main())"
    command = [sys.executable, "-c", script, *words]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize(
    ("stdout", "status"),
    [
        (lambda: Refusing(OSError(errno.ENOSPC, "No space left on device")), 2),
        (lambda: Refusing(BrokenPipeError()), 141),
        (lambda: None, 2),
    ],
    ids=["full", "broken pipe", "closed"],
)
def test_a_code_that_cannot_be_shown_never_takes_effect(auth, monkeypatch, stdout, status):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout())
        assert main(NEW_CODE) == status
        assert main(["enroll", "bo", *VERIFY[2:]]) == status
    assert works(auth, Path("code").read_text())
    assert auth.users() == ["ada"]


def test_a_code_that_cannot_be_stored_is_never_shown(auth, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raising(OSError(errno.ENOSPC, "No space left on device")))
        assert main([*NEW_CODE, "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["error"] == "store_unavailable"
    assert works(auth, Path("code").read_text())


def test_a_name_that_stdout_cannot_encode_is_escaped(auth, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["enroll", "李明", *VERIFY[2:]]) == 0
    assert main(["verify", "李明", *VERIFY[2:]]) == 0
    assert works(auth, CODE.search(stdout.buffer.getvalue().decode())[0], "李明")


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (ZeroDivisionError(), "internal_error"),
        (SystemExit(1), "internal_error"),
        (SystemExit(0), "internal_error"),
        (GeneratorExit(), "internal_error"),
        (MemoryError(), "out_of_memory"),
    ],
)
def test_a_crash_is_no_verdict(auth, monkeypatch, capsys, error, code):
    monkeypatch.setattr(Authenticator, "verify", raising(error))
    assert main([*VERIFY, "--json"]) == 2
    output = capsys.readouterr()
    assert json.loads(output.out)["error"] == code
    assert "Traceback" not in output.err


def test_a_broken_install_is_no_verdict(monkeypatch):
    monkeypatch.setitem(sys.modules, "bioauth._cli.wearers", None)
    assert main(VERIFY) == 2


@pytest.mark.parametrize("line", ["verify --json", "--json", "nonsense --json", "users -x --json"])
def test_a_usage_error_prints_json(capsys, line):
    with pytest.raises(SystemExit) as caught:
        main(line.split())
    assert caught.value.code == 2
    assert json.loads(capsys.readouterr().out)["error"] == "usage"


@pytest.mark.parametrize("stdin", [None, io.StringIO()], ids=["closed", "empty"])
def test_no_code_on_stdin_is_no_verdict(auth, monkeypatch, capsys, stdin):
    monkeypatch.setattr(sys, "stdin", stdin)
    assert main([*NEW_CODE, "--recovery-code-file=-"]) == 2
    assert "stdin" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["code", "-"])
def test_a_blank_code_is_no_verdict(auth, monkeypatch, capsys, source):
    Path("code").write_text("\n")
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n"))
    assert main([*NEW_CODE, f"--recovery-code-file={source}"]) == 2
    assert "empty" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_code_is_read_as_windows_saves_it(auth, encoding):
    Path("code").write_bytes(f"{Path('code').read_text()}\r\n".encode(encoding))
    assert main(NEW_CODE) == 0


def test_a_code_on_stdin_may_follow_a_byte_order_mark(auth, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\ufeff" + Path("code").read_text()))
    assert main([*NEW_CODE, "--recovery-code-file=-"]) == 0


def test_a_signature_goes_through_a_link_or_a_pipe(auth, capsys):
    sign = ["sign", *NEW_CODE[1:], "--message=hi"]
    Path("link").symlink_to("target")
    assert main([*sign, "--out=link"]) == 0
    assert Path("target").read_bytes().hex() == capsys.readouterr().out.strip()
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert main([*sign, "--out=pipe"]) == 0
        assert pipe.read().hex() == capsys.readouterr().out.strip()


def test_a_plot_goes_through_a_link(auth):
    Path("link.png").symlink_to("target.png")
    assert main(["inspect", "ada.npy", f"--rate={RATE}", "--plot=link.png"]) == 0
    assert Path("target.png").read_bytes().startswith(b"\x89PNG")


def test_users_names_a_damaged_file_and_lists_the_rest(auth, capsys):
    Path("store/wearers", "0" * 32 + ".bin").write_bytes(b"damaged")
    assert main(["users", *STORE, "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert (listed["users"], len(listed["damaged"])) == (["ada"], 1)


@pytest.mark.slow
def test_a_real_full_device_and_closed_pipe_leave_the_old_code(auth):
    reader, writer = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full, os.fdopen(writer, "w") as pipe:
        results = [process(NEW_CODE, stdout=full), process(NEW_CODE, stdout=pipe)]
        results.append(process(["verify", "--json"], stdout=pipe))
    assert [result.returncode for result in results] == [2, 141, 2]
    assert not any(re.search("Traceback|Exception", result.stderr) for result in results)
    assert works(auth, Path("code").read_text())


@pytest.mark.slow
def test_a_code_that_is_cut_off_in_unbuffered_output_never_takes_effect(auth):
    limit = 2**20
    prelude = f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    Path("log").write_bytes(bytes(limit - 20))
    with Path("log").open("a") as log:
        result = process(NEW_CODE, prelude, stdout=log, env=os.environ | {"PYTHONUNBUFFERED": "1"})
    assert (result.returncode, Path("log").stat().st_size) == (2, limit)
    assert works(auth, Path("code").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("module", ["numpy", "onnxruntime"])
def test_ctrl_c_during_start_up_is_quiet(module):
    # The interrupt is swallowed, as a library's import can do.
    prelude = f"""
import contextlib, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)"""
    result = process(VERIFY, prelude)
    assert (result.returncode, result.stderr) == (130, "")


def test_every_public_name_loads():
    assert all(getattr(bioauth, name).__name__ == name for name in bioauth.__all__)
