"""A `FlatMlp`'s passes over a whole minibatch, for networks whose time goes into wide products.

`mlp.py` takes rows in small blocks, which suits narrow networks. Here each layer takes all rows at
once, so that a panel of its weights serves them all, and zeros are skipped.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.matmul import LANES, NO_ROWS, aligned_zeros, matrix, multiply
from tiltyard.policies.kernels.mlp import FlatMlp, activate, padded
from tiltyard.policies.kernels.sparse import (
    PANEL_COLUMNS,
    PANEL_ROWS,
    multiply_sparse,
    transpose_padded,
)


class Scratch(NamedTuple):
    """Room that any number of networks may share, since no pass leaves anything in it."""

    flipped: Array  # a transposed matrix
    product: Array  # the gradient at a layer's inputs
    panel: Array
    constants: Array  # a row of zeros and a row of ones

    @classmethod
    def of(cls, rows: int, *nets: FlatMlp) -> "Scratch":
        """Return enough room for these networks to take so many rows."""
        widest = max(int(net.layers[:, 3].max()) for net in nets)
        longest = max(padded(rows), widest)
        constants = aligned_zeros(2, longest)
        constants[1] = 1
        flipped, product = aligned_zeros(longest * widest), aligned_zeros(rows * widest)
        return cls(flipped, product, aligned_zeros(PANEL_ROWS, PANEL_COLUMNS), constants)


class Passes:
    """The forward and backward passes of one MLP, for minibatches of a fixed number of rows.

    A backward pass reads the activations of the last forward pass, and overwrites them. Passes that
    do not overlap in time may share their `activations`, which then stay in the cache.
    """

    def __init__(self, net: FlatMlp, rows: int, activations: Array, scratch: Scratch) -> None:
        self._net = net.layers, net.relu, net.parameters, activations, *scratch
        self._gradients = net.gradients
        _, _, outputs, width = net.layers[-1]
        self._outputs = activations[-1, : rows * width].reshape(rows, width)[:, :outputs]
        offset, inputs, _, width = net.layers[0]
        self._first_weights = net.parameters[offset:][: inputs * width].reshape(inputs, width)
        self._first_deltas = activations[0, : rows * width].reshape(rows, width)
        self._features = NO_ROWS
        _forward(*self._net, NO_ROWS)
        _backward(*self._net, NO_ROWS, self._gradients, False)
        _add_product(NO_ROWS, NO_ROWS, NO_ROWS)

    def forward(self, features: Array) -> Array:
        """Return the outputs for these contiguous rows."""
        self._features = features
        _forward(*self._net, features)
        return self._outputs.copy()

    def backward(self, slopes: Array) -> None:
        """Set the parameters' gradients, given the loss's gradient at the outputs."""
        self._outputs[...] = slopes
        _backward(*self._net, self._features, self._gradients, True)

    def input_slopes(self, slopes: Array, count: int) -> Array:
        """Return the loss's gradient at the last `count` inputs, and leave the parameters' alone."""
        self._outputs[...] = slopes
        _backward(*self._net, self._features, self._gradients, False)
        weights = self._first_weights[-count:]
        flipped = np.zeros((weights.shape[1], padded(count)), np.float32)
        flipped[:, :count] = weights.T
        out = np.zeros((len(slopes), padded(count)), np.float32)
        _add_product(out, self._first_deltas, flipped)
        return out[:, :count]


def activations_for(rows: int, *nets: FlatMlp) -> Array:
    """Return room for the activations of any one of these networks, which are equally deep."""
    return aligned_zeros(len(nets[0].layers), rows * max(net.layers[:, 3].max() for net in nets))


@compiled
def _add_product(out: Array, left: Array, right: Array) -> None:
    multiply(out, out, left, right, False)


@inner
def _is_wide(depth: int, width: int) -> bool:
    """Return whether a product is large enough for skipping zeros to pay."""
    return depth >= PANEL_ROWS and width >= PANEL_COLUMNS


@compiled
def _forward(
    layers: Array,
    relu: bool,
    parameters: Array,
    activations: Array,
    flipped: Array,
    product: Array,
    panel: Array,
    constants: Array,
    features: Array,
) -> None:
    rows = len(features)
    for index in range(len(layers) if rows else 0):
        offset, inputs, width = layers[index, 0], layers[index, 1], layers[index, 3]
        layer = matrix(parameters, offset, inputs + 1, width)
        sums = matrix(activations[index], 0, rows, width)
        if index and _is_wide(inputs, width):
            multiply_sparse(sums, layer[inputs:], features, layer[:inputs], panel)
        else:
            multiply(sums, layer[inputs:], features, layer[:inputs], False)
        if index < len(layers) - 1:
            activate(activations[index, : rows * width], relu)
        features = sums


@compiled
def _backward(
    layers: Array,
    relu: bool,
    parameters: Array,
    activations: Array,
    flipped: Array,
    product: Array,
    panel: Array,
    constants: Array,
    features: Array,
    gradients: Array,
    for_parameters: bool,
) -> None:
    """Replace each layer's activations with the gradient at its sums, from the last to the first."""
    rows, zeros, ones = len(features), constants[:1], constants[1:]
    for index in range(len(layers) - 1 if rows else -1, -1, -1):
        offset, inputs = layers[index, 0], layers[index, 1]
        outputs, width, width_below = layers[index, 2], layers[index, 3], layers[index - 1, 3]
        deltas = matrix(activations[index], 0, rows, width)
        below = matrix(activations[index - 1], 0, rows, width_below) if index else features
        if for_parameters:
            gradient = matrix(gradients, offset, inputs + 1, width)
            if index and _is_wide(rows, width):
                columns = matrix(flipped, 0, width_below, rows + -rows % LANES)
                transpose_padded(columns, below)
                multiply_sparse(gradient[:inputs], zeros, columns, deltas, panel)
            else:
                multiply(gradient[:inputs], zeros, below, deltas, True)
            multiply(gradient[inputs:], zeros, ones, deltas, False)
        if index:
            weights = matrix(flipped, 0, width, width_below)
            transpose_padded(weights, matrix(parameters, offset, inputs, width))
            slopes = matrix(product, 0, rows, width_below)
            if _is_wide(outputs, width_below):
                multiply_sparse(slopes, zeros, deltas, weights[:outputs], panel)
            else:
                multiply(slopes, zeros, deltas, weights[:outputs], False)
            _to_deltas(activations[index - 1, : rows * width_below], product, relu)


@inner
def _to_deltas(activations: Array, slopes: Array, relu: bool) -> None:
    if relu:
        for index in range(len(activations)):
            slope = slopes[index]
            activations[index] = slope if activations[index] > 0 else float32(0)
    else:
        for index in range(len(activations)):
            value = activations[index]
            activations[index] = slopes[index] * (float32(1) - value * value)
