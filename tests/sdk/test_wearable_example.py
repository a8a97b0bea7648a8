import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from bioauth import Authenticator, Matcher, Recording
from bioauth.internal.synthetic import SyntheticPerson

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "wearable.py")


def test_the_app_logs_in_by_pulse_and_falls_back_to_the_code(tmp_path, monkeypatch, capsys):
    def run(samples, typed=None):
        np.savetxt(tmp_path / "wrist.csv", samples, "%.5f", header="ppg", comments="")
        arguments = [str(tmp_path / "wrist.csv"), "--store", str(tmp_path / "state"), "--rate=64"]
        monkeypatch.setattr(sys, "argv", [EXAMPLE, *arguments])
        monkeypatch.setattr("getpass.getpass", lambda _: typed)
        runpy.run_path(EXAMPLE, run_name="__main__")
        return capsys.readouterr().out

    wearer, *others = (SyntheticPerson.numbered(number).samples(100) for number in range(1, 6))
    matcher = Matcher()
    template = matcher.template(Recording(wearer, 64))
    changed = min(others, key=lambda other: matcher.score(template, Recording(other[:640], 64)))

    first = run(wearer)
    assert "Keep still: 50%" in first
    assert "Logged in by pulse." in first
    assert first.endswith("off_wrist\n")
    with pytest.raises(SystemExit, match="recovery code"):
        run(changed, typed="wrong")
    code = re.search(r"recovery code: (\S+)", first)[1]
    assert "Logged in by recovery code." in run(changed, typed=code)
    assert "Logged in by pulse." in run(changed)


def test_the_examples_server_takes_each_challenge_once(tmp_path):
    auth = Authenticator(tmp_path)
    enrollment = auth.enroll("ada", Recording(SyntheticPerson.numbered(1).samples(30), 64))
    server = runpy.run_path(EXAMPLE)["Server"](enrollment.public_key)
    challenge = server.challenge()
    key = auth.unlock("ada", recovery_code=enrollment.recovery_code)
    signature = key.sign(b"example-login:" + challenge)
    server.log_in(challenge, signature)
    with pytest.raises(PermissionError):
        server.log_in(challenge, signature)
