import copy

import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from opacus.layers import DPLSTM
from opacus.optimizers import DPOptimizer

from bioauth_models import gradients
from bioauth_models.gradients import clipped_sum, independent_embeddings
from bioauth_models.network import PulseNetwork
from bioauth_models.tracing import TracedLayer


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


def squared_norm(gradients):
    return sum(float(each.double().square().sum()) for each in gradients.values())


def test_a_gram_matrix_that_underflows_does_not_skip_the_clipping(network):
    with torch.no_grad():
        network.norm2.bias[0] = 1e18
        network.lstm.weight_ih_l0[:, 0] = network.lstm.weight_ih_l0_reverse[:, 0] = 0
    faint = clipped_sum(network, torch.randn(1, 1, 64), lambda each: 1e-22 * losses(each), 1e-6)
    assert 0 < squared_norm(faint.gradients) <= 1e-12


def test_time_steps_that_cancel_do_not_hide_a_gradient():
    """Each beat's two steps are large and nearly opposite, so float32 loses their small sum."""
    random = torch.Generator().manual_seed(0)
    inputs = 1e4 * torch.randn(1, 64, 128, generator=random).repeat(2, 1, 1)
    inputs[1] += torch.randn(64, 128, generator=random)
    gradient = torch.randn(1, 64, 256, generator=random) * torch.tensor([1, -1])[:, None, None]
    exact = torch.einsum("tbi,tbo->bio", inputs.double(), gradient.double()).norm(dim=(1, 2))
    _, norms = gradients._clipped([TracedLayer(inputs, gradient, lambda sums: {})], 64, 1.0)
    assert (norms >= exact).all()


def test_a_beats_result_has_the_same_bits_in_any_company(network):
    beats = torch.randn(70, 1, 64)
    together = clipped_sum(network, beats, losses, 1.0)
    assert torch.equal(independent_embeddings(network, beats), together.embeddings)
    for some in (slice(69, 70), slice(3, 6), slice(1, 70)):
        apart = clipped_sum(network, beats[some], losses, 1.0)
        assert torch.equal(apart.embeddings, together.embeddings[some])
        assert torch.equal(apart.norms, together.norms[some])


def test_beats_go_one_at_a_time_where_a_place_in_the_batch_changes_the_bits(network, monkeypatch):
    beats = torch.randn(3, 1, 64)
    batched = clipped_sum(network, beats, losses, 1.0).gradients
    sizes, trace = [], gradients.trace

    def uneven(network, batch, losses):
        sizes.append(len(batch))
        batch = batch.clone()
        batch[1:] *= 1 + 2**-23
        return trace(network, batch, losses)

    monkeypatch.setattr(gradients, "trace", uneven)
    monkeypatch.setattr(gradients, "_rows_round_alike", gradients._rows_round_alike.__wrapped__)
    singly = clipped_sum(network, beats, losses, 1.0).gradients
    assert sizes[1:] == [1, 1, 1]
    for name, expected in batched.items():
        assert (singly[name] - expected).norm() < 1e-4 * expected.norm(), name
