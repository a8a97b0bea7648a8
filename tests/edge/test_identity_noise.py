"""The identity check's embedding carries the noise that its ε pays for."""

import numpy as np
import pytest
from scipy import optimize, stats

from bioauth_edge import Member
from tests.sdk import toy

EPSILON, DELTA, LOGINS = 100, 1e-5, 8


def allowed_separation(epsilon):
    """The μ, sensitivity over noise, at which the Gaussian mechanism is (ε, δ)-private."""

    def delta(mu):
        other = np.exp(epsilon + stats.norm.logcdf(-epsilon / mu - mu / 2))
        return stats.norm.cdf(-epsilon / mu + mu / 2) - other

    return optimize.brentq(lambda mu: delta(mu) - DELTA, 0.01, 100)


@pytest.mark.slow
def test_what_is_sent_separates_two_people_no_more_than_epsilon_allows(site, tmp_path):
    member = Member(toy.Device(tmp_path / "store").auth, "ada")
    member.join(site.invite(), toy.pulse(), epsilon=1000)
    options = {"audience": "app", "identity_epsilon": EPSILON}
    sent = np.array(
        [member.login("0" * 80, toy.pulse(), **options)["embedding"] for _ in range(LOGINS)]
    )
    variance = sent.var(axis=0, ddof=1).mean()
    signal = np.sqrt((sent.mean(axis=0) ** 2).sum() - sent.shape[1] * variance / LOGINS)
    # Two people's unit embeddings can be opposite, and so twice the signal apart.
    assert 2 * signal / np.sqrt(variance) == pytest.approx(allowed_separation(EPSILON), rel=0.4)
