"""The training loop, and its loss."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bioauth.internal.progress import track
from bioauth_lab.pretraining.batches import TrainingBatches, TrainingSet
from bioauth_models.network import PulseNetwork

_WEIGHT_DECAY = 0.05
_WARM_UP_SHARE = 0.05
_GRADIENT_BOUND = 3.0
_SAVE_EVERY = 250
_SCALE = 12.0
_MARGIN = 0.1


def train(
    network: PulseNetwork,
    sets: Sequence[TrainingSet],
    steps: range,
    *,
    learning_rate: float,
    seed: int,
    save: Callable[[int], None],
) -> list[float]:
    """Run the `steps` that are left, calling `save` with the steps done. Returns the losses."""
    batches = TrainingBatches(sets, np.random.default_rng([seed, steps.start]))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY)
    losses = []
    for step in track(steps, "Training"):
        warm_up = min((step - steps.start + 1) / (_WARM_UP_SHARE * steps.stop), 1)
        decay = (1 + math.cos(math.pi * step / steps.stop)) / 2
        optimiser.param_groups[0]["lr"] = learning_rate * warm_up * decay

        groups = batches.draw()
        beats = torch.from_numpy(np.concatenate(groups))
        embeddings = network(beats.flatten(end_dim=2)).unflatten(0, beats.shape[:3])
        loss = matching_loss(embeddings, [len(group) for group in groups])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(network.parameters(), _GRADIENT_BOUND)
        optimiser.step()
        losses.append(loss.item())
        if (step + 1) % _SAVE_EVERY == 0:
            save(step + 1)
    return losses


def matching_loss(embeddings: Tensor, group_sizes: Sequence[int]) -> Tensor:
    """A contrastive loss: a person's two views must be closer than either is to any impostor's.

    `embeddings` is (people, two views, beats, size), with each group's people in a row.
    """
    views = functional.normalize(embeddings.mean(dim=2), dim=-1)
    flat = views.transpose(0, 1).flatten(end_dim=1)
    cosines = flat @ flat.T
    own = torch.eye(len(flat), dtype=torch.bool)
    partner = own.roll(len(views), dims=1)

    genuine = _SCALE * (cosines[partner] - _MARGIN)
    impostors = (_SCALE * cosines).masked_fill(own | partner, -torch.inf).logsumexp(dim=1)
    # Against the whole batch's impostors too, since one threshold has to suit everyone.
    pooled = impostors.logsumexp(dim=0) - math.log(len(flat))
    matching = functional.softplus(impostors - genuine) + functional.softplus(pooled - genuine)
    return matching.mean() / 2 + _crowding(views, group_sizes)


def _crowding(views: Tensor, group_sizes: Sequence[int]) -> Tensor:
    """High when a sensor's people share a corner of the space, which would raise its scores."""
    groups = torch.split(views, list(group_sizes))
    centres = torch.stack([group.mean(dim=(0, 1)) for group in groups])
    return centres.square().sum(dim=1).square().mean()
