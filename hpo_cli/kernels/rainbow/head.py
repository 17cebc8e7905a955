"""Rainbow's noisy dueling head: from its parameters to combined weights, and the backward pass.

Every matrix is `[output, input]`, and the bias is the weight of a constant input of 1. The dueling
aggregation is linear, so it is applied to the weights. The *combined* weights, `[action, atom, input]`,
include it and the noise, so the outputs of an action depend only on that action's rows.

The head is much larger than the L1 and L2 caches. The loops therefore process one atom at a time, and all of
its rows for each SIMD vector of columns, which spreads the prefetches evenly.
"""

from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.kernels.optimizers import StepCoefficients, update_vector
from hpo_cli.kernels.simd import LANES, Vector, load, load_scalar, prefetch, store, zeros

INPUTS, OUTPUTS = 0, 1  # the rows of `noise`, which hold the two factors of the factorized noise
# Prefetch distances in columns. Beyond the end of a row is the next atom's row, which is read next.
_COMBINE_PREFETCH, _UPDATE_PREFETCH = 16 * LANES, 6 * LANES


class HeadParameters(NamedTuple):
    mu: np.ndarray  # [output, input]
    sigma: np.ndarray  # [output, input], with no rows if the head is not noisy
    n_actions: int
    atoms: int
    dueling: bool


class AdamMoments(NamedTuple):
    """Adam's first and second moment estimates for one matrix."""

    exp_avg: np.ndarray
    exp_avg_sq: np.ndarray


@inline
def _load_noise(noise: np.ndarray, row: int, column: int) -> Vector:
    return load_scalar(noise, OUTPUTS, row) * load(noise, INPUTS, column, LANES)


@inline
def _sum_over_actions(head: HeadParameters, blocks: np.ndarray, column: int) -> Vector:
    action_sum = zeros(LANES)
    for action in range(head.n_actions):
        action_sum += load(blocks, action, column, LANES)
    return action_sum


@inline
def _aggregate_dueling(head: HeadParameters, combined: np.ndarray, column: int) -> None:
    """Replace each advantage row by `value + advantage - mean(advantage)`."""
    action_sum = _sum_over_actions(head, combined, column)
    offset = load(combined, head.n_actions, column, LANES) - np.float32(1 / head.n_actions) * action_sum
    for action in range(head.n_actions):
        store(combined, action, column, load(combined, action, column, LANES) + offset)


@inline
def _aggregate_dueling_backward(head: HeadParameters, gradient: np.ndarray, column: int) -> None:
    """Set the value's gradient to the sum over actions, and subtract the mean from each advantage's."""
    value_row, fraction = head.n_actions, np.float32(1 / head.n_actions)
    store(gradient, value_row, column, _sum_over_actions(head, gradient, column))
    for action in range(head.n_actions):
        # Do not hoist this product: it fuses with the subtraction, and hoisting changes the rounding.
        mean_gradient = fraction * load(gradient, value_row, column, LANES)
        store(gradient, action, column, load(gradient, action, column, LANES) - mean_gradient)


@subroutine
def combine_atom_weights(head: HeadParameters, noise: np.ndarray, atom: int, combined: np.ndarray) -> None:
    """Compute one atom's `combined[action + 1, input]`. The last row is scratch space for the value."""
    for column in range(0, head.mu.shape[1], LANES):
        for block in range(head.n_actions + head.dueling):
            row = block * head.atoms + atom
            prefetch(head.mu, row, column + _COMBINE_PREFETCH)
            weights = load(head.mu, row, column, LANES)
            if len(head.sigma):
                prefetch(head.sigma, row, column + _COMBINE_PREFETCH)
                weights += _load_noise(noise, row, column) * load(head.sigma, row, column, LANES)
            store(combined, block, column, weights)
        if head.dueling:
            _aggregate_dueling(head, combined, column)


@inline
def apply_gradient_vector(
    values: np.ndarray,
    moments: AdamMoments,
    row: int,
    column: int,
    gradient: Vector,
    coefficients: StepCoefficients,
) -> Vector:
    """Apply the Adam step to one SIMD vector of `values`, and return the updated vector."""
    exp_avg = load(moments.exp_avg, row, column, LANES)
    exp_avg_sq = load(moments.exp_avg_sq, row, column, LANES)
    value = load(values, row, column, LANES)
    value, exp_avg, exp_avg_sq = update_vector(value, gradient, exp_avg, exp_avg_sq, coefficients)
    store(values, row, column, value)
    store(moments.exp_avg, row, column, exp_avg)
    store(moments.exp_avg_sq, row, column, exp_avg_sq)
    return value


@inline
def _prefetch_parameter(values: np.ndarray, moments: AdamMoments, row: int, column: int) -> None:
    prefetch(values, row, column)
    prefetch(moments.exp_avg, row, column)
    prefetch(moments.exp_avg_sq, row, column)


@subroutine
def apply_atom_gradients(
    head: HeadParameters,
    moments: tuple[AdamMoments, ...],
    noise: np.ndarray,
    next_noise: np.ndarray,
    atom: int,
    gradient: np.ndarray,
    combined: np.ndarray,
    coefficients: StepCoefficients,
) -> None:
    """Apply the Adam step to one atom's rows, fused with `combine_atom_weights` for `next_noise`.

    `gradient[action + 1, input]` is that of the combined weights for `noise`. Its last row is scratch space.
    """
    for column in range(0, head.mu.shape[1], LANES):
        if head.dueling:
            _aggregate_dueling_backward(head, gradient, column)
        for block in range(head.n_actions + head.dueling):
            row, dx = block * head.atoms + atom, load(gradient, block, column, LANES)
            _prefetch_parameter(head.mu, moments[0], row, column + _UPDATE_PREFETCH)
            weights = apply_gradient_vector(head.mu, moments[0], row, column, dx, coefficients)
            if len(head.sigma):
                _prefetch_parameter(head.sigma, moments[1], row, column + _UPDATE_PREFETCH)
                sigma = apply_gradient_vector(
                    head.sigma, moments[1], row, column, dx * _load_noise(noise, row, column), coefficients
                )
                weights += _load_noise(next_noise, row, column) * sigma
            store(combined, block, column, weights)
        if head.dueling:
            _aggregate_dueling(head, combined, column)
