"""The loss: each view of a person must pick out their other view."""

import torch
from torch import Tensor
from torch.nn import functional


def matching_loss(
    embeddings: Tensor, *, scale: float = 12, margin: float = 0.1, pairs: float = 0.5
) -> Tensor:
    """`embeddings` is (people, two views, beats, size)."""
    views = functional.normalize(embeddings.mean(dim=2), dim=-1)
    people = len(views)
    flat = views.transpose(0, 1).flatten(end_dim=1)
    cosines = flat @ flat.T
    own = torch.eye(2 * people, dtype=torch.bool)
    partner = own.roll(people, dims=1)
    genuine = cosines[partner]
    impostor = (scale * cosines).masked_fill(own | partner, -torch.inf).logsumexp(dim=1)
    # Against the whole batch's impostors too, since one threshold has to suit everyone.
    pooled = impostor.logsumexp(dim=0) - torch.tensor(2.0 * people).log()
    each = functional.softplus(impostor - scale * (genuine - margin)).mean()
    together = functional.softplus(pooled - scale * (genuine - margin)).mean()
    return (1 - pairs) * each + pairs * together
