"""The CNN-BiLSTM that embeds one beat."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bioauth.internal.arrays import Floats, Tensors
from bioauth_models.architecture import (
    CONV_CHANNELS,
    DERIVATIVE_KERNELS,
    EMBEDDING_SIZE,
    HIDDEN_SIZE,
    KERNEL_SIZE,
    NORM_GROUPS,
)

__all__ = ["EMBEDDING_SIZE", "KERNEL_SIZE", "PulseNetwork", "activate", "with_derivatives"]


class PulseNetwork(nn.Module):
    """Maps beats (batch, 1, samples) to embeddings, whose mean stands for a stretch of signal.

    It uses GroupNorm because BatchNorm mixes samples, which breaks differential privacy.
    """

    def __init__(self) -> None:
        super().__init__()
        first, second = CONV_CHANNELS
        self.conv1 = nn.Conv1d(
            len(DERIVATIVE_KERNELS), first, KERNEL_SIZE, padding=KERNEL_SIZE // 2
        )
        self.norm1 = nn.GroupNorm(NORM_GROUPS, first)
        self.conv2 = nn.Conv1d(first, second, KERNEL_SIZE, padding=KERNEL_SIZE // 2)
        self.norm2 = nn.GroupNorm(NORM_GROUPS, second)
        self.lstm = nn.LSTM(second, HIDDEN_SIZE, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * HIDDEN_SIZE, EMBEDDING_SIZE)

    @classmethod
    def holding(cls, tensors: Tensors) -> "PulseNetwork":
        """A network with these weights. Tensors that aren't the network's are ignored."""
        network = cls()
        network.load_state_dict(
            {name: torch.tensor(tensors[name]) for name in network.state_dict()}
        )
        return network

    def tensors(self) -> Tensors:
        return {name: value.detach().numpy().copy() for name, value in self.state_dict().items()}

    def forward(self, beats: Tensor) -> Tensor:
        embeddings: Tensor = self.output(self.features(beats))
        return embeddings

    def features(self, beats: Tensor) -> Tensor:
        """What the last layer sees: the BiLSTM's outputs, averaged over time."""
        hidden = activate(self.norm1(self.conv1(with_derivatives(beats))))
        hidden = activate(self.norm2(self.conv2(hidden)))
        outputs: Tensor = self.lstm(hidden.transpose(1, 2))[0]
        return outputs.mean(dim=1)

    @torch.no_grad()
    def embed(self, beats: Floats) -> Floats:
        """Embeddings of any number of beats, none included."""
        if len(beats) == 0:
            return np.zeros((0, EMBEDDING_SIZE), dtype=np.float32)
        batches = torch.split(torch.tensor(beats, dtype=torch.float32), 512)
        return torch.cat([self(batch) for batch in batches]).numpy()


def with_derivatives(beats: Tensor) -> Tensor:
    """Three channels, each standardised on its own."""
    channels = functional.conv1d(beats, torch.from_numpy(DERIVATIVE_KERNELS))
    channels = channels - channels.mean(dim=-1, keepdim=True)
    standardised = channels / (channels.square().mean(dim=-1, keepdim=True) + 1e-12).sqrt()
    return functional.pad(standardised, (1, 1))


def activate(hidden: Tensor) -> Tensor:
    return functional.relu(functional.max_pool1d(hidden, 2))
