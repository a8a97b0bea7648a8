"""What each DP-SGD task learns reaches a device, through real processes."""

from contextlib import closing

import numpy as np
import pytest

from bioauth import Authenticator
from bioauth.internal.model import Model
from bioauth.internal.synthetic import SyntheticPerson
from tests.e2e.servers.deployment import MIN_COHORT, USER
from tests.lab.measuring import write_people
from tests.server.central.running import Site, ask

pytestmark = pytest.mark.slow


def joined(site, count):
    for _ in range(count):
        wearer, token = site.new_wearer(), site.invite()["token"]
        wearer.member.join(
            token, recovery_code=wearer.code, min_cohort=MIN_COHORT, epsilon=500, local_epsilon=5000
        )
    return site.wearers


def test_a_shared_device_asks_the_released_roster_who_is_wearing_it(tmp_path):
    options = ("--task=roster", "--people=3", "--strategy=cgsv", "--epsilon=60", "--manual")
    with closing(Site(tmp_path, *options)) as site:
        site.start()
        wearers = joined(site, 3)
        assert any("with one it is fedavg" in each for each in site.central.status()["warnings"])
        for _ in range(2):
            site.play_round(wearers)
        validation = write_people(tmp_path / "validation", "ab", (60, 20))
        assert ask("promote", site.home, "--data", validation)["promoted"]
        site.settle()
        wearers[0].member.sync()

    store, probe = wearers[0].store, tmp_path / "probe.csv"
    for person, label in ((0, 0), (1, 1), (2, 2), (25, None)):
        np.savetxt(
            probe,
            SyntheticPerson.numbered(person).samples(10, session=1),
            header="ppg",
            comments="",
        )
        answer = ask("identify", probe, "--store", store, "--rate=64", expected=label is None)
        assert answer["label"] == label
    assert Authenticator(store).verify(USER, wearers[0].recording.window(70, 80))


def test_a_fleet_ends_in_an_adapted_release_with_no_recordings_at_the_operator(tmp_path):
    with closing(Site(tmp_path, "--rounds=5", "--epsilon=200", "--manual")) as site:
        site.start()
        wearers = joined(site, 2)
        for _ in range(5):
            site.play_round(wearers)
        assert ask("promote", site.home, "--tolerance=1")["promoted"]
        site.settle()
        wearers[0].member.sync()
        site.audit()
    embedding = (
        Model.load(wearers[0].member.model)
        .run(SyntheticPerson.numbered(0).samples(10), 64)
        .embedding
    )
    assert len(embedding) == 65
