"""Running statistics for normalising observations and rewards."""

import numpy as np
import torch
from torch import Tensor, nn

MAX_Z_SCORE = 10.0  # the maximum absolute value of a standardised observation
STD_EPSILON = 1e-37  # added to a standard deviation; near the smallest normal float32


class RunningMoments(nn.Module):
    """The mean and variance of all samples so far. They are buffers, so they are saved with the weights."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))

    def update(self, samples: Tensor) -> None:
        """Add `[..., size]` samples, by the formula of Chan, Golub and LeVeque."""
        # In NumPy, which takes a fraction of PyTorch's time on small arrays.
        count, mean, variance = (
            buffer.numpy(force=True) for buffer in (self.count, self.mean, self.variance)
        )
        features = np.array(samples.numpy(force=True).reshape(-1, len(mean)).T, np.float64, order="C")
        # Summation error would give a constant float64 feature a variance above zero.
        is_constant = (features == features[:, :1]).all(1)
        batch_mean = np.where(is_constant, features[:, 0], features.mean(1))
        batch_variance = features.var(1, mean=batch_mean[:, None])
        count = count + features.shape[1]
        fraction, delta = features.shape[1] / count, batch_mean - mean
        variance = (1 - fraction) * (variance + fraction * delta**2) + fraction * batch_variance
        self.count.fill_(count)
        self.mean.copy_(torch.from_numpy(mean + fraction * delta))
        self.variance.copy_(torch.from_numpy(variance))


class Standardizer(RunningMoments):
    """Maps each feature to its clipped standard score.

    A feature that has never varied maps to 0: it has no scale, and the network has learned nothing about it.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        """Standardise `[..., size]` inputs in float64, and return float32."""
        scores = (inputs - self.mean) / (self.variance.sqrt() + STD_EPSILON)
        return (scores.clamp(-MAX_Z_SCORE, MAX_Z_SCORE) * (self.variance > 0)).float()
