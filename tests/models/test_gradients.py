import copy

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.layers import DPLSTM
from opacus.optimizers import DPOptimizer

from bioauth_models.gradients import clipped_sum
from bioauth_models.network import PulseNetwork


def losses(embeddings):
    return (embeddings - torch.linspace(-1, 1, embeddings.shape[1])).square().sum(dim=1)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return PulseNetwork()


def stock_opacus(network, beats, clip):
    reference = copy.deepcopy(network)
    reference.lstm = DPLSTM(64, 64, batch_first=True, bidirectional=True)
    reference.lstm.load_state_dict(network.lstm.state_dict())
    wrapped = GradSampleModule(reference, loss_reduction="sum")
    optimizer = DPOptimizer(
        torch.optim.SGD(wrapped.parameters(), lr=0),
        noise_multiplier=0,
        max_grad_norm=clip,
        expected_batch_size=len(beats),
        loss_reduction="sum",
    )
    losses(wrapped(beats)).sum().backward()
    optimizer.step()
    return {name: weight.grad for name, weight in reference.named_parameters()}


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("quantile", [0.0, 0.5, 1.0])
def test_the_clipped_sum_equals_opacus(network, quantile):
    beats = torch.randn(24, 1, 64)
    clip = clipped_sum(network, beats, losses, 1.0).norms.quantile(quantile).item()

    ours = clipped_sum(network, beats, losses, clip).gradients
    theirs = stock_opacus(network, beats, clip)

    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert (ours[name] - expected).norm() < 1e-5 * expected.norm(), name


def test_the_traced_network_is_the_network(network):
    beats = torch.randn(5, 1, 64)
    traced = clipped_sum(network, beats, losses, 1.0).embeddings
    np.testing.assert_allclose(traced, network.embed(beats.numpy()), atol=1e-6)


def test_a_beat_that_overflows_adds_nothing(network):
    beats = torch.randn(6, 1, 64)
    spoiled = torch.cat([beats, torch.full((1, 1, 64), torch.nan)])

    with_it = clipped_sum(network, spoiled, losses, 1.0).gradients
    alone = clipped_sum(network, spoiled[-1:], losses, 1.0).gradients

    for name, expected in clipped_sum(network, beats, losses, 1.0).gradients.items():
        assert torch.equal(with_it[name], expected)
        assert not alone[name].any()
