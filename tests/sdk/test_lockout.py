import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from bioauth import InputError, LockedOut, Lockout, SignalError, StoreError
from bioauth._authentication import verifier
from bioauth._keys import store
from bioauth._keys.lockout import system_clock
from tests.sdk.toy import STRANGER, WEARER, Device, flat, motion, pulse


@pytest.fixture
def device(tmp_path):
    return Device(tmp_path)


def wait(device):
    return device.reopen().verify("ada", pulse()).retry_after


def test_five_failures_lock_out_even_the_wearer_after_a_restart(device):
    assert [decision.retry_after for decision in device.fail(5)] == [0, 0, 0, 0, 30]

    decision = device.reopen().verify("ada", pulse())
    assert (bool(decision), decision.reason, decision.retry_after) == (False, "locked_out", 30)
    with pytest.raises(LockedOut) as refusal:
        device.auth.sign("ada", pulse(), b"nonce")
    assert refusal.value.retry_after == 30
    with pytest.raises(LockedOut):
        device.auth.refresh("ada", pulse(WEARER, 30))

    device.clock.advance(30)
    assert device.auth.verify("ada", pulse())


def test_the_delay_doubles_up_to_its_cap_and_refused_tries_do_not_add_to_it(device):
    device.reopen(lockout=Lockout(attempts=1, delay=10, max_delay=50))
    delays = []
    for _ in range(5):
        delays.append(device.fail(3)[-1].retry_after)
        device.clock.advance(delays[-1])
    assert delays == [10, 20, 40, 50, 50]


def test_a_match_starts_the_count_again(device):
    device.fail(4)
    assert device.auth.verify("ada", pulse())
    assert device.fail(4)[-1].retry_after == 0


def test_a_poor_signal_neither_counts_nor_forgives(device):
    device.fail(4)
    for probe in [flat(), motion(), pulse(WEARER, 2)] * 2:
        with pytest.raises(SignalError):
            device.auth.verify("ada", probe)
    assert device.wearer.failures == 4


def test_the_recovery_code_ends_a_lockout(device):
    device.fail(5)
    device.auth.unlock("ada", recovery_code=device.code)
    assert device.auth.verify("ada", pulse())


def test_one_wearers_lockout_spares_the_others(device):
    device.auth.enroll("bo", pulse(WEARER, 30))
    device.fail(5)
    assert device.auth.verify("bo", pulse())


def test_no_lockout_means_no_limit_and_no_writes(device):
    device.reopen(lockout=None)
    before = device.files()
    assert {decision.reason for decision in device.fail(8)} == {"mismatch"}
    assert device.auth.verify("ada", pulse())
    assert device.files() == before


@pytest.mark.parametrize("shift", [-1e8, 1e8])
def test_setting_the_clock_neither_ends_nor_extends_a_lockout(device, shift):
    device.fail(5)
    device.clock.wall += shift
    device.clock.advance(10)
    assert wait(device) == 20


def test_a_reboot_keeps_the_lockout_and_counts_the_time_switched_off(device):
    device.fail(5)
    device.clock.advance(12)
    device.clock.reboot()
    assert wait(device) == 18


def test_a_clock_that_a_reboot_reset_costs_one_delay_at_most(device):
    device.fail(5)
    device.clock.reboot()
    device.clock.wall = 0
    assert wait(device) == 30
    device.clock.advance(30)
    assert device.auth.verify("ada", pulse())


def test_the_system_clock_runs():
    earlier = system_clock()
    assert 0 < system_clock().since(earlier) < 5


@pytest.mark.parametrize("links", [True, False])
def test_a_match_leaves_no_failure_and_no_second_copy(device, monkeypatch, links):
    def unsupported(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not links:
        monkeypatch.setattr(store.os, "link", unsupported)
    before = device.files().keys()
    assert device.auth.verify("ada", pulse())
    assert (device.wearer.failures, device.files().keys()) == (0, before)
    device.fail(1)
    assert (device.wearer.failures, device.files().keys()) == (1, before)


def test_an_attempt_that_is_cut_off_has_been_counted(device, monkeypatch):
    def power_cut(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(verifier, "recover", power_cut)
    with pytest.raises(KeyboardInterrupt):
        device.fail(1)
    assert device.wearer.failures == 1


@pytest.mark.parametrize("who", [WEARER, STRANGER])
def test_a_full_disk_reveals_no_result(device, monkeypatch, who):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(store, "write_atomically", full)
    with pytest.raises(StoreError, match="No space"):
        device.auth.verify("ada", pulse(who))


def test_parallel_guesses_share_the_five_attempts(device):
    with ThreadPoolExecutor(12) as pool:
        reasons = list(pool.map(lambda _: device.fail(1)[0].reason, range(24)))
    assert reasons.count("mismatch") == 5


@pytest.mark.parametrize(
    "options", [{"attempts": 0}, {"delay": 0}, {"delay": float("nan")}, {"max_delay": "1"}]
)
def test_a_lockout_that_could_not_work_is_refused(options):
    with pytest.raises(InputError):
        Lockout(**options)
