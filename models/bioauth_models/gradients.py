"""The sum of per-beat clipped gradients, as Opacus computes it, without one gradient per beat.

A beat's gradient for a weight is GᵀA, with A the layer's inputs over time and G the gradient at
its outputs. Its norm follows from the small Gram matrices GGᵀ and AAᵀ, and the clipped sum from
one product over the whole batch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioauth_models.network import (
    HIDDEN_SIZE,
    KERNEL_SIZE,
    PulseNetwork,
    activate,
    with_derivatives,
)

_DIRECTIONS = ("", "_reverse")
# The same guard against a zero norm as Opacus's.
_NORM_FLOOR = 1e-6


@dataclass(frozen=True)
class _Affine:
    """One use of weights and biases: `inputs` and `gradient` are (beats, time, width)."""

    inputs: dict[str, Tensor]
    biases: tuple[str, ...]
    gradient: Tensor

    def squared_norms(self) -> Tensor:
        _, time, width = self.gradient.shape
        total = len(self.biases) * self.gradient.sum(dim=1).square().sum(dim=1)
        if time > width:
            products = (self.gradient.mT @ inputs for inputs in self.inputs.values())
            return total + sum(product.square().sum(dim=(1, 2)) for product in products)
        grams = sum(inputs @ inputs.mT for inputs in self.inputs.values())
        return total + (self.gradient @ self.gradient.mT * grams).sum(dim=(1, 2))

    def weighted_sums(self, factors: Tensor) -> dict[str, Tensor]:
        gradient = (self.gradient * factors[:, None, None]).flatten(end_dim=1)
        sums = {name: gradient.T @ each.flatten(end_dim=1) for name, each in self.inputs.items()}
        return sums | dict.fromkeys(self.biases, gradient.sum(dim=0))


@dataclass(frozen=True)
class _Explicit:
    """Gradients small enough to hold for each beat: (beats, width)."""

    gradients: dict[str, Tensor]

    def squared_norms(self) -> Tensor:
        return torch.cat(list(self.gradients.values()), dim=1).square().sum(dim=1)

    def weighted_sums(self, factors: Tensor) -> dict[str, Tensor]:
        return {name: factors @ gradient for name, gradient in self.gradients.items()}


@dataclass(frozen=True)
class ClippedSum:
    gradients: dict[str, Tensor]
    norms: Tensor
    """Each beat's gradient norm before clipping."""
    embeddings: Tensor


def clipped_sum(
    network: PulseNetwork, beats: Tensor, losses: Callable[[Tensor], Tensor], clip: float
) -> ClippedSum:
    """`losses` maps embeddings to one loss a beat, and must not mix beats."""
    embeddings, layers = _trace(network, beats, losses)
    norms = torch.stack([layer.squared_norms() for layer in layers]).sum(dim=0).clamp(min=0).sqrt()
    finite = norms.isfinite()
    if not finite.all():
        # One beat's overflow would otherwise show in every coordinate, whatever the noise.
        return _without(~finite, network, beats, losses, clip)
    factors = (clip / (norms + _NORM_FLOOR)).clamp(max=1)
    sums = {name: each for layer in layers for name, each in layer.weighted_sums(factors).items()}
    gradients = {name: sums[name].reshape(p.shape) for name, p in network.named_parameters()}
    return ClippedSum(gradients, norms, embeddings)


def _without(
    dropped: Tensor,
    network: PulseNetwork,
    beats: Tensor,
    losses: Callable[[Tensor], Tensor],
    clip: float,
) -> ClippedSum:
    if not dropped.all():
        return clipped_sum(network, beats[~dropped], losses, clip)
    zeros = {name: torch.zeros_like(weight) for name, weight in network.named_parameters()}
    return ClippedSum(zeros, torch.zeros(0), torch.zeros(0, network.output.out_features))


def _trace(
    network: PulseNetwork, beats: Tensor, losses: Callable[[Tensor], Tensor]
) -> tuple[Tensor, list[_Affine | _Explicit]]:
    """Run forward and back, keeping each layer's inputs and the gradient at its outputs."""
    channels = with_derivatives(beats)
    conv1 = network.conv1(channels)
    norm1 = network.norm1(conv1)
    hidden = activate(norm1)
    conv2 = network.conv2(hidden)
    norm2 = network.norm2(conv2)
    steps = activate(norm2).mT
    sequences = torch.stack([steps, steps.flip(1)])
    gates, states = _bilstm(network.lstm, sequences)
    features = torch.cat(states.mean(dim=2).unbind(), dim=1)
    embeddings = network.output(features)

    taps = (conv1, norm1, conv2, norm2, gates, embeddings)
    at_conv1, at_norm1, at_conv2, at_norm2, at_gates, at_output = torch.autograd.grad(
        losses(embeddings).sum(), taps
    )
    previous = functional.pad(states.detach()[:, :, :-1], (0, 0, 1, 0))
    recurrent = [
        _Affine(
            {
                f"lstm.weight_ih_l0{suffix}": sequences[side].detach(),
                f"lstm.weight_hh_l0{suffix}": previous[side],
            },
            (f"lstm.bias_ih_l0{suffix}", f"lstm.bias_hh_l0{suffix}"),
            at_gates[side],
        )
        for side, suffix in enumerate(_DIRECTIONS)
    ]
    return embeddings.detach(), [
        _convolution("conv1", channels, at_conv1),
        _group_norm("norm1", network.norm1, conv1.detach(), at_norm1),
        _convolution("conv2", hidden.detach(), at_conv2),
        _group_norm("norm2", network.norm2, conv2.detach(), at_norm2),
        *recurrent,
        _Affine(
            {"output.weight": features.detach()[:, None]}, ("output.bias",), at_output[:, None]
        ),
    ]


def _bilstm(lstm: nn.LSTM, sequences: Tensor) -> tuple[Tensor, Tensor]:
    """Both directions as one batch: the inputs' share of the gates, and the hidden states."""

    def stacked(name: str) -> Tensor:
        return torch.stack([getattr(lstm, f"{name}_l0{side}").detach() for side in _DIRECTIONS])

    sides, beats, time, _ = sequences.shape
    bias = (stacked("bias_ih") + stacked("bias_hh"))[:, None]
    gates = torch.baddbmm(bias, sequences.flatten(1, 2), stacked("weight_ih").mT)
    gates = gates.view(sides, beats, time, -1)
    recurrence = stacked("weight_hh").mT.contiguous()
    state = cell = torch.zeros(sides, beats, HIDDEN_SIZE)
    states = []
    for step in gates.unbind(dim=2):
        entry, forget, candidate, output = torch.baddbmm(step, state, recurrence).chunk(4, dim=-1)
        cell = forget.sigmoid() * cell + entry.sigmoid() * candidate.contiguous().tanh()
        state = output.sigmoid() * cell.tanh()
        states.append(state)
    return gates, torch.stack(states, dim=2)


def _convolution(name: str, inputs: Tensor, gradient: Tensor) -> _Affine:
    padded = functional.pad(inputs, (KERNEL_SIZE // 2,) * 2)
    patches = padded.unfold(2, KERNEL_SIZE, 1).transpose(1, 2).flatten(start_dim=2)
    return _Affine({f"{name}.weight": patches}, (f"{name}.bias",), gradient.mT.contiguous())


def _group_norm(name: str, norm: nn.GroupNorm, inputs: Tensor, gradient: Tensor) -> _Explicit:
    normalised = functional.group_norm(inputs, norm.num_groups, eps=norm.eps)
    return _Explicit(
        {f"{name}.weight": (gradient * normalised).sum(dim=2), f"{name}.bias": gradient.sum(dim=2)}
    )
