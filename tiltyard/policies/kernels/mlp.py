"""An MLP's forward and backward passes by hand, on blocks of rows that stay in the cache."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.compiling import compiled
from tiltyard.policies.kernels.matmul import multiply

BLOCK = 64  # rows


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
    constants: Array  # a row of zeros and a row of ones


@compiled
def _matrix(flat: Array, offset: int, rows: int, width: int) -> Array:
    return flat[offset : offset + rows * width].reshape(rows, width)


@compiled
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


@compiled
def _activate(values: Array, relu: bool) -> None:
    if relu:
        for place in range(len(values)):
            values[place] = float32(0) if values[place] < 0 else values[place]
    else:
        _tanh(values)


@compiled
def _through_activation(deltas: Array, activations: Array, relu: bool) -> None:
    if relu:
        for place in range(len(deltas)):
            deltas[place] = deltas[place] if activations[place] > 0 else float32(0)
    else:
        for place in range(len(deltas)):
            deltas[place] *= float32(1) - activations[place] * activations[place]


@compiled
def forward(stack: Stack, features: Array) -> Array:
    """[rows, width] outputs for at most BLOCK rows, good until the next call."""
    rows = len(features)
    for index in range(len(stack.layers)):
        offset, inputs, width = (
            stack.layers[index, 0],
            stack.layers[index, 1],
            stack.layers[index, 3],
        )
        layer = _matrix(stack.parameters, offset, inputs + 1, width)
        sums = _matrix(stack.activations[index], np.int64(0), rows, width)
        multiply(sums, layer[inputs:], features, layer[:inputs], np.bool_(False))
        if index < len(stack.layers) - 1:
            _activate(stack.activations[index, : rows * width], stack.relu)
        features = sums
    return features


@compiled
def output_deltas(stack: Stack, rows: int) -> Array:
    """[rows, width] for the loss to fill in before `backward`."""
    return _matrix(stack.deltas[-1], np.int64(0), rows, stack.layers[-1, 3])


@compiled
def transpose_weights(stack: Stack) -> None:
    """Once after the weights change, before any `backward`."""
    for index in range(1, len(stack.layers)):
        offset, inputs, outputs = (
            stack.layers[index, 0],
            stack.layers[index, 1],
            stack.layers[index, 2],
        )
        weights = _matrix(stack.parameters, offset, inputs, stack.layers[index, 3])
        flipped = _matrix(stack.transposed[index], np.int64(0), outputs, stack.layers[index - 1, 3])
        for first in range(
            0, inputs, 16
        ):  # in strips, whose cache lines are used up before they go
            for output in range(outputs):
                for feature in range(first, min(first + 16, inputs)):
                    flipped[output, feature] = weights[feature, output]


@compiled
def backward(stack: Stack, features: Array) -> None:
    """Adds the gradient of the rows last given to `forward`."""
    rows, origin = len(features), np.int64(0)
    zeros, ones = stack.constants[:1], stack.constants[1:]
    for index in range(len(stack.layers) - 1, -1, -1):
        offset, inputs, outputs = (
            stack.layers[index, 0],
            stack.layers[index, 1],
            stack.layers[index, 2],
        )
        width, width_below = stack.layers[index, 3], stack.layers[index - 1, 3]
        deltas = _matrix(stack.deltas[index], origin, rows, width)
        below = (
            _matrix(stack.activations[index - 1], origin, rows, width_below) if index else features
        )
        gradient = _matrix(stack.gradients, offset, inputs + 1, width)
        multiply(gradient[:inputs], gradient[:inputs], below, deltas, np.bool_(True))
        multiply(gradient[inputs:], gradient[inputs:], ones, deltas, np.bool_(False))
        if index:
            flipped = _matrix(stack.transposed[index], origin, outputs, width_below)
            deltas_below = _matrix(stack.deltas[index - 1], origin, rows, width_below)
            multiply(deltas_below, zeros, deltas, flipped, np.bool_(False))
            _through_activation(
                stack.deltas[index - 1, : rows * width_below],
                stack.activations[index - 1],
                stack.relu,
            )


@compiled
def predict(stack: Stack, features: Array, outputs: Array) -> None:
    """Fills `outputs` for any number of rows."""
    for first in range(0, len(features), BLOCK):
        block = forward(stack, features[first : first + BLOCK])
        for row in range(len(block)):
            for column in range(outputs.shape[1]):
                outputs[first + row, column] = block[row, column]
