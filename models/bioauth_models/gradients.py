"""DP-SGD's sum of clipped per-beat gradients. It equals Opacus's, and is several times quicker.

The server chooses the model, so the clipping must hold in float32 for any weights at all:

- Hostile weights can make a Gram matrix underflow or cancel while the gradient is large, so a
  norm is never taken to be smaller than its rounding error allows.
- A beat's result is the same, to the last bit, whichever beats are beside it. Kernels round
  differently for batches of different sizes, and hostile weights can magnify one bit into another
  gradient, so that adding a beat would change all the others. Every batch has one size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from bioauth_models.network import EMBEDDING_SIZE, PulseNetwork
from bioauth_models.tracing import Losses, TracedLayer, forward, trace

_BATCH = 64
# The Gram matrices' rounding error is under 3e-5 of the uncancelled square. At this ratio, which
# honest beats stay below, that is under 0.04% of the norm.
_MOST_CANCELLATION = 5.0
# The square of a shorter vector may have underflowed, so it is taken to be this long.
_SHORTEST_MEASURABLE = 1e-14
# The same guard against a zero norm as Opacus's.
_NORM_FLOOR = 1e-6
_PROBE_SAMPLES, _PROBE_CLASSES = 64, 257


@dataclass(frozen=True)
class ClippedSum:
    gradients: dict[str, Tensor]
    norms: Tensor
    """Each beat's gradient norm before clipping. A beat adds nothing if this isn't finite."""
    embeddings: Tensor


@torch.no_grad()
def clipped_sum(network: PulseNetwork, beats: Tensor, losses: Losses, clip: float) -> ClippedSum:
    """Clip each beat's gradient, and add them up.

    Args:
        network: The model to differentiate.
        beats: (beats, channels, samples). There may be none.
        losses: Gives each beat's loss.
        clip: The clipping norm.

    Returns:
        The sum by parameter, with each beat's norm and embedding.
    """
    gradients: dict[str, Tensor] = {}
    norms, embeddings = [], []
    for batch, count in _padded_batches(beats):
        embedded, layers = trace(network, batch, losses)
        sums, lengths = _clipped(layers, count, clip)
        # Across batches in float64, so that rounding doesn't grow with the number of beats.
        gradients = {
            name: gradients[name].double() + each if gradients else each
            for name, each in sums.items()
        }
        norms.append(lengths[:count])
        embeddings.append(embedded[:count])
    shaped = {name: gradients[name].reshape(p.shape) for name, p in network.named_parameters()}
    return ClippedSum(shaped, torch.cat(norms), torch.cat(embeddings))


def independent_embeddings(network: PulseNetwork, beats: Tensor) -> Tensor:
    """Embed the beats so that no bit of one embedding depends on another beat."""
    return torch.cat([forward(network, batch)[:count] for batch, count in _padded_batches(beats)])


def cosine_softmax_losses(candidates: Tensor, scale: float) -> Losses:
    """Cross-entropy over the cosines with unit `candidates`, of which the first is right."""

    def losses(embeddings: Tensor) -> Tensor:
        logits = scale * functional.normalize(embeddings, dim=1) @ candidates.T
        return logits.logsumexp(dim=1) - logits[:, 0]

    return losses


def _clipped(
    layers: list[TracedLayer], count: int, clip: float
) -> tuple[dict[str, Tensor], Tensor]:
    """The clipped sum over a batch's first `count` beats, and the norms. It spoils the layers."""
    parts = [_Ghost(each) if each.is_wide else _Explicit(each) for each in layers]
    squares = torch.stack([part.squares for part in parts]).sum(dim=0)
    uncancelled = torch.stack([p.uncancelled for p in parts if isinstance(p, _Ghost)]).sum(dim=0)
    norms = torch.maximum(squares, uncancelled / _MOST_CANCELLATION**2).sqrt()
    # -inf is an overflow too, and `maximum` would hide it.
    overflowed = ~(squares + uncancelled).isfinite()
    norms[overflowed] = torch.inf
    factors = (clip / (norms + _NORM_FLOOR)).clamp_(max=1)
    factors[count:] = 0
    if overflowed.any():
        # A factor of 0 isn't enough: one NaN would show in every coordinate, despite the noise.
        for part in parts:
            part.erase(overflowed)
    sums: dict[str, Tensor] = {}
    for layer, part in zip(layers, parts, strict=True):
        sums |= layer.parameters(part.weighted_sum(factors))
    return sums, norms


class _Explicit:
    """A layer that is small enough to hold a gradient for each beat."""

    def __init__(self, layer: TracedLayer) -> None:
        self._gradients = layer.inputs.permute(1, 2, 0) @ layer.gradient.transpose(0, 1)
        self.squares = torch.linalg.vector_norm(self._gradients, dim=(1, 2)).square()

    def erase(self, beats: Tensor) -> None:
        self._gradients[beats] = 0

    def weighted_sum(self, factors: Tensor) -> Tensor:
        return (factors @ self._gradients.flatten(1)).view(self._gradients.shape[1:])


class _Ghost:
    """Ghost clipping: the norm of AᵀG follows from the small Gram matrices AAᵀ and GGᵀ."""

    def __init__(self, layer: TracedLayer) -> None:
        self._layer = layer
        inputs, gradient = layer.inputs.transpose(0, 1), layer.gradient.transpose(0, 1)
        grams = torch.stack([inputs @ inputs.mT, gradient @ gradient.mT])
        self.squares = (grams[0] * grams[1]).sum(dim=2).sum(dim=1)
        lengths = grams.diagonal(dim1=2, dim2=3).sqrt().clamp_(min=_SHORTEST_MEASURABLE)
        self.uncancelled = (lengths[0] * lengths[1]).sum(dim=1).square()
        """What `squares` would be if no time step cancelled another. It bounds their error."""

    def erase(self, beats: Tensor) -> None:
        self._layer.inputs[:, beats] = self._layer.gradient[:, beats] = 0

    def weighted_sum(self, factors: Tensor) -> Tensor:
        gradient = self._layer.gradient.mul_(factors[:, None])
        return self._layer.inputs.flatten(end_dim=1).T @ gradient.flatten(end_dim=1)


def _padded_batches(beats: Tensor) -> Iterator[tuple[Tensor, int]]:
    """At least one batch, each with its number of real beats."""
    size = _BATCH if _rows_round_alike(torch.get_num_threads()) else 1
    for batch in torch.split(beats, size):
        yield functional.pad(batch, (0, 0, 0, 0, 0, size - len(batch))), len(batch)


@cache
def _rows_round_alike(threads: int) -> bool:
    """Whether this machine, on this many threads, gives a beat the same bits anywhere in a batch.

    No library promises that. Where it fails, beats go through one at a time.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network, beat = PulseNetwork(), torch.randn(1, 1, _PROBE_SAMPLES)
        candidates = functional.normalize(torch.randn(_PROBE_CLASSES, EMBEDDING_SIZE), dim=1)
    embeddings, layers = trace(
        network, beat.repeat(_BATCH, 1, 1), cosine_softmax_losses(candidates, 1.0)
    )
    traced = [tensor.clone() for layer in layers for tensor in (layer.inputs, layer.gradient)]
    norms = _clipped(layers, _BATCH, 1.0)[1]
    return all((each == each[:, :1]).all() for each in (embeddings[None], norms[None], *traced))
