"""`network=custom`: a user-defined module as the torso."""

from collections.abc import Callable, Iterable, Iterator
from typing import Self

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space
from torch import Tensor, nn

from hpo_cli.errors import UsageError
from hpo_cli.networks.normalization import MAX_Z_SCORE
from hpo_cli.networks.torso import BaseTorso
from hpo_cli.protocols import ImageOrder, Spaces

_PROBE_BATCH_SIZE = 3


class CustomTorso(BaseTorso):
    """Wraps `create_module(space)`, which gets float32 in the environment's own layout, or state indices."""

    def __init__(
        self, spaces: Spaces, create_module: Callable[[Space], nn.Module], name: str, normalize: bool
    ) -> None:
        # A pretrained encoder expects bytes divided by 255, whatever the image's size.
        super().__init__(spaces._replace(standardize_bytes=False), normalize)
        self._name = name
        self.original_shape = spaces.shape if spaces.original_shape is None else spaces.original_shape
        is_discrete = spaces.kind == "discrete"
        space = (
            Discrete(spaces.shape[0])
            if is_discrete
            else Box(-np.inf, np.inf, self.original_shape, np.float32)
        )
        zeros = torch.zeros(_PROBE_BATCH_SIZE, *(() if is_discrete else spaces.shape))
        try:
            self.module = create_module(space)
            if not isinstance(self.module, nn.Module):
                raise TypeError(f"it returned {type(self.module).__name__}")
            self._frozen_modules = list(_find_frozen_modules(self.module, parent_is_training=False))
            with torch.enable_grad():
                features = self.eval()(zeros.long() if is_discrete else zeros)
                self._decayed_layers = _select_trained_layers(super()._get_decayed_layers(), features)
        except Exception as error:
            axes = ", ".join(map(str, ["batch", *self.original_shape]))
            inputs = "int64 of shape [batch]" if is_discrete else f"floats of shape [{axes}]"
            raise UsageError(
                f"network.fn={name} failed ({type(error).__name__}: {error}). It must take the observation "
                f"space and return a torch.nn.Module, which is then called on {inputs}."
            ) from error
        _check_features(features, name)
        self.width = features.shape[1]
        has_embedding = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in self.modules())
        if has_embedding and self.standardizers and spaces.dtype.startswith("float"):
            with torch.no_grad():
                self(
                    zeros - MAX_Z_SCORE
                )  # raises now, before a run directory exists, if the inputs are its indices

    def forward(self, observations: Tensor) -> Tensor:
        if self.spaces.kind == "discrete":
            return self.module(observations)
        parts = self.preprocess_observations(observations)
        for index, order in enumerate(self.spaces.image_orders):
            parts[index] = _restore_axes(parts[index], order)
        x = parts[0] if len(parts) == 1 else torch.cat([part.flatten(1) for part in parts], 1)
        if self.spaces.channels_first:
            x = x.permute(0, 3, 1, 2)
        x = x.reshape(-1, *self.original_shape).contiguous()
        try:
            return self.module(x)
        except (IndexError, RuntimeError, ValueError, AssertionError) as error:
            if not (self._is_standardized(observations) and self._accepts_zeros(x)):
                raise
            raise UsageError(
                f"network.fn={self._name} failed on standardised observations, which lie between"
                f" {-MAX_Z_SCORE:g} and {MAX_Z_SCORE:g} ({type(error).__name__}: {error}). If it needs the"
                " environment's own values, such as token ids, set agent.normalize_observations=false."
            ) from error

    def train(self, mode: bool = True) -> Self:
        """Set the mode, except in the submodules that the user's function left in evaluation mode."""
        super().train(mode)
        for module in self._frozen_modules:
            module.training = False
        return self

    def _get_decayed_layers(self) -> Iterable[nn.Linear]:
        return (layer for layer in self._decayed_layers if layer.weight.requires_grad)

    @torch.no_grad()
    def _accepts_zeros(self, inputs: Tensor) -> bool:
        """Return True if the module runs on zeros like `inputs`, whose values are then at fault."""
        try:
            self.module(torch.zeros_like(inputs))
        except Exception:
            return False
        return True


def _find_frozen_modules(module: nn.Module, parent_is_training: bool) -> Iterator[nn.Module]:
    """Yield the modules that stay in evaluation mode.

    A whole network in evaluation mode implies nothing about submodules, so there only those without trainable
    parameters stay.
    """
    tensors = [*module.parameters(), *module.buffers()]
    is_frozen = bool(tensors) and not any(tensor.requires_grad for tensor in tensors)
    if not module.training and (parent_is_training or is_frozen):
        yield from (submodule for submodule in module.modules() if not submodule.training)
    else:
        for child in module.children():
            yield from _find_frozen_modules(child, module.training)


def _select_trained_layers(layers: Iterable[nn.Linear], features: object) -> list[nn.Linear]:
    """Exclude the layers that no gradient reaches, such as those called under `torch.no_grad()`."""
    layers = list(layers)
    if not (layers and isinstance(features, Tensor) and features.requires_grad):
        return []
    gradients = torch.autograd.grad(features.sum(), [layer.weight for layer in layers], allow_unused=True)
    return [layer for layer, gradient in zip(layers, gradients, strict=True) if gradient is not None]


def _restore_axes(image: Tensor, order: ImageOrder) -> Tensor:
    """Convert `[batch, height, width, channel]` to `[batch, *order.shape]`."""
    transposed = image.reshape(-1, *(order.shape[axis] for axis in order.axes))
    return transposed.permute(0, *(order.axes.index(axis) + 1 for axis in range(len(order.axes))))


def _check_features(features: object, name: str) -> None:
    actual: object = type(features)
    if isinstance(features, Tensor):
        if features.shape[:-1] == (_PROBE_BATCH_SIZE,) and features.dtype == torch.float32:
            return
        actual = f"{features.dtype} {list(features.shape)}"
    raise UsageError(
        f"The module of network.fn={name} must give float32 features of shape [batch, n]. For a batch of "
        f"{_PROBE_BATCH_SIZE} it gave {actual}. End it with torch.nn.Flatten() if it has more axes."
    )
