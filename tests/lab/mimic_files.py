"""A small SigD of synthetic people, in MIMIC-III's layout."""

import pickle

import numpy as np

from bioauth.internal.synthetic import SyntheticPerson

INDEX_NAME = "Extracted_signal_records.pl"
SUBJECTS = ("p000001", "p020486", "p024455")
RECORDS = {
    "2130-01-01-08-00": ["00:00:10-00:00:30", "00:00:40-00:01:50"],
    "2130-01-01-17-59": ["00:00:10-00:00:40"],
    "2130-01-02-05-00": ["00:00:10-00:00:40"],
    "2130-03-01-08-00": ["00:00:10-00:00:20", "00:00:30-00:01:00"],
}


def write_index(folder, content):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / INDEX_NAME).write_bytes(pickle.dumps(content))
    return folder / INDEX_NAME


def write_waveforms(root):
    """Each record has 10 s of ECG, 50 s of pulse twice, and 20 s that no span touches."""
    for number, subject in enumerate(SUBJECTS):
        folder = root / subject[:3] / subject
        folder.mkdir(parents=True)
        pulse = SyntheticPerson.numbered(number).samples(130, rate=125)
        counts = np.interp(pulse, (pulse.min(), pulse.max()), (10, 245)).astype(np.uint8)
        for session, start in enumerate(RECORDS):
            stem = f"3{number}{session}0000"
            lines = [f"{subject}-{start}/5 2 125 {len(counts)}", f"{stem}_layout 0"]
            for index, part in enumerate(np.split(counts, [1250, 7500, 13750])):
                name, channel = f"{stem}_{index:04d}", "PLETH" if index else "II"
                part.tofile(folder / f"{name}.dat")
                (folder / f"{name}.hea").write_text(
                    f"{name} 1 125 {len(part)}\n{name}.dat 80 255(-128)/NU 8 0 0 0 0 {channel}\n"
                )
                lines.append(f"{name} {len(part)}")
            (folder / f"{subject}-{start}.hea").write_text("\n".join(lines) + "\n")


def write_sigd(root):
    write_waveforms(root)
    return write_index(root, dict.fromkeys(SUBJECTS, RECORDS))
