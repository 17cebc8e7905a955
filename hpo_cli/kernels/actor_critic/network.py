"""The compiled `ActorCritic`. It shares the module's parameters, and leaves the loss to autograd."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hpo_cli.jit.decorators import kernel, subroutine
from hpo_cli.kernels.actor_critic import dense, gaussian
from hpo_cli.kernels.actor_critic import heads as head_kernels
from hpo_cli.kernels.actor_critic.dense import DenseLayers, make_dense_layers, make_linear_blocks
from hpo_cli.kernels.actor_critic.first_layers import FirstLayer
from hpo_cli.kernels.actor_critic.heads import HeadBuffers, HeadLayout, HeadWeights
from hpo_cli.kernels.parameters import Block, FlatParameters
from hpo_cli.kernels.simd import TILE_REGISTERS, aligned_zeros, round_up
from hpo_cli.networks.actor_critic import ActorCritic, Prediction
from hpo_cli.networks.torso import Torso

NO_MASKS = np.zeros((0, 0), bool)
_NO_GRADIENT = np.zeros((0, 0), np.float32)


class UpperLayers(NamedTuple):
    """The weights and activation buffers of all layers after the first linear layer."""

    inputs: np.ndarray  # [sample, unit] the first linear layer's output
    dense: DenseLayers
    layout: HeadLayout
    weights: HeadWeights
    buffers: HeadBuffers


class _Gradients(NamedTuple):
    padded_dz: np.ndarray  # [1 + sample, unit] a zero row, then the gradient of the first layer's output
    dense: DenseLayers
    dz: np.ndarray
    weights: HeadWeights
    prediction: np.ndarray  # [3, sample]


class CompiledActorCritic:
    """Runs the forward and backward passes of `network` on minibatches of up to `batch_size` samples."""

    def __init__(self, network: ActorCritic, first_layer: FirstLayer, batch_size: int) -> None:
        assert isinstance(network.torso, Torso)
        self.network, self.first_layer = network, first_layer
        self.n_outputs = network.heads.out_features
        self._first_block_count = len(blocks := list(first_layer.blocks))
        shapes = []
        for index in range(1, len(network.torso.linear)):
            start = sum(round_up(prod(block.shape)) for block in blocks)
            blocks += make_linear_blocks(network.torso, index, min_rows=blocks[-1].shape[1])
            shapes.append((start, *blocks[-2].shape))
        self._shapes = np.array(shapes, np.int64).reshape(-1, 3)
        self.parameters = FlatParameters(
            network, [*blocks, *_make_head_blocks(network, network.torso, blocks[-1].shape[1])]
        )
        self.first_weights, _ = self._split_weights(self.parameters.values)
        self._first_gradients, head_gradients = self._split_weights(self.parameters.gradients)

        self._upper = self.make_upper_layers(batch_size)
        padded_dz = aligned_zeros(batch_size + 1, self._upper.inputs.shape[1])
        self._gradients = _Gradients(
            padded_dz,
            make_dense_layers(self._shapes, self.parameters.gradients.numpy().ravel(), batch_size),
            aligned_zeros(*self._upper.buffers.z.shape) if shapes else padded_dz[1:],
            head_gradients,
            aligned_zeros(3, batch_size),
        )
        self._prediction = aligned_zeros(3, batch_size)
        self._leaves: dict[int, Prediction] = {}
        self._action_kind = network.spaces.action_kind
        if self._action_kind == "continuous":
            assert network.log_std.grad is not None
            self.log_stds, self._d_log_stds = network.log_std.detach().numpy(), network.log_std.grad.numpy()

    def make_upper_layers(self, size: int) -> UpperLayers:
        """Allocate activation buffers for `size` samples. The weights are shared, not copied."""
        network, (first_weights, weights) = self.network, self._split_weights(self.parameters.values)
        buffers = head_kernels.make_head_buffers(size, network.torso.width, weights)
        inputs = aligned_zeros(size, first_weights[-1].shape[1]) if len(self._shapes) else buffers.z
        layers = make_dense_layers(self._shapes, self.parameters.values.numpy().ravel(), size)
        is_categorical = network.spaces.action_kind == "discrete"
        layout = HeadLayout(int(network.spaces.n_actions), network.has_q, network.has_v, is_categorical)
        return UpperLayers(inputs, layers, layout, weights, buffers)

    def predict(
        self, observations: Any, masks: np.ndarray | None, actions: np.ndarray, rows: np.ndarray
    ) -> Prediction:
        """Return the prediction for a minibatch as autograd leaves, valid until the next call.

        Args:
            observations: `[row, ...]`, or `PatchedFrames` for MinAtar.
            masks: `bool[row, action]`, or None if every action is legal.
            actions: `[row]` or `[row, dimension]`.
            rows: `[sample]`, the row indices of the minibatch.
        """
        upper, size, masks = self._upper, len(rows), NO_MASKS if masks is None else masks
        self.first_layer.forward(observations, rows, self.first_weights, upper.inputs[:size])
        discrete_actions = actions if upper.layout.is_categorical else rows
        self._inputs = observations, masks, actions, rows
        _forward(upper, masks, discrete_actions, rows, self._prediction, self._gradients.prediction)
        if self._action_kind == "continuous":
            gaussian.predict(upper.buffers.outputs, self.log_stds, actions, rows, self._prediction)
        if self._action_kind != "multi_discrete":
            prediction = self._leaves.get(size) or self._leaves.setdefault(size, self._make_leaves(size))
            self._outputs = prediction.logits
            return prediction
        # PyTorch computes the multi-discrete distribution.
        outputs = upper.buffers.outputs[:size, : self.n_outputs].copy()
        self._outputs = torch.from_numpy(outputs).requires_grad_()
        return self.network.predict(self._outputs, torch.from_numpy(actions[rows]))

    def backward(self) -> None:
        """Backpropagate the gradients that autograd accumulated on the last prediction to the parameters."""
        observations, masks, actions, rows = self._inputs
        extra_d_outputs = _NO_GRADIENT
        if (gradient := self._outputs.grad) is not None:
            extra_d_outputs, self._outputs.grad = gradient.contiguous().numpy(), None
        outputs, d_prediction = self._upper.buffers.outputs, self._gradients.prediction
        if self._action_kind == "continuous":
            gaussian.predict_backward(outputs, self.log_stds, actions, rows, d_prediction, self._d_log_stds)
        elif self._action_kind == "multi_discrete":
            outputs[:] = 0
        discrete_actions = actions if self._action_kind == "discrete" else rows
        _backward(
            self._upper, self._gradients, masks, discrete_actions, rows, self._prediction, extra_d_outputs
        )
        padded_dz = self._gradients.padded_dz[: len(rows) + 1]
        self.first_layer.backward(observations, rows, self.first_weights, self._first_gradients, padded_dz)

    def _make_leaves(self, size: int) -> Prediction:
        leaves = [torch.from_numpy(row[:size]).requires_grad_() for row in self._prediction]
        for leaf, gradient in zip(leaves, self._gradients.prediction, strict=True):
            leaf.grad = torch.from_numpy(gradient[:size])
        logits = self._upper.buffers.outputs[:size, : self._upper.layout.n_actions]
        return Prediction._make([*leaves, torch.from_numpy(logits).requires_grad_()])

    def _split_weights(self, flat: Tensor) -> tuple[tuple[np.ndarray, ...], HeadWeights]:
        arrays = self.parameters.get_block_arrays(flat)
        head_index = self._first_block_count + 2 * len(self._shapes)
        return tuple(arrays[: self._first_block_count]), HeadWeights(*arrays[head_index : head_index + 3])


def _make_head_blocks(network: ActorCritic, torso: Torso, width: int) -> list[Block]:
    """Return one block per field of `HeadWeights`, in order."""
    units, outputs = torso.width, network.heads.out_features
    height = round_up(outputs, TILE_REGISTERS)
    norm = {
        "torso.norm.weight": lambda block: block[0, :units],
        "torso.norm.bias": lambda block: block[1, :units],
    }
    return [
        Block((height, width), {"heads.weight": lambda block: block[:outputs, :units]}),
        Block((1, round_up(outputs)), {"heads.bias": lambda block: block[0, :outputs]}),
        Block((2, width), norm) if torso.norm else Block((0, width), {}),
    ]


@subroutine
def forward_upper_layers(upper: UpperLayers, size: int) -> None:
    """Compute the head outputs for the first `size` rows of `upper.inputs`."""
    dense.forward(upper.dense, upper.inputs[:size], upper.buffers.z)
    head_kernels.forward(upper.buffers, upper.weights, size)


@kernel
def _forward(
    upper: UpperLayers,
    masks: np.ndarray,
    actions: np.ndarray,
    rows: np.ndarray,
    prediction: np.ndarray,
    gradient: np.ndarray,
) -> None:
    forward_upper_layers(upper, len(rows))
    head_kernels.fill_illegal(upper.buffers.outputs, masks, rows, head_kernels.ILLEGAL_LOGIT)
    if upper.layout.is_categorical:
        head_kernels.predict(upper.buffers, upper.layout, actions, rows, prediction)
    gradient[:] = 0


@kernel
def _backward(
    upper: UpperLayers,
    gradients: _Gradients,
    masks: np.ndarray,
    actions: np.ndarray,
    rows: np.ndarray,
    prediction: np.ndarray,
    extra_d_outputs: np.ndarray,
) -> None:
    size, d_outputs = len(rows), upper.buffers.outputs
    if upper.layout.is_categorical:
        head_kernels.predict_backward(
            upper.buffers, upper.layout, actions, rows, prediction, gradients.prediction
        )
    for sample in range(len(extra_d_outputs)):
        for output in range(extra_d_outputs.shape[1]):
            d_outputs[sample, output] += extra_d_outputs[sample, output]
    head_kernels.fill_illegal(d_outputs, masks, rows, np.float32(0))
    head_kernels.backward(upper.buffers, upper.weights, gradients.weights, gradients.dz[:size])
    dense.backward(
        upper.dense, gradients.dense, upper.inputs[:size], gradients.padded_dz[1 : size + 1], gradients.dz
    )
