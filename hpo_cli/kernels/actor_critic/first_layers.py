"""`Torso` up to the output of its first linear layer, for MinAtar frames, discrete states and vectors."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from hpo_cli.jit.decorators import kernel
from hpo_cli.kernels.actor_critic.dense import make_linear_blocks
from hpo_cli.kernels.matmul import ROW_LANES, add_to_rows, matmul, sum_rows
from hpo_cli.kernels.minatar import sparse_conv
from hpo_cli.kernels.minatar.patches import POSITIONS, PatchedFrames, make_conv_block
from hpo_cli.kernels.minatar.sparse_conv import RunTable
from hpo_cli.kernels.parameters import Block
from hpo_cli.kernels.simd import LANES, aligned_zeros, load, store
from hpo_cli.networks.normalization import MAX_Z_SCORE, STD_EPSILON
from hpo_cli.networks.torso import Torso

Arrays = Sequence[np.ndarray]


class FirstLayer(Protocol):
    """`weights` and `gradients` hold one array per element of `blocks`. The last has the width of `z`."""

    blocks: list[Block]

    def forward(self, observations: Any, rows: np.ndarray, weights: Arrays, z: np.ndarray) -> None:
        """Compute the pre-activations `z[sample, unit]` of `observations[rows]`."""

    def backward(
        self, observations: Any, rows: np.ndarray, weights: Arrays, gradients: Arrays, padded_dz: np.ndarray
    ) -> None:
        """Compute `gradients`. Overwrites `padded_dz`, which is a zero row and then the gradient of `z`."""


class PatchLayer:
    """A convolution with a multiple of 16 filters and a linear layer, for up to `n_frames` MinAtar frames."""

    def __init__(self, torso: Torso, batch_size: int, n_frames: int) -> None:
        filters, channels = torso.conv.get_parameter("weight").shape[:2]
        # One wide strip of units, even if partly padding, is faster than several narrow strips.
        self.blocks = [make_conv_block(channels, filters), *make_linear_blocks(torso, 0, multiple=ROW_LANES)]
        self._table = sparse_conv.make_run_table(batch_size, n_frames * POSITIONS + 1, filters)

    def forward(self, observations: PatchedFrames, rows: np.ndarray, weights: Arrays, z: np.ndarray) -> None:
        _patch_forward(self._table, observations, rows, weights, z)

    def backward(
        self,
        observations: PatchedFrames,
        rows: np.ndarray,
        weights: Arrays,
        gradients: Arrays,
        padded_dz: np.ndarray,
    ) -> None:
        _patch_backward(self._table, observations, weights[1], gradients, padded_dz)


@kernel
def _patch_forward(
    table: RunTable, frames: PatchedFrames, rows: np.ndarray, weights: Arrays, z: np.ndarray
) -> None:
    conv, weight, bias = weights
    sparse_conv.encode_runs(table, frames.patches, rows)
    sparse_conv.forward(table, frames.hash_table, conv, weight, bias, z)


@kernel
def _patch_backward(
    table: RunTable, frames: PatchedFrames, weight: np.ndarray, gradients: Arrays, padded_dz: np.ndarray
) -> None:
    conv_gradient, weight_gradient, bias_gradient = gradients
    sparse_conv.backward(
        table, frames.hash_table, padded_dz, weight, conv_gradient, weight_gradient, bias_gradient
    )


class OneHotLayer:
    """A linear layer on one-hot states, computed as a row lookup."""

    def __init__(self, torso: Torso) -> None:
        self.blocks = make_linear_blocks(torso, 0)

    def forward(self, observations: np.ndarray, rows: np.ndarray, weights: Arrays, z: np.ndarray) -> None:
        _one_hot_forward(observations, rows, weights, z)

    def backward(
        self,
        observations: np.ndarray,
        rows: np.ndarray,
        weights: Arrays,
        gradients: Arrays,
        padded_dz: np.ndarray,
    ) -> None:
        _one_hot_backward(observations, rows, gradients, padded_dz[1:])


@kernel
def _one_hot_forward(states: np.ndarray, rows: np.ndarray, weights: Arrays, z: np.ndarray) -> None:
    weight, bias = weights
    for sample, row in enumerate(rows):
        for column in range(0, z.shape[1], LANES):
            store(z, sample, column, load(weight, states[row], column, LANES) + load(bias, 0, column, LANES))


@kernel
def _one_hot_backward(states: np.ndarray, rows: np.ndarray, gradients: Arrays, dz: np.ndarray) -> None:
    weight_gradient, bias_gradient = gradients
    sum_rows(bias_gradient, dz)
    weight_gradient[:] = 0
    for sample, row in enumerate(rows):
        for column in range(0, dz.shape[1], LANES):
            accumulated = load(weight_gradient, states[row], column, LANES)
            store(weight_gradient, states[row], column, accumulated + load(dz, sample, column, LANES))


class VectorLayer:
    """A linear layer on vectors, after the torso's standardization if it has one."""

    def __init__(self, torso: Torso, batch_size: int) -> None:
        self.blocks = make_linear_blocks(torso, 0)
        self._inputs = aligned_zeros(batch_size, torso.spaces.shape[0])
        moments = torso.standardizers[0] if torso.standardizers else None
        self._moments = (
            (moments.mean.numpy(), moments.variance.numpy()) if moments else tuple(np.zeros((2, 0)))
        )

    def forward(self, observations: np.ndarray, rows: np.ndarray, weights: Arrays, z: np.ndarray) -> None:
        if len(rows) > len(self._inputs):
            self._inputs = aligned_zeros(len(rows), self._inputs.shape[1])
        _vector_forward(observations, rows, self._moments, self._inputs, weights, z)

    def backward(
        self,
        observations: np.ndarray,
        rows: np.ndarray,
        weights: Arrays,
        gradients: Arrays,
        padded_dz: np.ndarray,
    ) -> None:
        _vector_backward(self._inputs, gradients, padded_dz[1:])


@kernel
def _vector_forward(
    observations: np.ndarray,
    rows: np.ndarray,
    moments: Arrays,
    inputs: np.ndarray,
    weights: Arrays,
    z: np.ndarray,
) -> None:
    (mean, variance), (weight, bias) = moments, weights
    for column in range(inputs.shape[1]):
        if len(mean):
            scale = 1 / (np.sqrt(variance[column]) + STD_EPSILON) if variance[column] > 0 else 0.0
            for sample, row in enumerate(rows):
                inputs[sample, column] = min(
                    max((observations[row, column] - mean[column]) * scale, -MAX_Z_SCORE), MAX_Z_SCORE
                )
        else:
            for sample, row in enumerate(rows):
                inputs[sample, column] = observations[row, column]
    matmul(z, inputs[: len(rows)], weight[: inputs.shape[1]])
    add_to_rows(z[: len(rows)], bias)


@kernel
def _vector_backward(inputs: np.ndarray, gradients: Arrays, dz: np.ndarray) -> None:
    weight_gradient, bias_gradient = gradients
    sum_rows(bias_gradient, dz)
    matmul(weight_gradient, inputs[: len(dz)].T, dz)
