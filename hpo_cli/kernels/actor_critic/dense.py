"""The torso's linear layers after the first, each preceded by a ReLU.

The parameters are addressed by offset in the flat buffer, so one compiled function supports any depth.
"""

from typing import NamedTuple

import numpy as np

from hpo_cli.jit.decorators import inline, subroutine
from hpo_cli.kernels.matmul import add_to_rows, apply_relu_mask, matmul, sum_rows, transpose_matrix
from hpo_cli.kernels.parameters import Block
from hpo_cli.kernels.simd import LANES, aligned_zeros, round_up
from hpo_cli.networks.torso import Torso


def make_linear_blocks(torso: Torso, index: int, min_rows: int = 0, multiple: int = LANES) -> list[Block]:
    """Return a layer's blocks: `weight[input, unit]` with at least `min_rows` rows, and `bias[1, unit]`."""
    units, inputs = torso.linear[index].weight.shape
    name, width = f"torso.linear.{index}", round_up(units, multiple)
    height = max(round_up(inputs), min_rows)
    return [
        Block((height, width), {f"{name}.weight": lambda block: block[:inputs, :units].T}),
        Block((1, width), {f"{name}.bias": lambda block: block[0, :units]}),
    ]


class DenseLayers(NamedTuple):
    shapes: np.ndarray  # [layer, 3] weight offset, input count and unit count; the bias follows the weight
    values: np.ndarray  # the flat buffer
    activations: np.ndarray  # [layer - 1, sample * unit] the output of each layer but the last


def make_dense_layers(shapes: np.ndarray, flat: np.ndarray, batch_size: int) -> DenseLayers:
    return DenseLayers(
        shapes, flat, aligned_zeros(max(len(shapes) - 1, 0), batch_size * shapes[:, 2].max(initial=0))
    )


@inline
def _get_parameters(dense: DenseLayers, layer: int) -> tuple[np.ndarray, np.ndarray]:
    start, inputs, units = dense.shapes[layer, 0], dense.shapes[layer, 1], dense.shapes[layer, 2]
    parameters = dense.values[start : start + (inputs + 1) * units].reshape(inputs + 1, units)
    return parameters[:inputs], parameters[inputs:]


@inline
def _get_activations(
    dense: DenseLayers, layer: int, stack_input: np.ndarray, stack_output: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the input and output buffers of `layer`, each `[sample, unit]`."""
    size, inputs, outputs = len(stack_input), stack_input, stack_output[: len(stack_input)]
    n_inputs, n_units = dense.shapes[layer, 1], dense.shapes[layer, 2]
    if layer > 0:
        inputs = dense.activations[layer - 1, : size * n_inputs].reshape(size, n_inputs)
    if layer < len(dense.shapes) - 1:
        outputs = dense.activations[layer, : size * n_units].reshape(size, n_units)
    return inputs, outputs


@subroutine
def forward(dense: DenseLayers, stack_input: np.ndarray, stack_output: np.ndarray) -> None:
    """Compute `stack_output` from `stack_input`, both `[sample, unit]`. Without layers they alias."""
    for layer in range(len(dense.shapes)):
        inputs, outputs = _get_activations(dense, layer, stack_input, stack_output)
        weight, bias = _get_parameters(dense, layer)
        apply_relu_mask(inputs, inputs)
        matmul(outputs, inputs, weight)
        add_to_rows(outputs, bias)


@subroutine
def backward(
    dense: DenseLayers,
    gradients: DenseLayers,
    stack_input: np.ndarray,
    d_stack_input: np.ndarray,
    d_stack_output: np.ndarray,
) -> None:
    """Backpropagate `d_stack_output` into `gradients` and `d_stack_input`. Call after `forward`."""
    for layer in range(len(dense.shapes) - 1, -1, -1):
        inputs, _ = _get_activations(dense, layer, stack_input, stack_input)
        d_inputs, d_outputs = _get_activations(gradients, layer, d_stack_input, d_stack_output)
        weight_gradient, bias_gradient = _get_parameters(gradients, layer)
        transposed = weight_gradient.reshape(weight_gradient.shape[::-1])  # used as scratch space
        transpose_matrix(transposed, _get_parameters(dense, layer)[0])
        matmul(d_inputs, d_outputs, transposed)
        apply_relu_mask(d_inputs, inputs)
        matmul(weight_gradient, inputs.T, d_outputs)
        sum_rows(bias_gradient, d_outputs)
