import csv
import math

import pytest

from bioauth._cli.main import main

pytestmark = pytest.mark.slow


def test_noise_that_hides_a_person_defeats_the_check(tmp_path):
    words = ["experiment", "identity-check", "--dataset", "synthetic", "--out", str(tmp_path)]
    assert main(words) == 0
    with (tmp_path / "results.csv").open() as file:
        found = {
            (row["setting"], row["metric"]): float(row["value"]) for row in csv.DictReader(file)
        }
    assert found["epsilon=0.5", "true_accepts"] <= math.exp(0.5) * 0.01 + 0.01
    assert found["epsilon=0.5", "eer"] > 0.45
    assert found["epsilon=inf", "eer"] <= found["epsilon=1000", "eer"] + 0.02 < 0.4
    assert (tmp_path / "identity-check.png").stat().st_size > 1000
