"""The network run forward and back by hand, keeping what each beat's own gradient is made of.

Time is the first axis throughout, which spares most copying.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioauth_models.network import KERNEL_SIZE, PulseNetwork, with_derivatives

Losses = Callable[[Tensor], Tensor]
"""From embeddings to one loss for each beat. It must not mix beats."""

_PADDING = KERNEL_SIZE // 2
_DIRECTIONS = ("", "_reverse")
# In the order of the columns that they multiply.
_LSTM_PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


@dataclass(frozen=True)
class TracedLayer:
    """A layer's inputs A and the gradient G at its outputs, both (time, beats, width).

    A beat's gradient is AᵀG. A bias is the weight of an input that is always 1.
    """

    inputs: Tensor
    gradient: Tensor
    parameters: Callable[[Tensor], dict[str, Tensor]]
    """Names the parts of a matrix of (inputs, outputs)."""

    @property
    def is_wide(self) -> bool:
        """Whether a beat's gradient is much larger than the A and G that it is made of."""
        (time, _, inputs), outputs = self.inputs.shape, self.gradient.shape[2]
        return inputs * outputs > 2 * time * (inputs + outputs)


@torch.no_grad()
def trace(network: PulseNetwork, beats: Tensor, losses: Losses) -> tuple[Tensor, list[TracedLayer]]:
    """Run forward and back. Returns the embeddings, and layers that cover every parameter."""
    first, second, lstm = _forward(network, beats)
    embeddings = network.output(lstm.features)

    with torch.enable_grad():
        (at_output,) = torch.autograd.grad(losses(embeddings.requires_grad_()).sum(), embeddings)
    at_steps, at_gates = lstm.backward(at_output @ network.output.weight)
    conv2, at_norm2 = second.backward(at_steps, "conv2", "norm2")
    conv1, at_norm1 = first.backward(_at_inputs(network.conv2, conv2.gradient), "conv1", "norm1")
    recurrent = [
        _direction(network.lstm, suffix, lstm.inputs[:, side], at_gates[:, side])
        for side, suffix in enumerate(_DIRECTIONS)
    ]
    output = TracedLayer(
        lstm.features[None],
        at_output[None].clone(memory_format=torch.contiguous_format),
        lambda sums: {"output.weight": sums.T},
    )
    vectors = _vectors(at_norm1 | at_norm2 | {"output.bias": at_output})
    return embeddings.detach(), [conv1, conv2, *recurrent, output, vectors]


@torch.no_grad()
def forward(network: PulseNetwork, beats: Tensor) -> Tensor:
    """The embeddings that `trace` gives, to the last bit."""
    embeddings: Tensor = network.output(_forward(network, beats)[2].features)
    return embeddings


def _forward(
    network: PulseNetwork, beats: Tensor
) -> "tuple[_TracedBlock, _TracedBlock, _TracedBiLstm]":
    first = _TracedBlock(network.conv1, network.norm1, with_derivatives(beats).permute(2, 0, 1))
    second = _TracedBlock(network.conv2, network.norm2, first.outputs)
    return first, second, _TracedBiLstm(network.lstm, second.outputs)


class _TracedBlock:
    """A convolution, then GroupNorm, pooling and ReLU, on (time, beats, channels).

    The batch passes for one image with every beat's channels side by side, so that each beat has
    a copy of the norm's weights, and with it a gradient, of its own.
    """

    def __init__(self, conv: nn.Conv1d, norm: nn.GroupNorm, inputs: Tensor) -> None:
        time, beats, _ = inputs.shape
        padded = functional.pad(inputs, (0, 0, 0, 0, _PADDING, _PADDING)).contiguous()
        taps = [padded[tap : tap + time] for tap in range(KERNEL_SIZE)]
        self._patches = torch.cat([*taps, torch.ones(time, beats, 1)], dim=2)
        kernels = conv.weight.permute(2, 1, 0).flatten(end_dim=1)
        weights = torch.vstack([kernels, conv.get_parameter("bias")])
        convolved = self._patches @ weights
        self._leaves = (convolved, norm.weight.repeat(beats), norm.bias.repeat(beats))
        with torch.enable_grad():
            _, scale, shift = (leaf.requires_grad_() for leaf in self._leaves)
            image = convolved.view(1, 1, time, -1).permute(0, 3, 1, 2)
            image = functional.group_norm(image, beats * norm.num_groups, scale, shift, norm.eps)
            image = functional.max_pool2d(image, (1, 2)).relu()
            self.outputs = image.permute(0, 2, 3, 1).reshape(time // 2, beats, -1)

    def backward(
        self, at_outputs: Tensor, conv: str, norm: str
    ) -> tuple[TracedLayer, dict[str, Tensor]]:
        """The convolution's trace, and each beat's gradients for the norm."""
        at_conv, at_scale, at_shift = torch.autograd.grad(self.outputs, self._leaves, at_outputs)

        def parameters(sums: Tensor) -> dict[str, Tensor]:
            weight = torch.unflatten(sums[:-1], 0, (KERNEL_SIZE, -1)).permute(2, 1, 0)
            return {f"{conv}.weight": weight, f"{conv}.bias": sums[-1]}

        shape = at_outputs.shape[1:]
        at_norm = {f"{norm}.weight": at_scale.view(shape), f"{norm}.bias": at_shift.view(shape)}
        return TracedLayer(self._patches, at_conv, parameters), at_norm


def _at_inputs(conv: nn.Conv1d, at_outputs: Tensor) -> Tensor:
    time, beats, _ = at_outputs.shape
    padded = torch.zeros(time + 2 * _PADDING, beats, conv.in_channels)
    for tap, weight in enumerate(conv.weight.permute(2, 0, 1).contiguous()):
        padded[tap : tap + time].flatten(end_dim=1).addmm_(at_outputs.flatten(end_dim=1), weight)
    return padded[_PADDING:-_PADDING]


def _direction(lstm: nn.LSTM, suffix: str, inputs: Tensor, gradient: Tensor) -> TracedLayer:
    def parameters(sums: Tensor) -> dict[str, Tensor]:
        parts = torch.split(sums.T, [lstm.input_size, lstm.hidden_size, 1, 1], dim=1)
        return {
            f"lstm.{name}_l0{suffix}": part
            for name, part in zip(_LSTM_PARAMETERS, parts, strict=True)
        }

    return TracedLayer(inputs, gradient, parameters)


def _vectors(gradients: dict[str, Tensor]) -> TracedLayer:
    """Gradients that are known for each beat already, as one layer of biases."""
    joined = torch.cat(list(gradients.values()), dim=1)[None]
    widths = [gradient.shape[1] for gradient in gradients.values()]
    return TracedLayer(
        torch.ones(1, joined.shape[1], 1),
        joined,
        lambda sums: dict(zip(gradients, torch.split(sums[0], widths), strict=True)),
    )


class _TracedBiLstm:
    """One pass over `steps`, which are (time, beats, width).

    torch's fused LSTM hides the gradient at its gates, and autograd over the steps spends most of
    its time copying. Both directions run as one batch, indexed (time, direction, beats, width).
    """

    def __init__(self, lstm: nn.LSTM, steps: Tensor) -> None:
        time, beats, self._width = steps.shape
        hidden = lstm.hidden_size
        weights = torch.cat([_both_directions(lstm, name) for name in _LSTM_PARAMETERS], dim=2)
        self._weights = weights[..., : self._width + hidden].contiguous()
        # tanh(x) is 2σ(2x) − 1, so that one sigmoid, which is much the quicker, serves all gates.
        weights[:, 2 * hidden : 3 * hidden] *= 2
        weights = weights.mT.contiguous()

        inputs = torch.empty(2, time + 1, beats, weights.shape[1]).transpose(0, 1)
        inputs[:time, 0, :, : self._width] = steps
        inputs[:time, 1, :, : self._width] = steps.flip(0)
        inputs[..., self._width + hidden :] = 1
        states = inputs[..., self._width : self._width + hidden]
        states[0] = 0
        self.inputs = inputs[:time]
        """Each step's input, the state before it, and a 1 for each bias."""
        self._gates = torch.empty(2, time, beats, 4 * hidden).transpose(0, 1)
        self._tape: list[tuple[Tensor, ...]] = []

        cell, minus_one = torch.zeros(2, beats, hidden), torch.tensor(-1.0)
        total = torch.zeros_like(cell)
        by_gate = (each.unbind() for each in self._gates.chunk(4, dim=3))
        for step, gates, state, entry, forget, halfway, output in zip(
            self.inputs, self._gates, states[1:], *by_gate, strict=True
        ):
            torch.sigmoid(torch.bmm(step, weights), out=gates)
            candidate, previous = minus_one.add(halfway, alpha=2), cell
            cell = (forget * previous).addcmul_(entry, candidate)
            squashed = minus_one.add((cell + cell).sigmoid_(), alpha=2)
            total += torch.mul(output, squashed, out=state)
            self._tape.append((gates, entry, forget, output, previous, candidate, squashed))
        self.features = torch.cat((total / time).unbind(), dim=1)
        """The states' mean over time, with the directions side by side."""

    def backward(self, at_features: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients at the steps and at the gates. Call it once: it reuses the buffers."""
        time, _, beats, width = self._gates.shape
        from_mean = torch.stack(at_features.chunk(2, dim=1)) / time
        at_state, at_cell, zero = from_mean, torch.zeros_like(from_mean), torch.zeros(())
        at_sigmoids = torch.empty(2, beats, width)
        at_entry, at_forget, at_candidate, at_output = at_sigmoids.chunk(4, dim=2)
        at_inputs = torch.empty(time, 2, beats, self._weights.shape[2])
        at_steps, at_states = at_inputs.tensor_split([self._width], dim=3)
        for at_input, at_earlier in zip(
            at_inputs.unbind()[::-1], at_states.unbind()[::-1], strict=True
        ):
            gates, entry, forget, output, previous, candidate, squashed = self._tape.pop()
            at_cell.addcmul_(torch.ops.aten.tanh_backward.default(at_state, squashed), output)
            torch.mul(at_cell, candidate, out=at_entry)
            torch.mul(at_cell, previous, out=at_forget)
            torch.addcmul(zero, at_cell, entry, value=4, out=at_candidate)  # 2σ(2x) has slope 4σ'
            torch.mul(at_state, squashed, out=at_output)
            at_cell *= forget
            torch.ops.aten.sigmoid_backward.grad_input(at_sigmoids, gates, grad_input=gates)
            torch.bmm(gates, self._weights, out=at_input)
            at_state = from_mean + at_earlier
        return at_steps[:, 1].flip(0).add_(at_steps[:, 0]), self._gates


def _both_directions(lstm: nn.LSTM, name: str) -> Tensor:
    """(direction, gates, inputs). A bias has one input."""
    both = torch.stack([getattr(lstm, f"{name}_l0{side}") for side in _DIRECTIONS])
    return both.view(2, 4 * lstm.hidden_size, -1)
