"""Compiled selection of the action with the highest expected return."""

import math

import numpy as np

from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.kernels.simd import LANES, aligned_zeros, load, reduce_sum, round_up, zeros

_TAYLOR_COEFFICIENTS = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
_LOG_2, _INVERSE_LOG_2 = np.float32(math.log(2)), np.float32(1 / math.log(2))


def make_support(support: np.ndarray) -> np.ndarray:
    """Return `[3, padded atom]`: the support, a row of ones (both zero-padded), and a scratch row."""
    rows = aligned_zeros(3, round_up(len(support)))
    rows[0, : len(support)], rows[1, : len(support)] = support, 1
    return rows


@inline
def _exp(x: np.float32) -> np.float32:
    """Compute `exp(x)` for `x <= 0` as `2**n * exp(remainder)`, which LLVM can vectorize, unlike libm's."""
    x = min(max(x, np.float32(-80)), np.float32(0))
    n = np.rint(x * _INVERSE_LOG_2)
    remainder, series = x - n * _LOG_2, np.float32(0)
    for coefficient in _TAYLOR_COEFFICIENTS:
        series = series * remainder + coefficient
    return series * np.int32((np.int32(n) + 127) << 23).view(np.float32)


@subroutine
def select_greedy_action(outputs: np.ndarray, atoms: int, support: np.ndarray) -> int:
    """Return the action with the highest expected return.

    Args:
        outputs: `[action, padded atom]` logits, or Q values if `atoms` is 1.
        atoms: The number of atoms without padding.
        support: The result of `make_support`.
    """
    padded_atoms = support.shape[1]
    best, best_value = 0, np.float32(-np.inf)
    for action in range(len(outputs)):
        logits = outputs[action]
        value = max_logit = logits[0]
        if atoms > 1:
            for atom in range(atoms):
                max_logit = max(max_logit, logits[atom])
            for atom in range(padded_atoms):
                support[2, atom] = _exp(logits[atom] - max_logit)
            weighted_sum = normalizer = zeros(LANES)
            for atom in range(0, padded_atoms, LANES):
                exponentials = load(support, 2, atom, LANES)
                weighted_sum += exponentials * load(support, 0, atom, LANES)
                normalizer += exponentials * load(support, 1, atom, LANES)
            value = reduce_sum(weighted_sum) / reduce_sum(normalizer)
        if value > best_value:
            best, best_value = action, value
    return best
