"""Rainbow's forward pass on one frame at a time, for action selection.

While the weights are constant, the outputs are updated only for the features that changed since the previous
frame.
"""

from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import subroutine
from hpo_cli.kernels.minatar.frame_convolution import convolve_frame
from hpo_cli.kernels.rainbow.batch import NetworkWeights, Workspace, make_features
from hpo_cli.kernels.simd import LANES, aligned_zeros, get_positive_mask, load, reduce_sum, store, zeros


class OutputCache(NamedTuple):
    """The outputs for the previous frame, and the features that they were computed from."""

    combined: np.ndarray
    outputs: np.ndarray  # [action, padded atom]
    features: np.ndarray  # [1, input] of the current frame
    cached_features: np.ndarray  # [1, input] of the previous frame
    deltas: np.ndarray  # [index, lane] the nonzero SIMD vectors of `features - cached_features`
    columns: np.ndarray  # [index] the first column of each


def make_output_cache(workspace: Workspace) -> OutputCache:
    width = workspace.combined.shape[2]
    return OutputCache(
        combined=workspace.combined,
        outputs=aligned_zeros(*workspace.outputs.shape[1:]),
        features=make_features(1, width),
        cached_features=aligned_zeros(1, width),
        deltas=aligned_zeros(width // LANES, LANES),
        columns=np.zeros(width // LANES, np.uint64),
    )


@subroutine
def reset_cache(cache: OutputCache) -> None:
    """Zero the cached outputs and features. Call whenever the weights have changed."""
    cache.outputs[:] = 0
    cache.cached_features[:] = 0


@subroutine
def update_cache(cache: OutputCache, network: NetworkWeights, frame: np.ndarray) -> None:
    """Update `cache.outputs` for `frame`, which is `uint16[100]`."""
    convolve_frame(frame, network.receptive_fields, network.conv, cache.features, 0)
    count = np.uint64(0)
    for column in range(0, cache.features.shape[1], LANES):
        new, old = load(cache.features, 0, column, LANES), load(cache.cached_features, 0, column, LANES)
        store(cache.cached_features, 0, column, new)
        store(cache.deltas, count, 0, new - old)
        cache.columns[count] = column
        count += np.uint64(get_positive_mask(new - old) | get_positive_mask(old - new) != 0)
    for action in range(network.head.n_actions):
        weights = cache.combined[action]
        for atom in range(0, network.head.atoms, 4):  # unrolled to hide the add latency
            a = b = c = d = zeros(LANES)
            for index in range(count):
                delta, start = load(cache.deltas, index, 0, LANES), cache.columns[index]
                a += delta * load(weights, atom, start, LANES)
                b += delta * load(weights, atom + 1, start, LANES)
                c += delta * load(weights, atom + 2, start, LANES)
                d += delta * load(weights, atom + 3, start, LANES)
            for offset, sums in enumerate((reduce_sum(a), reduce_sum(b), reduce_sum(c), reduce_sum(d))):
                cache.outputs[action, atom + offset] += sums
