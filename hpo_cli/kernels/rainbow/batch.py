"""The forward and backward passes of Rainbow's network on a batch of frames.

Only action selection needs the outputs of every action. Everything else needs one action per frame, so the
frames are grouped by action, and each group is multiplied only by its action's weights.

The online network's combined weights are stored, because acting uses them too. The target's combined weights
and the head's gradient are computed `TILE_ATOMS` atoms at a time and consumed while cached.
"""

from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import inline, kernel, subroutine
from hpo_cli.kernels.matmul import matmul, matmul_transposed
from hpo_cli.kernels.minatar.frame_convolution import ReceptiveFields, add_conv_gradient, convolve_frame
from hpo_cli.kernels.minatar.patches import ZERO_ROW
from hpo_cli.kernels.optimizers import StepCoefficients
from hpo_cli.kernels.rainbow.head import (
    AdamMoments,
    HeadParameters,
    apply_atom_gradients,
    apply_gradient_vector,
    combine_atom_weights,
)
from hpo_cli.kernels.rainbow.values import select_greedy_action
from hpo_cli.kernels.simd import LANES, aligned_zeros, load, round_up

TILE_ATOMS = 4  # the rows of a matmul tile


class NetworkWeights(NamedTuple):
    conv: np.ndarray
    head: HeadParameters
    noise: np.ndarray
    receptive_fields: ReceptiveFields


class FrameBatch(NamedTuple):
    """The observations or the next observations of a batch, with one action per sample."""

    frames: np.ndarray
    actions: np.ndarray
    outputs: np.ndarray  # [sample, atom] of those actions
    order: np.ndarray  # [sample] the sample indices, sorted by action
    spans: np.ndarray  # [action, 2] the start and stop of the action's samples in `order`
    features: np.ndarray  # [sorted sample, input]


class Workspace(NamedTuple):
    combined: np.ndarray  # [action + 1, padded atom, input] of the online network
    support: np.ndarray
    full_spans: np.ndarray  # [action, 2] spans that select every sample for every action
    outputs: np.ndarray  # [sorted sample, action, padded atom], or their gradient
    atom_tile: np.ndarray  # [action + 1, TILE_ATOMS, input] the target's combined weights, or a gradient
    d_features: np.ndarray
    conv_gradient: np.ndarray


def make_features(size: int, width: int) -> np.ndarray:
    """Allocate `[size, width]` head inputs. The last SIMD vector starts with the constant 1 for the bias."""
    features = aligned_zeros(size, width)
    features[:, -LANES] = 1
    return features


def make_frame_batch(size: int, head: HeadParameters) -> FrameBatch:
    return FrameBatch(
        frames=np.zeros((size, 100), np.uint16),
        actions=np.zeros(size, np.int64),
        outputs=aligned_zeros(size, head.atoms),
        order=np.zeros(size, np.int64),
        spans=np.zeros((head.n_actions, 2), np.int64),
        features=make_features(size, head.mu.shape[1]),
    )


def make_workspace(size: int, network: NetworkWeights, support: np.ndarray) -> Workspace:
    n_actions, width = network.head.n_actions, network.head.mu.shape[1]
    return Workspace(
        combined=aligned_zeros(n_actions + 1, round_up(network.head.atoms, TILE_ATOMS), width),
        support=support,
        full_spans=np.tile([0, size], (n_actions, 1)),
        outputs=aligned_zeros(size, n_actions, support.shape[1]),
        atom_tile=aligned_zeros(n_actions + 1, TILE_ATOMS, width),
        d_features=aligned_zeros(size, width),
        conv_gradient=aligned_zeros(ZERO_ROW + 1, network.conv.shape[1]),
    )


@kernel
def combine_weights(network: NetworkWeights, combined: np.ndarray) -> None:
    """Compute `combined[action + 1, atom, input]` from the network's parameters and noise."""
    for atom in range(network.head.atoms):
        combine_atom_weights(network.head, network.noise, atom, combined[:, atom])


@kernel
def forward(
    online: NetworkWeights,
    target: NetworkWeights,
    double: bool,
    current: FrameBatch,
    successor: FrameBatch,
    buffers: Workspace,
) -> None:
    """Compute `current.outputs` with the online network and `successor.outputs` with the target network.

    `successor.actions` receives the greedy actions of the online network if `double`, else of the target.
    """
    _convolve_by_action(online, current)
    _compute_outputs(buffers.combined, current.features, current.spans, buffers.outputs)
    _gather_outputs(current, buffers.outputs)

    selector = online if double else target
    for sample, frame in enumerate(successor.frames):
        convolve_frame(frame, selector.receptive_fields, selector.conv, successor.features, sample)
    if double:
        _compute_outputs(buffers.combined, successor.features, buffers.full_spans, buffers.outputs)
    else:
        _combine_and_compute_outputs(target, successor.features, buffers.full_spans, buffers)
    for sample in range(len(successor.actions)):
        successor.actions[sample] = select_greedy_action(
            buffers.outputs[sample], online.head.atoms, buffers.support
        )

    _convolve_by_action(target, successor)
    _combine_and_compute_outputs(target, successor.features, successor.spans, buffers)
    _gather_outputs(successor, buffers.outputs)


@subroutine
def _convolve_by_action(network: NetworkWeights, batch: FrameBatch) -> None:
    count = 0
    for action in range(len(batch.spans)):
        batch.spans[action, 0] = count
        for sample in range(len(batch.actions)):
            if batch.actions[sample] == action:
                batch.order[count] = sample
                convolve_frame(
                    batch.frames[sample], network.receptive_fields, network.conv, batch.features, count
                )
                count += 1
        batch.spans[action, 1] = count


@subroutine
def _compute_outputs(
    combined: np.ndarray, features: np.ndarray, spans: np.ndarray, outputs: np.ndarray
) -> None:
    for action in range(len(spans)):
        first, last = spans[action, 0], spans[action, 1]
        matmul_transposed(outputs[first:last, action], features[first:last], combined[action])


@subroutine
def _combine_and_compute_outputs(
    network: NetworkWeights, features: np.ndarray, spans: np.ndarray, buffers: Workspace
) -> None:
    for first in range(0, network.head.atoms, TILE_ATOMS):
        for atom in range(first, min(first + TILE_ATOMS, network.head.atoms)):
            combine_atom_weights(network.head, network.noise, atom, buffers.atom_tile[:, atom - first])
        _compute_outputs(buffers.atom_tile, features, spans, buffers.outputs[:, :, first:])


@inline
def _gather_outputs(batch: FrameBatch, outputs: np.ndarray) -> None:
    for index, sample in enumerate(batch.order):
        for atom in range(batch.outputs.shape[1]):
            batch.outputs[sample, atom] = outputs[index, batch.actions[sample], atom]


@kernel
def apply_gradients(
    online: NetworkWeights,
    moments: tuple[AdamMoments, ...],
    current: FrameBatch,
    d_current: np.ndarray,
    next_noise: np.ndarray,
    buffers: Workspace,
    coefficients: StepCoefficients,
) -> None:
    """Run the backward pass and the Adam step, and recompute the combined weights for `next_noise`.

    `d_current[sample, atom]` is the gradient of `current.outputs`. `moments` are those of mu, sigma and conv.
    """
    head, noise, d_out = online.head, online.noise, buffers.outputs[:, 0]
    for index, sample in enumerate(current.order):
        for atom in range(head.atoms):
            d_out[index, atom] = d_current[sample, atom]
    _apply_conv_gradients(online, moments[2], current, d_out, buffers, coefficients)

    for first_atom in range(0, head.atoms, TILE_ATOMS):
        last_atom = min(first_atom + TILE_ATOMS, head.atoms)
        for action in range(head.n_actions):
            first, last = current.spans[action, 0], current.spans[action, 1]
            d_action_outputs = d_out[first:last, first_atom:last_atom]
            matmul(buffers.atom_tile[action], d_action_outputs.T, current.features[first:last])
        for atom in range(first_atom, last_atom):
            gradient, combined = buffers.atom_tile[:, atom - first_atom], buffers.combined[:, atom]
            apply_atom_gradients(head, moments, noise, next_noise, atom, gradient, combined, coefficients)


@inline
def _apply_conv_gradients(
    online: NetworkWeights,
    moments: AdamMoments,
    current: FrameBatch,
    d_out: np.ndarray,
    buffers: Workspace,
    coefficients: StepCoefficients,
) -> None:
    for action in range(online.head.n_actions):
        first, last = current.spans[action, 0], current.spans[action, 1]
        matmul(
            buffers.d_features[first:last], d_out[first:last], buffers.combined[action, : online.head.atoms]
        )
    gradient = buffers.conv_gradient
    gradient[:] = 0
    for index, sample in enumerate(current.order):
        frame = current.frames[sample]
        add_conv_gradient(
            frame, online.receptive_fields, gradient, current.features, buffers.d_features, index
        )
    for row in range(len(gradient)):
        for column in range(0, gradient.shape[1], LANES):
            apply_gradient_vector(
                online.conv, moments, row, column, load(gradient, row, column, LANES), coefficients
            )
