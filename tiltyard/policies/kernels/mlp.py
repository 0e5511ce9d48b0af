"""An MLP's forward and backward passes by hand, on blocks of rows that stay in the cache."""

from typing import NamedTuple

from numpy import float32

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.arrays import matrix
from tiltyard.policies.kernels.matmul import multiply, transpose

BLOCK = 64  # rows
_WIDTH = 3  # its column in `Stack.layers`


class Stack(NamedTuple):
    """One MLP inside a flat buffer. A layer is [inputs + 1, width]: weights, then the bias.

    `width` is the layer's outputs rounded up to whole vectors. The padding is zero and stays so.
    """

    layers: Array  # [layers, 4]: offset, inputs, outputs, width
    relu: bool
    parameters: Array
    gradients: Array
    transposed: Array  # [layers, ...] the weights as the backward pass reads them
    activations: Array  # [layers, BLOCK * widest]
    deltas: Array  # likewise: the loss's gradient at each layer's sums
    outputs: Array  # [BLOCK, width]: the last of the activations
    output_deltas: Array  # the last of the deltas, for a loss to fill in
    constants: Array  # a row of zeros and a row of ones


@inner
def _layer(stack: Stack, index: int) -> tuple[int, int, int, int]:
    entry = stack.layers[index]
    return entry[0], entry[1], entry[2], entry[_WIDTH]


@inner
def _tanh(values: Array) -> None:
    """Lambert's continued fraction cut at 21, within 1e-6 of tanh. Unlike libm's, it vectorises."""
    limit = float32(7.45)
    for place in range(len(values)):
        x = values[place]
        x = limit if x > limit else x
        x = -limit if x < -limit else x
        y = x * x
        above = float32(1 / 13749310575) * y + float32(2145 / 13749310575)
        below = float32(66 / 13749310575) * y + float32(45045 / 13749310575)
        above = above * y + float32(675675 / 13749310575)
        below = below * y + float32(7567560 / 13749310575)
        above = above * y + float32(64324260 / 13749310575)
        below = below * y + float32(413513100 / 13749310575)
        above = above * y + float32(1964187225 / 13749310575)
        below = below * y + float32(6547290750 / 13749310575)
        values[place] = x * (above * y + float32(1)) / (below * y + float32(1))


@inner
def _activate(values: Array, relu: bool) -> None:
    if relu:
        for place in range(len(values)):
            values[place] = float32(0) if values[place] < 0 else values[place]
    else:
        _tanh(values)


@inner
def _through_activation(deltas: Array, activations: Array, relu: bool) -> None:
    if relu:
        for place in range(len(deltas)):
            deltas[place] = deltas[place] if activations[place] > 0 else float32(0)
    else:
        for place in range(len(deltas)):
            deltas[place] *= float32(1) - activations[place] * activations[place]


@inner
def forward(stack: Stack, features: Array) -> None:
    """For at most BLOCK rows. Row r's outputs are then in `stack.outputs[r]`."""
    rows = len(features)
    for index in range(len(stack.layers)):
        offset, inputs, _, width = _layer(stack, index)
        layer = matrix(stack.parameters, offset, inputs + 1, width)
        sums = matrix(stack.activations[index], 0, rows, width)
        multiply(sums, layer[inputs:], features, layer[:inputs], False)
        if index < len(stack.layers) - 1:
            _activate(stack.activations[index, : rows * width], stack.relu)
        features = sums


@inner
def transpose_weights(stack: Stack) -> None:
    """Once after the weights change, before any `backward`."""
    for index in range(1, len(stack.layers)):
        offset, inputs, outputs, width = _layer(stack, index)
        weights = matrix(stack.parameters, offset, inputs, width)
        flipped = matrix(stack.transposed[index], 0, outputs, stack.layers[index - 1, _WIDTH])
        transpose(flipped, weights)


@inner
def backward(stack: Stack, features: Array) -> None:
    """Adds the gradient of the rows last given to `forward`, from `stack.output_deltas`."""
    rows, zeros, ones = len(features), stack.constants[:1], stack.constants[1:]
    for index in range(len(stack.layers) - 1, -1, -1):
        offset, inputs, outputs, width = _layer(stack, index)
        width_below = stack.layers[index - 1, _WIDTH]
        deltas = matrix(stack.deltas[index], 0, rows, width)
        below = matrix(stack.activations[index - 1], 0, rows, width_below) if index else features
        gradient = matrix(stack.gradients, offset, inputs + 1, width)
        multiply(gradient[:inputs], gradient[:inputs], below, deltas, True)
        multiply(gradient[inputs:], gradient[inputs:], ones, deltas, False)
        if index:
            flipped = matrix(stack.transposed[index], 0, outputs, width_below)
            deltas_below = stack.deltas[index - 1, : rows * width_below]
            multiply(matrix(deltas_below, 0, rows, width_below), zeros, deltas, flipped, False)
            _through_activation(deltas_below, stack.activations[index - 1], stack.relu)


@compiled
def predict(stack: Stack, features: Array, outputs: Array) -> None:
    """Fills `outputs` for any number of rows."""
    for first in range(0, len(features), BLOCK):
        block = features[first : first + BLOCK]
        forward(stack, block)
        for row in range(len(block)):
            for column in range(outputs.shape[1]):
                outputs[first + row, column] = stack.outputs[row, column]
