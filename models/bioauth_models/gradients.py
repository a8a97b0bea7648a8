"""The sum of per-beat clipped gradients, as Opacus computes it, without one gradient per beat.

A beat's gradient for a weight is GᵀA, with A the layer's inputs over time and G the gradient at
its outputs. Its norm follows from the small Gram matrices GGᵀ and AAᵀ, and the clipped sum from
one product over the whole batch. Time is the first axis throughout, which spares most copying.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioauth_models.network import KERNEL_SIZE, PulseNetwork, with_derivatives
from bioauth_models.recurrence import DIRECTIONS, TracedBiLstm

# The same guard against a zero norm as Opacus's.
_NORM_FLOOR = 1e-6
_PADDING = KERNEL_SIZE // 2


@dataclass(frozen=True)
class _Affine:
    """One use of weights and biases: `inputs` and `gradient` are (time, beats, width)."""

    inputs: Tensor
    gradient: Tensor
    weights: Callable[[Tensor], dict[str, Tensor]]
    """Names the parts of a matrix of (outputs, inputs)."""
    biases: tuple[str, ...]

    def squared_norms(self) -> Tensor:
        inputs, gradient = self.inputs.transpose(0, 1), self.gradient.transpose(0, 1)
        if len(self.gradient) > gradient.shape[2]:
            biases = len(self.biases) * gradient.sum(dim=1).square().sum(dim=1)
            return biases + (gradient.mT @ inputs).square_().sum(dim=(1, 2))
        # A bias is the weight of an input that is always 1.
        grams = (inputs @ inputs.mT).add_(len(self.biases))
        return grams.mul_(gradient @ gradient.mT).sum(dim=(1, 2))

    def weighted_sums(self, factors: Tensor) -> dict[str, Tensor]:
        """Call it once: it scales the gradient in place."""
        gradient = self.gradient.mul_(factors[:, None]).flatten(end_dim=1)
        weights = self.weights(gradient.T @ self.inputs.flatten(end_dim=1))
        return weights | dict.fromkeys(self.biases, gradient.sum(dim=0))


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
    gradients = {name: sums[name].contiguous() for name, _ in network.named_parameters()}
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


@torch.no_grad()
def _trace(
    network: PulseNetwork, beats: Tensor, losses: Callable[[Tensor], Tensor]
) -> tuple[Tensor, list[_Affine | _Explicit]]:
    """Run forward and back, keeping each layer's inputs and the gradient at its outputs."""
    first = _TracedBlock(network.conv1, network.norm1, with_derivatives(beats).permute(2, 0, 1))
    second = _TracedBlock(network.conv2, network.norm2, first.outputs)
    lstm = TracedBiLstm(network.lstm, second.outputs)
    embeddings = network.output(lstm.features)

    with torch.enable_grad():
        (at_output,) = torch.autograd.grad(losses(embeddings.requires_grad_()).sum(), embeddings)
    at_steps, at_gates = lstm.backward(at_output @ network.output.weight)
    conv2, norm2 = second.backward(at_steps, "conv2", "norm2")
    conv1, norm1 = first.backward(_at_inputs(network.conv2, conv2.gradient), "conv1", "norm1")
    recurrent = [
        _direction(suffix, lstm.inputs[side], at_gates[side], network.lstm.input_size)
        for side, suffix in enumerate(DIRECTIONS)
    ]
    # A copy, since a loss may hand back a view whose rows share their memory.
    output = _Affine(
        lstm.features[None],
        at_output[None].clone(memory_format=torch.contiguous_format),
        lambda matrix: {"output.weight": matrix},
        ("output.bias",),
    )
    return embeddings.detach(), [conv1, norm1, conv2, norm2, *recurrent, output]


class _TracedBlock:
    """A convolution, then GroupNorm, pooling and ReLU, on (time, beats, channels).

    The batch passes for one image with every beat's channels side by side, so that each beat has
    a copy of the norm's weights, and with it a gradient, of its own.
    """

    def __init__(self, conv: nn.Conv1d, norm: nn.GroupNorm, inputs: Tensor) -> None:
        time, beats, _ = inputs.shape
        padded = functional.pad(inputs, (0, 0, 0, 0, _PADDING, _PADDING)).contiguous()
        self._patches = torch.cat([padded[tap : tap + time] for tap in range(KERNEL_SIZE)], dim=2)
        convolved = functional.linear(self._patches, conv.weight.mT.flatten(1), conv.bias)
        self._taps = (convolved, norm.weight.repeat(beats), norm.bias.repeat(beats))
        with torch.enable_grad():
            _, scale, shift = (tap.requires_grad_() for tap in self._taps)
            image = convolved.view(1, 1, time, -1).permute(0, 3, 1, 2)
            image = functional.group_norm(image, beats * norm.num_groups, scale, shift, norm.eps)
            image = functional.max_pool2d(image, (1, 2)).relu()
            self.outputs = image.permute(0, 2, 3, 1).reshape(time // 2, beats, -1)

    def backward(self, at_outputs: Tensor, conv: str, norm: str) -> tuple[_Affine, _Explicit]:
        at_convolved, at_scale, at_shift = torch.autograd.grad(self.outputs, self._taps, at_outputs)
        shape = at_outputs.shape[1:]
        convolution = _Affine(
            self._patches,
            at_convolved,
            lambda matrix: {f"{conv}.weight": torch.unflatten(matrix, 1, (KERNEL_SIZE, -1)).mT},
            (f"{conv}.bias",),
        )
        own = {f"{norm}.weight": at_scale.view(shape), f"{norm}.bias": at_shift.view(shape)}
        return convolution, _Explicit(own)


def _at_inputs(conv: nn.Conv1d, at_outputs: Tensor) -> Tensor:
    time, beats, _ = at_outputs.shape
    padded = torch.zeros(time + 2 * _PADDING, beats, conv.in_channels)
    for tap, weight in enumerate(conv.weight.permute(2, 0, 1).contiguous()):
        padded[tap : tap + time].flatten(end_dim=1).addmm_(at_outputs.flatten(end_dim=1), weight)
    return padded[_PADDING:-_PADDING]


def _direction(suffix: str, inputs: Tensor, gradient: Tensor, input_width: int) -> _Affine:
    def weights(matrix: Tensor) -> dict[str, Tensor]:
        names = (f"lstm.weight_ih_l0{suffix}", f"lstm.weight_hh_l0{suffix}")
        return dict(zip(names, matrix.tensor_split([input_width], dim=1), strict=True))

    biases = (f"lstm.bias_ih_l0{suffix}", f"lstm.bias_hh_l0{suffix}")
    return _Affine(inputs, gradient, weights, biases)
