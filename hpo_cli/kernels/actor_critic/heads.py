"""The compiled forward and backward passes of `ActorCritic` after its last linear layer's output `z`."""

import math
from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.jit.random_streams import sample_weighted_index
from hpo_cli.kernels.matmul import add_to_rows, apply_relu_mask, matmul, matmul_transposed, sum_rows
from hpo_cli.kernels.simd import (
    LANES,
    aligned_zeros,
    load,
    load_scalar,
    reduce_sum,
    select_positive,
    store,
    zeros,
)
from hpo_cli.networks.distributions import MASKED_LOGIT

NORM_EPS = 1e-5  # the default of `nn.LayerNorm`
ILLEGAL_LOGIT = np.float32(MASKED_LOGIT)


class HeadLayout(NamedTuple):
    """The order of the outputs: one logit per action, one Q per action if `has_q`, then V if `has_v`."""

    n_actions: int
    has_q: bool
    has_v: bool
    is_categorical: bool


class HeadWeights(NamedTuple):
    """Weights, or their gradients. Units and outputs are padded with zeros."""

    weight: np.ndarray  # [output, unit]
    bias: np.ndarray  # [1, output]
    norm: np.ndarray  # [2, unit] the layer norm's scale and shift, or [0, unit] without one


class HeadBuffers(NamedTuple):
    """Activations with one row per sample, saved for the backward pass."""

    units: int  # without padding
    unit_mask: np.ndarray  # [1, unit] 0 in the padding
    inverse_stds: np.ndarray  # [sample] of the layer norm
    z: np.ndarray  # [sample, unit]
    hidden: np.ndarray  # aliases z, unless a layer norm needs z in the backward pass
    outputs: np.ndarray  # [sample, output]
    log_probs: np.ndarray
    probs: np.ndarray


def make_head_buffers(batch_size: int, units: int, weights: HeadWeights) -> HeadBuffers:
    n_outputs, width = weights.bias.shape[1], weights.weight.shape[1]
    unit_mask = aligned_zeros(1, width)
    unit_mask[0, :units] = 1
    output_buffers = (aligned_zeros(batch_size, n_outputs) for _ in range(3))
    z = aligned_zeros(batch_size, width)
    hidden = aligned_zeros(batch_size, width) if len(weights.norm) else z
    return HeadBuffers(units, unit_mask, aligned_zeros(batch_size), z, hidden, *output_buffers)


@inline
def _normalize_row(buffers: HeadBuffers, z: np.ndarray, row: int) -> None:
    sums = squared_sums = zeros(LANES)
    for column in range(0, z.shape[1], LANES):
        sums += load(z, row, column, LANES)
    mean = reduce_sum(sums) / buffers.units
    for column in range(0, z.shape[1], LANES):
        centered = load(z, row, column, LANES) - mean * load(buffers.unit_mask, 0, column, LANES)
        squared_sums += centered * centered
        store(z, row, column, centered)
    buffers.inverse_stds[row] = 1 / math.sqrt(reduce_sum(squared_sums) / buffers.units + NORM_EPS)
    for column in range(0, z.shape[1], LANES):
        store(z, row, column, load(z, row, column, LANES) * buffers.inverse_stds[row])


@subroutine
def forward(buffers: HeadBuffers, weights: HeadWeights, size: int) -> None:
    """Compute `buffers.outputs[:size]` from `buffers.z[:size]`, which is overwritten."""
    z, has_norm = buffers.z[:size], len(weights.norm) > 0
    if has_norm:
        for row in range(len(z)):
            _normalize_row(buffers, z, row)
    for row in range(len(z)):
        for column in range(0, z.shape[1], LANES):
            x = load(z, row, column, LANES)
            if has_norm:
                x = x * load(weights.norm, 0, column, LANES) + load(weights.norm, 1, column, LANES)
            store(buffers.hidden, row, column, select_positive(x, x))
    matmul_transposed(buffers.outputs, buffers.hidden[: len(z)], weights.weight)
    add_to_rows(buffers.outputs[: len(z)], weights.bias)


@inline
def softmax(buffers: HeadBuffers, row: int, n_actions: int) -> None:
    """Compute `buffers.probs[row]` and `buffers.log_probs[row]` from `buffers.outputs[row]`."""
    max_logit = load_scalar(buffers.outputs, row, 0)
    for action in range(1, n_actions):
        max_logit = max(max_logit, load_scalar(buffers.outputs, row, action))
    normalizer = np.float32(0)
    for action in range(n_actions):
        buffers.probs[row, action] = math.exp(load_scalar(buffers.outputs, row, action) - max_logit)
        normalizer += buffers.probs[row, action]
    log_sum = math.log(normalizer)
    for action in range(n_actions):
        buffers.log_probs[row, action] = load_scalar(buffers.outputs, row, action) - max_logit - log_sum
        buffers.probs[row, action] /= normalizer


@subroutine
def fill_illegal(outputs: np.ndarray, masks: np.ndarray, rows: np.ndarray, value: np.float32) -> None:
    """Set the outputs of illegal actions to `value`. `masks` is `[row, action]`, or empty."""
    for sample in range(len(rows) if len(masks) else 0):
        for action in range(masks.shape[1]):
            if not masks[rows[sample], action]:
                outputs[sample, action] = value


@inline
def choose_action(buffers: HeadBuffers, row: int, n_actions: int, rng_states: np.ndarray, env: int) -> int:
    """Sample an action from `buffers.outputs[row]`, or return the argmax if `rng_states` is empty."""
    if len(rng_states):
        softmax(buffers, row, n_actions)
        return sample_weighted_index(rng_states, env, buffers.probs[row, :n_actions])
    best = 0
    for action in range(1, n_actions):
        best = action if buffers.outputs[row, action] > buffers.outputs[row, best] else best
    return best


@subroutine
def predict(
    buffers: HeadBuffers, layout: HeadLayout, actions: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """Compute `out[3, sample]`: the log-probability, value and entropy for `actions[rows]`."""
    n_actions = layout.n_actions
    for sample in range(len(rows)):
        softmax(buffers, sample, n_actions)
        entropy = mean_advantage = np.float32(0)
        for action in range(n_actions):
            entropy -= buffers.probs[sample, action] * buffers.log_probs[sample, action]
        taken_action = actions[rows[sample]]
        value = buffers.outputs[sample, n_actions + taken_action * layout.has_q]
        if layout.has_q and layout.has_v:
            for action in range(n_actions):
                mean_advantage += buffers.probs[sample, action] * buffers.outputs[sample, n_actions + action]
            value += buffers.outputs[sample, 2 * n_actions] - mean_advantage
        out[0, sample] = buffers.log_probs[sample, taken_action]
        out[1, sample], out[2, sample] = value, entropy


@subroutine
def predict_backward(
    buffers: HeadBuffers,
    layout: HeadLayout,
    actions: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    d_out: np.ndarray,
) -> None:
    """Overwrite `buffers.outputs` with its gradient, given `d_out`, the gradient of `predict`'s `out`."""
    n_actions, gradient = layout.n_actions, buffers.outputs
    for sample in range(len(rows)):
        d_log_prob, d_value, d_entropy = d_out[0, sample], d_out[1, sample], d_out[2, sample]
        for column in range(0, gradient.shape[1], LANES):  # probs are 0 beyond the actions
            centered = load(buffers.log_probs, sample, column, LANES) + out[2, sample]
            d_logit = load(buffers.probs, sample, column, LANES) * (-d_log_prob - d_entropy * centered)
            store(gradient, sample, column, d_logit)
        if layout.has_q and layout.has_v:
            for action in range(n_actions):
                gradient[sample, n_actions + action] = -d_value * buffers.probs[sample, action]
            gradient[sample, 2 * n_actions] = d_value
        taken_action = actions[rows[sample]]
        gradient[sample, taken_action] += d_log_prob
        gradient[sample, n_actions + taken_action * layout.has_q] += d_value


@inline
def _normalize_row_backward(
    buffers: HeadBuffers, norm: np.ndarray, norm_gradient: np.ndarray, z: np.ndarray, dz: np.ndarray, row: int
) -> None:
    sums = dot_products = zeros(LANES)
    for column in range(0, z.shape[1], LANES):
        x, dx = load(z, row, column, LANES), load(dz, row, column, LANES)
        store(norm_gradient, 0, column, load(norm_gradient, 0, column, LANES) + dx * x)
        store(norm_gradient, 1, column, load(norm_gradient, 1, column, LANES) + dx)
        dx = dx * load(norm, 0, column, LANES)
        sums += dx
        dot_products += dx * x
        store(dz, row, column, dx)
    mean, mean_dot = reduce_sum(sums) / buffers.units, reduce_sum(dot_products) / buffers.units
    for column in range(0, z.shape[1], LANES):
        correction = mean * load(buffers.unit_mask, 0, column, LANES) + mean_dot * load(z, row, column, LANES)
        store(dz, row, column, (load(dz, row, column, LANES) - correction) * buffers.inverse_stds[row])


@subroutine
def backward(buffers: HeadBuffers, weights: HeadWeights, gradients: HeadWeights, dz: np.ndarray) -> None:
    """Compute `gradients` and `dz[sample, unit]`. Call after `predict_backward`."""
    z = buffers.z[: len(dz)]
    d_out = buffers.outputs[: len(z)]
    matmul(gradients.weight, d_out.T[: len(weights.weight)], buffers.hidden[: len(z)])
    sum_rows(gradients.bias, d_out)
    matmul(dz, d_out, weights.weight)
    apply_relu_mask(dz, buffers.hidden)
    if len(weights.norm):
        gradients.norm[:] = 0
        for row in range(len(z)):
            _normalize_row_backward(buffers, weights.norm, gradients.norm, z, dz, row)
