import io
import shutil
import tarfile

import h5py
import numpy as np
import pytest

from bioauth import InputError
from bioauth.internal.synthetic import SyntheticPerson
from bioauth_lab.datasets import load_dataset
from bioauth_lab.datasets.files import read_empatica_motion
from bioauth_lab.evaluation.protocols import PROTOCOLS, sessions_by_person

pytestmark = pytest.mark.slow


def samples_of(session):
    (stretch,) = session.recording.stretches()
    return stretch.samples


def test_bidmc_has_46_people_of_whom_16_are_for_testing(shared):
    bidmc = load_dataset("bidmc", shared / "data" / "bidmc")
    assert (len(bidmc.sessions), len(bidmc.people), len(bidmc.test_people)) == (53, 46, 16)
    assert len(bidmc.training().people) == 30
    assert len({session.person for session in bidmc.sessions[5:9]}) == 1
    first = bidmc.sessions[0]
    assert (first.person, first.sex, first.age) == ("bidmc/s01182", "M", 88)


def test_bidmc_reads_the_same_from_csv(shared, tmp_path):
    folder = shared / "data" / "bidmc"
    (from_csv,) = load_dataset("bidmc", folder / "bidmc_csv").sessions
    from_wfdb = load_dataset("bidmc", folder).sessions[0]
    assert (from_csv.person, from_csv.sex, from_csv.age) == (from_wfdb.person, "M", 88)
    assert from_csv.is_test
    np.testing.assert_allclose(samples_of(from_csv), samples_of(from_wfdb), atol=1e-4)

    shutil.copy(folder / "bidmc_csv" / "bidmc_01_Signals.csv", tmp_path)
    with pytest.raises(InputError, match="name the patient"):
        load_dataset("bidmc", tmp_path)


@pytest.mark.parametrize(
    ("name", "people", "sessions", "rate", "for_testing"),
    [
        ("aist", 11, 88, 31.25, 11),
        ("stress-predict", 35, 35, 64, 0),
        ("e4-stress-exercise", 18, 55, 64, 0),
        ("mefar", 23, 46, 64, 0),
        ("campanella", 29, 29, 64, 0),
        ("ppg-bp", 219, 655, 1000, 0),
    ],
)
def test_the_archives_load(shared, name, people, sessions, rate, for_testing):
    dataset = load_dataset(name, shared / "data")
    assert (len(dataset.people), len(dataset.sessions)) == (people, sessions)
    assert len(dataset.test_people) == for_testing
    assert {session.recording.rate for session in dataset.sessions} == {rate}
    if name in ("e4-stress-exercise", "mefar", "campanella"):
        for session in dataset.sessions[::9]:
            motion = session.motion
            assert len(motion.xyz) / motion.rate == pytest.approx(session.recording.seconds, abs=2)
            assert np.median(np.linalg.norm(motion.xyz, axis=1)) == pytest.approx(1, abs=0.1)
    if name == "mefar":
        days = [[each.day for each in dataset.of([one]).sessions] for one in dataset.people]
        assert sum(first < second for first, second in days) == 15


def test_aists_overlapping_rows_join_into_one_signal(tmp_path):
    signal = SyntheticPerson.numbered(0).samples(40, rate=31.25)
    rows = [[*signal[start : start + 250], 120, 80, 60] for start in range(0, 620, 62)]
    path = tmp_path / "A1/week2/session1/date/processed.csv"
    path.parent.mkdir(parents=True)
    np.savetxt(path, rows, delimiter=",")
    (session,) = load_dataset("aist", tmp_path).sessions
    assert (session.person, session.name, session.day) == ("aist/A1", "week2/session1", "week2")
    np.testing.assert_allclose(samples_of(session), signal[156 : 156 + 9 * 62])


def test_tbme_reads_the_same_from_matlab_and_csv(tmp_path):
    signal = SyntheticPerson.numbered(0).samples(20, rate=300)
    for folder in ("mat/data", "csv"):
        (tmp_path / folder).mkdir(parents=True)
    with h5py.File(tmp_path / "mat/data/0009_8min.mat", "w", userblock_size=512) as file:
        file["signal/pleth/y"] = signal[None]
        file["param/samplingrate/pleth"] = [[300.0]]
    columns = np.column_stack([signal * 0, signal, -signal])
    header = '"co2_y","pleth_y","ecg_y"'
    np.savetxt(
        tmp_path / "csv/0009_8min_signal.csv", columns, "%f", ",", header=header, comments=""
    )
    (tmp_path / "csv/0009_8min_param.csv").write_text(
        '"case_id","samplingrate_pleth"\n"0009",300\n'
    )

    for folder in ("mat", "csv"):
        (session,) = load_dataset("tbme", tmp_path / folder).sessions
        assert (session.person, session.is_test, session.recording.rate) == ("tbme/0009", True, 300)
        np.testing.assert_allclose(samples_of(session), signal, atol=1e-6)

    (tmp_path / "mat/data/0009_8min.mat").write_bytes(b"MATLAB 5.0")
    (tmp_path / "csv/0009_8min_param.csv").unlink()
    for folder in ("mat", "csv"):
        with pytest.raises(InputError, match="0009_8min"):
            load_dataset("tbme", tmp_path / folder)


def test_a_wrong_folder_or_a_bad_archive_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="isn't the ppg-bp data set"):
        load_dataset("ppg-bp", tmp_path)

    with tarfile.open(tmp_path / "ppg_bp.tar.xz", "w:xz") as archive:
        archive.addfile(tarfile.TarInfo("../../outside"), io.BytesIO())
    with pytest.raises(InputError, match="Can't unpack"):
        load_dataset("ppg-bp", tmp_path)
    assert not list(tmp_path.rglob("outside"))


def test_synthetic_people_are_seeded_and_split_by_person():
    dataset = load_dataset("synthetic", None)
    again = load_dataset("synthetic", None)
    assert np.array_equal(samples_of(dataset.sessions[3]), samples_of(again.sessions[3]))

    rest, held_out = dataset.split(0.25, seed=1)
    assert (len(rest.people), len(held_out.people)) == (18, 6)
    assert sorted(rest.people + held_out.people) == dataset.people


@pytest.mark.parametrize(("device", "people", "on_two_days"), [("e4", 24, 11), ("galaxy", 20, 10)])
def test_cogwears_protocols(shared, device, people, on_two_days):
    name = f"cogwear-{device}"
    cogwear = load_dataset(name, shared / "data")
    assert not cogwear.training().sessions
    assert "pre/cognitive_load" not in [each.name for each in cogwear.of(["cogwear/20"]).sessions]
    for protocol, count in ((name, people), (f"{name}-cross-day", on_two_days)):
        picked = sessions_by_person(cogwear, PROTOCOLS[protocol].pick)
        assert len(picked) == count == PROTOCOLS[protocol].people
        for first, *probes in picked.values():
            assert first.name.endswith("baseline")
            assert {probe.day == first.day for probe in probes} == {protocol == name}
            assert first.name not in [probe.name for probe in probes]


def test_galaxyppg_is_for_testing_only(shared):
    dataset = load_dataset("galaxyppg", shared / "data")
    assert len(dataset.test_people) == len(dataset.sessions) == 4
    assert all(24.5 < each.recording.rate < 25.5 for each in dataset.sessions)


@pytest.mark.parametrize("header", ["1675144125.0, 1675144125.0, 1675144125.0\n", ""])
def test_an_accelerometer_is_read_in_g_with_or_without_its_start_row(tmp_path, header):
    folder = tmp_path / "Subjects" / "subject_01"
    folder.mkdir(parents=True)
    np.savetxt(folder / "BVP.csv", SyntheticPerson.numbered(0).samples(2))
    assert load_dataset("campanella", tmp_path).sessions[0].motion is None
    (folder / "ACC.csv").write_text(header + "32,32,32\n" + "0,-32,64\n" * 32 + "64,0,0\n" * 40)
    motion = load_dataset("campanella", tmp_path).sessions[0].motion
    assert motion.between(0, 1).tolist() == [[0, -0.5, 1]] * 32
    assert motion.between(1, 9).tolist() == [[1, 0, 0]] * 32


def test_an_accelerometers_start_time_is_never_read_as_a_sample(tmp_path):
    (tmp_path / "ACC.csv").write_text("sep=,\n" + "1675144125," * 3 + "\n32,32,32\n0,0,64\n")
    with pytest.raises(InputError, match="other header rows"):
        read_empatica_motion(tmp_path / "ACC.csv")
