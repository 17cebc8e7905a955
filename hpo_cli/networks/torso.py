"""The layers between an observation and an agent's heads."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from hpo_cli.networks.normalization import Standardizer
from hpo_cli.protocols import Spaces

Activation = nn.ReLU


class BaseTorso(nn.Module):
    """Maps `[batch, ...]` observations to `[batch, width]` features.

    With `normalize`, each element of a vector is standardised, and each channel of an image of floats, or
    of bytes if `spaces.standardize_bytes`.
    """

    width: int

    def __init__(self, spaces: Spaces, normalize: bool) -> None:
        super().__init__()
        self.spaces = spaces
        sizes = [channels for *_, channels in spaces.image_shapes] + [spaces.vector_size]
        self.standardizers: Any = nn.ModuleList(Standardizer(size) for size in sizes if size and normalize)

    def preprocess_observations(self, observations: Tensor) -> list[Tensor]:
        """Return each `[batch, height, width, channel]` image, then any vector, as normalised float32."""
        parts = self._split_parts(observations)
        if self._is_standardized(observations):
            return [standardize(part) for standardize, part in zip(self.standardizers, parts, strict=True)]
        return [part.float() for part in parts]

    def update_statistics(self, observations: Tensor) -> None:
        """Add `[batch, ...]` observations to the running statistics."""
        if self._is_standardized(observations):
            for standardizer, part in zip(self.standardizers, self._split_parts(observations), strict=True):
                standardizer.update(part)

    @torch.no_grad()
    def decay_weights(self, factor: float) -> None:
        """Multiply linear weights by `factor`. Before a layer norm, this raises the effective step size."""
        for layer in self._get_decayed_layers():
            layer.weight.mul_(factor)

    def _get_decayed_layers(self) -> Iterable[nn.Linear]:
        return (
            layer for layer in self.modules() if isinstance(layer, nn.Linear) and layer.weight.requires_grad
        )

    def _is_standardized(self, observations: Tensor) -> bool:
        is_scaled_bytes = observations.dtype == torch.uint8 and self.spaces.standardize_bytes
        return bool(self.standardizers) and (observations.is_floating_point() or is_scaled_bytes)

    def _split_parts(self, observations: Tensor) -> list[Tensor]:
        if observations.dtype == torch.uint8:
            return [observations.float().div_(255)]  # in place, since a second copy takes as long as a layer
        if self.spaces.kind != "mixed":
            return [observations]
        *images, vector = observations.split([*map(prod, self.spaces.images), self.spaces.vector_size], 1)
        images = [flat.unflatten(1, shape) for flat, shape in zip(images, self.spaces.images, strict=True)]
        return [*images, vector] if self.spaces.vector_size else images


class Torso(BaseTorso):
    """Convolutions on each image, then linear layers, with an activation after each.

    A discrete observation counts as a one-hot vector. `layer_norm` goes before the last activation.
    """

    def __init__(
        self,
        spaces: Spaces,
        filters: int | None,
        hidden: Sequence[int],
        layer_norm: bool = False,
        *,
        padding: bool = False,
        strided: bool = False,
        normalize: bool = False,
    ) -> None:
        super().__init__(spaces, normalize)
        self.activation = Activation()
        convs = [_create_convolutions(shape, filters, padding, strided) for shape in spaces.image_shapes]
        if spaces.kind == "image":
            self.conv = convs[0]
        self.convs = nn.ModuleList(convs if spaces.kind == "mixed" else [])
        with torch.no_grad():
            zeros = torch.zeros(1, *spaces.shape)
            n_inputs = (
                spaces.shape[0] if spaces.kind == "discrete" else self._encode_observations(zeros).shape[1]
            )
        self.linear: Any = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([n_inputs, *hidden]))
        self.width = hidden[-1] if hidden else n_inputs
        self.norm = nn.LayerNorm(self.width) if layer_norm else None

    def forward(self, observations: Tensor) -> Tensor:
        x = self._encode_observations(observations)
        for depth, layer in enumerate(self.linear, 1):
            # On a one-hot vector, a linear layer only looks up a column of its weights.
            x = layer(x) if x.is_floating_point() else layer.weight.T.index_select(0, x) + layer.bias
            if self.norm is not None and depth == len(self.linear):
                x = self.norm(x)
            x = self.activation(x)
        return x if x.is_floating_point() else nn.functional.one_hot(x, self.width).float()

    def _encode_observations(self, observations: Tensor) -> Tensor:
        """Return the input of the first linear layer."""
        if self.spaces.kind == "discrete":
            return observations
        parts = self.preprocess_observations(observations)
        for index, conv in enumerate([self.conv] if self.spaces.kind == "image" else self.convs):
            features = self.activation(conv(parts[index].permute(0, 3, 1, 2)))
            parts[index] = features.permute(0, 2, 3, 1).flatten(1)
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _create_convolutions(
    shape: Sequence[int], filters: int | None, padding: bool, strided: bool
) -> nn.Module:
    (height, width, channels), filters = shape, filters or 16
    if strided and min(height, width) >= 36:  # a smaller image would give an empty output
        return nn.Sequential(  # with 32 filters, the network of Mnih et al. (2015)
            nn.Conv2d(channels, filters, 8, stride=4),
            Activation(),
            nn.Conv2d(filters, 2 * filters, 4, stride=2),
            Activation(),
            nn.Conv2d(2 * filters, 2 * filters, 3),
        )
    return nn.Conv2d(channels, filters, 3, padding=int(padding))
