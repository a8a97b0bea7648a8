"""The training loop."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from bioauth.internal.progress import track
from bioauth_lab.pretraining.batches import Batches, TrainingSet
from bioauth_lab.pretraining.loss import matching_loss
from bioauth_models.network import PulseNetwork

_WEIGHT_DECAY = 0.05
_WARM_UP_SHARE = 0.05
_GRADIENT_BOUND = 3.0
_SAVE_EVERY = 250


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
    batches = Batches(sets, np.random.default_rng([seed, steps.start]))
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
