"""That the benchmarks run and compute the right things. How fast is for `bioauth bench` to say."""

import json

import numpy as np
import pytest
import torch

from bioauth._cli.main import main
from bioauth.internal.model import Model
from bioauth_lab.speed import encryption, monitor, proof, scaling, training, verify
from bioauth_lab.speed.measuring import Figure, Measured, best_seconds
from bioauth_lab.threads import one_thread


def bench(capsys, *names):
    status = main(["bench", "--seconds", "0", "--json", "--only", *names])
    result = json.loads(capsys.readouterr().out)
    assert status == bool(result["missed"])
    return result, result["raw"]


def slowed(monkeypatch, owner, name, times):
    """Make a function do its work that many times. Repeats run from the cache, so take plenty."""
    work = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: [work(*given) for _ in range(times)][-1])


@pytest.mark.slow
def test_the_private_step_equals_opacus_and_is_much_quicker(capsys):
    result, _ = bench(capsys, "training")
    assert 0 < result["dp_step_error"] < 1e-5
    # Wide of the targets, since the machine may be busy.
    assert result["dp_step_speedup"] > 2.5 > result["dp_step_overhead"] > 0.5


@pytest.mark.slow
def test_a_slow_private_step_misses_both_targets(capsys, monkeypatch):
    slowed(monkeypatch, training, "clipped_sum", 10)
    monkeypatch.setattr(training, "BATCH", 8)
    assert bench(capsys, "training")[0]["missed"] == ["dp_step_speedup", "dp_step_overhead"]


@pytest.mark.slow
def test_a_wrong_clip_would_show_in_the_difference(capsys, monkeypatch):
    right = training.clipped_sum
    monkeypatch.setattr(training, "clipped_sum", lambda *given: right(*given[:3], 1.01 * given[3]))
    monkeypatch.setattr(training, "BATCH", 8)
    assert "dp_step_error" in bench(capsys, "training")[0]["missed"]


@pytest.mark.slow
def test_sizes_are_those_of_real_updates(capsys, monkeypatch):
    monkeypatch.setattr(proof, "DIMENSIONS", (1_000, 10_000))
    result, raw = bench(capsys, "sealing", "proof")
    assert raw["update_values"] > 80_000
    assert 8 * raw["update_values"] < raw["update_bytes"] < raw["nvflare_bytes"] / 3.4
    assert 3.4 <= result["update_size_reduction"] < 5
    assert result["verification_bytes"] == raw["proof_1000_bytes"] == raw["proof_10000_bytes"] == 97


@pytest.mark.slow
def test_slow_adding_and_committing_miss_their_targets(capsys, monkeypatch):
    slowed(monkeypatch, encryption.ciphertext, "add", 100)
    slowed(monkeypatch, encryption, "commit", 6)
    assert {"add_cost", "commitment_cost"} <= set(bench(capsys, "sealing")[0]["missed"])


@pytest.mark.slow
def test_slow_masks_miss_their_target(capsys, monkeypatch):
    slowed(monkeypatch, encryption.masks, "summed_mask", 150)
    assert "mask_cost" in bench(capsys, "sealing")[0]["missed"]


def test_the_encryption_baseline_adds_every_value():
    baseline, values = encryption.NvflareDefaults(), encryption.any_update(5_000)
    total, update = (baseline.read(baseline.encrypt(values)) for _ in range(2))
    baseline.add_into(total, update)
    assert [vector.size() for vector in total] == [4096, 904]
    decrypted = np.concatenate([vector.decrypt() for vector in total])
    np.testing.assert_allclose(decrypted, 2 * values, atol=1e-3)


@pytest.mark.slow
def test_a_slow_monitor_misses_its_target(capsys, monkeypatch):
    pytest.importorskip("neurokit2")
    monkeypatch.setattr(monitor, "WORN_SECONDS", 120)
    assert bench(capsys, "monitor")[0]["monitor_speedup"] > 1
    slowed(monkeypatch, Model, "run", 20)
    assert bench(capsys, "monitor")[0]["missed"] == ["monitor_speedup"]


@pytest.mark.slow
def test_the_sdk_is_timed_warm_and_cold(capsys):
    pytest.importorskip("neurokit2")
    result, raw = bench(capsys, "verify", "cold-start")
    assert result["verify_speedup"] > 1
    # A new process must import and load all that a warm one already holds.
    assert raw["first_decision_seconds"] > 5 * raw["verify_seconds"]
    assert result["cold_start_cost"] > 0.8
    assert 20 < result["cold_start_megabytes"] < 150


@pytest.mark.slow
def test_scaling_compares_whole_simulations(capsys, monkeypatch):
    monkeypatch.setattr(scaling, "FLEETS", (2, 3))
    monkeypatch.setattr(scaling, "_ROUNDS", 1)
    monkeypatch.setattr(scaling, "core_count", lambda: 1)
    _, raw = bench(capsys, "scaling")
    assert (raw["fleet_2_devices"], raw["fleet_3_devices"]) == (2, 3)
    assert 0 < raw["fleet_3_round_seconds"] < raw["fleet_3_run_seconds"]


@pytest.mark.parametrize(("power", "missed"), [(1, []), (2, ["run_growth", "round_growth"])])
def test_linear_growth_holds_and_quadratic_growth_misses(capsys, monkeypatch, power, missed):
    times = ("run_seconds", "round_seconds", "cpu_seconds")
    monkeypatch.setattr(scaling, "_simulated", lambda size: dict.fromkeys(times, size**power))
    assert bench(capsys, "scaling")[0]["missed"] == missed


def test_without_neurokit2_its_row_says_so(capsys, monkeypatch):
    monkeypatch.setattr(verify, "neurokit2", None)
    result, raw = bench(capsys, "verify")
    assert (result["verify_speedup"], result["missed"]) == (None, [])
    assert "'bench' extra" in result["not_measured"]["verify_speedup"]
    assert list(raw) == ["verify_seconds", "verify_wall_seconds"]


@pytest.mark.parametrize(
    ("value", "status", "word"), [(97, 0, "holds"), (98, 1, "MISSED"), (np.nan, 1, "MISSED")]
)
def test_a_missed_target_exits_1(capsys, monkeypatch, value, status, word):
    measured = Measured([Figure("size", "Size", value, "", at_most=97)])
    monkeypatch.setattr(proof, "measure", lambda seconds: measured)
    assert main(["bench", "--only", "proof"]) == status
    assert word in capsys.readouterr().out


@pytest.mark.parametrize("seconds", ["-1", "nan", "601"])
def test_a_senseless_duration_is_refused(capsys, seconds):
    assert main(["bench", "--seconds", seconds]) == 2
    assert "--seconds" in capsys.readouterr().err


def test_rivals_take_turns_and_keep_their_best_time_after_warming_up():
    costs, calls, now = {"a": [0, 5, 3, 4], "b": [0, 7, 9, 8]}, [], [0]

    def rival(name):
        calls.append(name)
        now[0] += costs[name].pop(0)

    rivals = {name: lambda name=name: rival(name) for name in costs}
    assert best_seconds(rivals, 0, lambda: now[0]) == {"a": 3, "b": 7}
    assert "".join(calls) == "abababab"


def test_threads_are_given_back():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with one_thread():
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)
