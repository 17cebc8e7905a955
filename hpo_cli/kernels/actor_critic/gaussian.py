"""The compiled forward and backward passes of `ActorCritic.predict` for continuous actions.

`outputs[sample]` holds the action means, then the value. `prediction[3, sample]` holds the log-probabilities,
values and entropies. `log_stds` is `[dimension]`, and `actions` is `[row, dimension]`.
"""

import math

import numpy as np

from hpo_cli.jit.decorators import kernel

_LOG_SQRT_2PI = math.log(2 * math.pi) / 2


@kernel
def predict(
    outputs: np.ndarray, log_stds: np.ndarray, actions: np.ndarray, rows: np.ndarray, prediction: np.ndarray
) -> None:
    """Compute `prediction` for `actions[rows]`."""
    size, n_actions = len(rows), len(log_stds)
    log_scale = log_stds.sum() + n_actions * _LOG_SQRT_2PI
    prediction[0, :size] = -log_scale
    prediction[2, :size] = log_scale + n_actions / 2
    for sample in range(size):
        prediction[1, sample] = outputs[sample, n_actions]
    for dimension in range(n_actions):
        precision = math.exp(-2 * log_stds[dimension])
        for sample, row in enumerate(rows):
            residual = actions[row, dimension] - outputs[sample, dimension]
            prediction[0, sample] -= precision * residual * residual / 2


@kernel
def predict_backward(
    outputs: np.ndarray,
    log_stds: np.ndarray,
    actions: np.ndarray,
    rows: np.ndarray,
    d_prediction: np.ndarray,
    d_log_stds: np.ndarray,
) -> None:
    """Overwrite `outputs` with its gradient, and accumulate into `d_log_stds`."""
    for dimension in range(len(log_stds)):
        precision, d_log_std = math.exp(-2 * log_stds[dimension]), 0.0
        for sample, row in enumerate(rows):
            residual, d_log_prob = (
                actions[row, dimension] - outputs[sample, dimension],
                d_prediction[0, sample],
            )
            outputs[sample, dimension] = d_log_prob * precision * residual
            d_log_std += d_log_prob * (precision * residual * residual - 1) + d_prediction[2, sample]
        d_log_stds[dimension] += d_log_std
    for sample in range(len(rows)):
        outputs[sample, len(log_stds)] = d_prediction[1, sample]
