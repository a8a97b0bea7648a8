"""The network's BiLSTM, forward and back by hand, to expose the gradient at its gates.

torch's fused LSTM hides that gradient, and autograd over the steps spends most of its time copying.
Both directions run as one batch, in buffers of (direction, time, beats, width).
"""

import torch
from torch import Tensor, nn

DIRECTIONS = ("", "_reverse")


class TracedBiLstm:
    """One pass over `steps`, which are (time, beats, width). Use it without autograd."""

    def __init__(self, lstm: nn.LSTM, steps: Tensor) -> None:
        time, beats, self._width = steps.shape
        hidden = lstm.hidden_size
        self._weights = torch.cat([_both(lstm, "weight_ih"), _both(lstm, "weight_hh")], dim=2)
        # tanh(x) is 2σ(2x) − 1, so that one sigmoid, which is much the quicker, serves all gates.
        doubling = torch.tensor([1.0, 1.0, 2.0, 1.0]).repeat_interleave(hidden)
        weights = self._weights.mT * doubling
        bias = ((_both(lstm, "bias_ih") + _both(lstm, "bias_hh")) * doubling)[:, None]

        inputs = torch.empty(2, time + 1, beats, self._width + hidden)
        inputs[0, :time, :, : self._width] = steps
        inputs[1, :time, :, : self._width] = steps.flip(0)
        states = inputs[..., self._width :]
        states[:, 0] = 0
        self.inputs = inputs[:, :time]
        """What the weights multiply: each step's input beside the state before it."""
        self._gates = torch.empty(2, time, beats, 4 * hidden)
        self._tape: list[tuple[Tensor, Tensor, Tensor]] = []

        cell, minus_one = torch.zeros(2, beats, hidden), torch.tensor(-1.0)
        slices = (self.inputs.unbind(1), self._gates.unbind(1), states[:, 1:].unbind(1))
        for step, gates, state in zip(*slices, strict=True):
            torch.sigmoid(torch.baddbmm(bias, step, weights), out=gates)
            entry, forget, halfway, output = gates.chunk(4, dim=2)
            candidate, previous = minus_one.add(halfway, alpha=2), cell
            cell = (forget * previous).addcmul_(entry, candidate)
            squashed = minus_one.add((cell + cell).sigmoid_(), alpha=2)
            torch.mul(output, squashed, out=state)
            self._tape.append((previous, candidate, squashed))
        self.features = torch.cat(states[:, 1:].mean(dim=1).unbind(), dim=1)
        """The states' mean over time, with the directions side by side."""

    def backward(self, at_features: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients at the steps and at the gates. Call it once: it reuses the buffers."""
        _, time, beats, width = self._gates.shape
        from_mean = torch.stack(at_features.chunk(2, dim=1)) / time
        at_state, at_cell = from_mean, torch.zeros_like(from_mean)
        at_sigmoids = torch.empty(2, beats, width)
        at_entry, at_forget, at_candidate, at_output = at_sigmoids.chunk(4, dim=2)
        at_steps = torch.zeros(time, beats, self._width)
        for place, gates in reversed(list(enumerate(self._gates.unbind(1)))):
            previous, candidate, squashed = self._tape.pop()
            entry, forget, _, output = gates.chunk(4, dim=2)
            at_cell += torch.ops.aten.tanh_backward(at_state * output, squashed)
            torch.mul(at_cell, candidate, out=at_entry)
            torch.mul(at_cell, previous, out=at_forget)
            torch.mul(4 * at_cell, entry, out=at_candidate)  # the slope of 2σ(2x) is 4σ'
            torch.mul(at_state, squashed, out=at_output)
            at_cell *= forget
            torch.ops.aten.sigmoid_backward(at_sigmoids, gates, grad_input=gates)
            at_inputs = torch.bmm(gates, self._weights)
            at_steps[place].add_(at_inputs[0, :, : self._width])
            at_steps[-1 - place].add_(at_inputs[1, :, : self._width])
            at_state = from_mean + at_inputs[..., self._width :]
        return at_steps, self._gates


def _both(lstm: nn.LSTM, name: str) -> Tensor:
    return torch.stack([getattr(lstm, f"{name}_l0{side}") for side in DIRECTIONS])
