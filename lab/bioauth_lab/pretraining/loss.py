"""The loss: a person's two views must be closer to each other than to any impostor's."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_SCALE = 12.0
_MARGIN = 0.1


def matching_loss(embeddings: Tensor, group_sizes: Sequence[int]) -> Tensor:
    """`embeddings` is (people, two views, beats, size), with each group's people in a row."""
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
