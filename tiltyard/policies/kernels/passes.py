"""A `FlatMlp`'s passes over a whole minibatch, for networks whose time goes into wide products.

`mlp.py` takes rows in small blocks, which suits narrow networks. Here each layer takes all rows at
once, so that a panel of its weights serves them all, and zeros are skipped.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from tiltyard.core.jit import compiled, inlined, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.matmul import (
    LANES,
    NO_ROWS,
    aligned_zeros,
    matrix,
    multiply,
    transpose,
)
from tiltyard.policies.kernels.mlp import FlatMlp, activate, padded
from tiltyard.policies.kernels.sparse import (
    GATE,
    KEEP,
    PANEL_COLUMNS,
    PANEL_ROWS,
    RECTIFY,
    multiply_sparse,
    transpose_padded,
)


class Net(NamedTuple):
    """What the passes need of a `FlatMlp`, with room for a whole minibatch's activations."""

    layers: Array
    relu: bool
    parameters: Array
    gradients: Array
    activations: Array  # [layers, rows * widest]


class Scratch(NamedTuple):
    """Room that any number of networks may share, since no pass leaves anything in it."""

    flipped: Array  # a transposed matrix
    product: Array  # the gradient at a layer's inputs
    panel: Array
    sums: Array  # a panel's unfinished results
    constants: Array  # a row of zeros and a row of ones

    @classmethod
    def of(cls, rows: int, *nets: FlatMlp) -> "Scratch":
        """Return enough room for these networks to take so many rows."""
        widest = max(int(net.layers[:, 1:].max()) for net in nets)
        longest = max(padded(rows), widest)
        constants = aligned_zeros(2, longest)
        constants[1] = 1
        flipped, product = aligned_zeros(longest * widest), aligned_zeros(rows * widest)
        panel, sums = (aligned_zeros(length, PANEL_COLUMNS) for length in (PANEL_ROWS, longest))
        return cls(flipped, product, panel, sums, constants)


class Passes:
    """The forward and backward passes of one MLP, for minibatches of a fixed number of rows.

    A backward pass reads the activations of the last forward pass, and overwrites them. Passes that
    do not overlap in time may share their `activations`, which then stay in the cache.
    """

    def __init__(self, net: FlatMlp, rows: int, activations: Array, scratch: Scratch) -> None:
        self._net = Net(net.layers, net.relu, net.parameters, net.gradients, activations), scratch
        _, _, outputs, width = net.layers[-1]
        self._outputs = activations[-1, : rows * width].reshape(rows, width)[:, :outputs]
        offset, inputs, _, width = net.layers[0]
        self._first_weights = net.parameters[offset:][: inputs * width].reshape(inputs, width)
        self._first_deltas = activations[0, : rows * width].reshape(rows, width)
        self._features = NO_ROWS
        _forward(*self._net, NO_ROWS)
        _backward(*self._net, NO_ROWS, False)
        _add_product(NO_ROWS, NO_ROWS, NO_ROWS)

    def forward(self, features: Array) -> Array:
        """Return the outputs for these contiguous rows."""
        self._features = features
        _forward(*self._net, features)
        return self._outputs.copy()

    def backward(self, slopes: Array) -> None:
        """Set the parameters' gradients, given the loss's gradient at the outputs."""
        self._outputs[...] = slopes
        _backward(*self._net, self._features, True)

    def input_slopes(self, slopes: Array, count: int) -> Array:
        """Return the loss's gradient at the last `count` inputs, and not at the parameters."""
        self._outputs[...] = slopes
        _backward(*self._net, self._features, False)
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


@compiled
def _forward(net: Net, scratch: Scratch, features: Array) -> None:
    rows, layers = len(features), net.layers
    for index in range(len(layers) if rows else 0):
        offset, inputs, outputs, width = _layer(layers, index)
        layer = matrix(net.parameters, offset, inputs + 1, width)
        sums = matrix(net.activations[index], 0, rows, width)
        is_hidden, is_wide = index < len(layers) - 1, width >= PANEL_COLUMNS
        is_rectified = is_hidden and is_wide and net.relu
        if is_wide:
            finish = RECTIFY if is_rectified else KEEP
            _multiply_wide(sums, layer[inputs:], features, layer[:inputs], finish, scratch)
        elif outputs == 1:
            _multiply_column(sums, features, layer, scratch.flipped)
        else:
            multiply(sums, layer[inputs:], features, layer[:inputs], False)
        if is_hidden and not is_rectified:
            activate(net.activations[index, : rows * width], net.relu)
        features = sums


@compiled
def _backward(net: Net, scratch: Scratch, features: Array, for_parameters: bool) -> None:
    """Replace each layer's activations with the gradient at its sums, beginning with the last."""
    rows, layers, zeros = len(features), net.layers, scratch.constants[:1]
    for index in range(len(layers) - 1 if rows else -1, -1, -1):
        offset, inputs, outputs, width = _layer(layers, index)
        width_below = layers[index - 1, 3]
        deltas = matrix(net.activations[index], 0, rows, width)
        below = matrix(net.activations[index - 1], 0, rows, width_below) if index else features
        if for_parameters:
            gradient = matrix(net.gradients, offset, inputs + 1, width)
            _set_gradient(gradient, below, deltas, outputs, scratch)
        if index == 0:
            return
        weights = matrix(scratch.flipped, 0, width, width_below)
        transpose_padded(weights, matrix(net.parameters, offset, inputs, width))
        if net.relu and width_below % PANEL_COLUMNS == 0:
            _multiply_wide(below, zeros, deltas, weights[:outputs], GATE, scratch)
            continue
        slopes = matrix(scratch.product, 0, rows, width_below)
        if width_below >= PANEL_COLUMNS:
            _multiply_wide(slopes, zeros, deltas, weights[:outputs], KEEP, scratch)
        else:
            multiply(slopes, zeros, deltas, weights[:outputs], False)
        _to_deltas(net.activations[index - 1, : rows * width_below], scratch.product, net.relu)


@inner
def _set_gradient(
    gradient: Array, below: Array, deltas: Array, outputs: int, scratch: Scratch
) -> None:
    """Set a layer's gradient to below.T @ deltas, and its last row to the bias's."""
    (rows, width), inputs, width_below = deltas.shape, len(gradient) - 1, below.shape[1]
    zeros, ones, is_padded = scratch.constants[:1], scratch.constants[1:], width_below % LANES == 0
    if is_padded and width >= PANEL_COLUMNS:
        columns = matrix(scratch.flipped, 0, width_below, rows + -rows % LANES)
        transpose_padded(columns, below)
        _multiply_wide(gradient[:inputs], zeros, columns, deltas, KEEP, scratch)
    elif is_padded and outputs < LANES:  # The transposed result has no padding to compute.
        flipped = matrix(scratch.flipped, 0, outputs, width_below)
        multiply(flipped, zeros, deltas, below, True)
        transpose(gradient[:inputs], flipped)
    else:
        multiply(gradient[:inputs], zeros, below, deltas, True)
    multiply(gradient[inputs:], zeros, ones, deltas, False)


@inlined
def _layer(layers: Array, index: int) -> tuple[int, int, int, int]:
    return layers[index, 0], layers[index, 1], layers[index, 2], layers[index, 3]


@inlined
def _multiply_wide(
    out: Array, start: Array, left: Array, right: Array, finish: int, scratch: Scratch
) -> None:
    multiply_sparse(out, start, left, right, finish, scratch.panel, scratch.sums)


@inner
def _multiply_column(sums: Array, features: Array, layer: Array, room: Array) -> None:
    """Apply a layer of one output, as a dot product for each row."""
    inputs = len(layer) - 1
    for index in range(inputs):
        room[index] = layer[index, 0]
    for row in range(len(sums)):
        total = layer[inputs, 0]
        for index in range(inputs):
            total += features[row, index] * room[index]
        for column in range(LANES):
            sums[row, column] = float32(0) if column else total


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
