import json
import sys

import numpy as np
import pytest

from bioauth._cli.main import main
from tests.sdk.signal.pulse import counts, reference, times


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, samples in (("wrist.csv", 4e5 - counts()), ("flat.csv", np.zeros(3000))):
        np.savetxt(name, np.column_stack([times(), samples]), delimiter=",", header="time,green")


def test_json_holds_what_was_understood(capsys):
    assert main(["inspect", "wrist.csv", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["rate"], facts["seconds"], facts["channel"]) == (100, 30, "green")
    assert (facts["polarity"], facts["usable"]) == (-1, True)
    assert facts["beats"] == len(reference().beats)
    assert facts["heart_rate"] == pytest.approx(reference().heart_rate, abs=0.1)


@pytest.mark.parametrize(
    ("words", "image"),
    [
        (["wrist.csv", "--plot"], "wrist.png"),
        (["--plot", "wrist.csv"], "wrist.png"),
        (["wrist.csv", "--plot", "out/beats.png"], "out/beats.png"),
    ],
)
def test_plot_with_or_without_a_name(tmp_path, capsys, words, image):
    assert main(["inspect", *words]) == 0
    assert (tmp_path / image).read_bytes().startswith(b"\x89PNG")
    assert "inverted" in capsys.readouterr().out


def test_a_plot_never_overwrites_a_recording(tmp_path):
    before = (tmp_path / "flat.csv").read_bytes()
    assert main(["inspect", "wrist.csv", "--plot", "flat.csv"]) == 2
    assert (tmp_path / "flat.csv").read_bytes() == before


def test_an_unusable_signal_is_plotted_and_then_refused(tmp_path, capsys):
    assert main(["inspect", "flat.csv", "--plot", "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["error"] == "flat"
    assert (tmp_path / "flat.png").exists()


def test_plotting_names_its_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert main(["inspect", "wrist.csv", "--plot"]) == 2
    assert "[plot]" in capsys.readouterr().err
