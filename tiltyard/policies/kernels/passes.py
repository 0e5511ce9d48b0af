"""A `FlatMlp`'s passes over a whole minibatch, for networks whose time goes into wide products.

`mlp.py` takes rows in small blocks, which suits narrow networks. Here each layer takes all rows at
once, so that a panel of its weights serves them all, and zeros are skipped.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from tiltyard.core.jit import inlined, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.matmul import (
    LANES,
    aligned_zeros,
    matrix,
    multiply,
    padded,
    transpose,
)
from tiltyard.policies.kernels.mlp import FlatMlp, activate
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
    outputs: Array  # [rows, width]: the last activations, which a loss replaces with its slopes

    @classmethod
    def of(cls, net: FlatMlp, rows: int, activations: Array) -> "Net":
        """Return the MLP with these activations, which passes that do not overlap may share."""
        outputs = activations[-1, : rows * net.layers[-1, 3]].reshape(rows, -1)
        return cls(net.layers, net.relu, net.parameters, net.gradients, activations, outputs)


class Scratch(NamedTuple):
    """Room that any number of networks may share, since no pass leaves anything in it."""

    flipped: Array  # a transposed matrix
    product: Array  # the gradient at a layer's inputs
    panel: Array
    constants: Array  # a row of zeros and a row of ones

    @classmethod
    def of(cls, rows: int, *nets: FlatMlp) -> "Scratch":
        """Return enough room for these networks to take so many rows."""
        layers = np.concatenate([net.layers for net in nets]).tolist()
        shapes = [(padded(inputs), width) for _, inputs, _, width in layers]
        longest = max(padded(rows), *map(max, shapes))
        constants = aligned_zeros(2, longest)
        constants[1] = 1
        return cls(
            flipped=aligned_zeros(max(depth * max(width, padded(rows)) for depth, width in shapes)),
            product=aligned_zeros(rows * max(width for _, width in shapes)),
            panel=aligned_zeros(PANEL_ROWS + longest, PANEL_COLUMNS),
            constants=constants,
        )


def activations_for(rows: int, *nets: FlatMlp) -> Array:
    """Return room for the activations of any one of these networks, which are equally deep."""
    return aligned_zeros(len(nets[0].layers), rows * max(net.layers[:, 3].max() for net in nets))


@inner
def forward(net: Net, scratch: Scratch, features: Array) -> None:
    """Run the rows forward, and leave their outputs in `net.outputs`."""
    rows, layers = len(features), net.layers
    for index in range(len(layers)):
        offset, inputs, outputs, width = _layer(layers, index)
        layer = matrix(net.parameters, offset, inputs + 1, width)
        sums = matrix(net.activations[index], 0, rows, width)
        is_hidden, is_wide = index < len(layers) - 1, width >= PANEL_COLUMNS
        is_rectified = is_hidden and is_wide and net.relu
        if is_wide:
            finish = RECTIFY if is_rectified else KEEP
            multiply_sparse(sums, layer[inputs:], features, layer[:inputs], finish, scratch.panel)
        elif outputs == 1:
            _multiply_column(sums, features, layer, scratch.flipped)
        else:
            multiply(sums, layer[inputs:], features, layer[:inputs], False)
        if is_hidden and not is_rectified:
            activate(net.activations[index, : rows * width], net.relu)
        features = sums


@inner
def backward(net: Net, scratch: Scratch, features: Array, for_parameters: bool) -> None:
    """Replace each layer's activations with the gradient at its sums, given it at the outputs.

    If `for_parameters`, it also sets their gradients.
    """
    rows, layers, zeros = len(features), net.layers, scratch.constants[:1]
    for index in range(len(layers) - 1, -1, -1):
        offset, inputs, outputs, width = _layer(layers, index)
        width_below = layers[index - 1, 3]
        deltas = matrix(net.activations[index], 0, rows, width)
        below = matrix(net.activations[index - 1], 0, rows, width_below) if index else features
        if for_parameters:
            gradient = matrix(net.gradients, offset, inputs + 1, width)
            of_weights, is_padded = gradient[:inputs], below.shape[1] % LANES == 0
            if is_padded and width >= PANEL_COLUMNS:
                columns = matrix(scratch.flipped, 0, below.shape[1], rows + -rows % LANES)
                transpose_padded(columns, below)
                multiply_sparse(of_weights, zeros, columns, deltas, KEEP, scratch.panel)
            elif is_padded and outputs < LANES:  # Its transpose has no padding to compute.
                flipped = matrix(scratch.flipped, 0, outputs, below.shape[1])
                multiply(flipped, zeros, deltas, below, True)
                transpose(of_weights, flipped)
            else:
                multiply(of_weights, zeros, below, deltas, True)
            multiply(gradient[inputs:], zeros, scratch.constants[1:], deltas, False)
        if index == 0:
            return
        weights = matrix(scratch.flipped, 0, width, width_below)
        transpose_padded(weights, matrix(net.parameters, offset, inputs, width))
        if net.relu and width_below % PANEL_COLUMNS == 0:
            multiply_sparse(below, zeros, deltas, weights[:outputs], GATE, scratch.panel)
            continue
        slopes = matrix(scratch.product, 0, rows, width_below)
        if width_below >= PANEL_COLUMNS:
            multiply_sparse(slopes, zeros, deltas, weights[:outputs], KEEP, scratch.panel)
        else:
            multiply(slopes, zeros, deltas, weights[:outputs], False)
        _to_deltas(net.activations[index - 1, : rows * width_below], scratch.product, net.relu)


@inner
def add_input_slopes(net: Net, slopes: Array) -> None:
    """After `backward`, add the gradient at the last inputs, as many as `slopes` has columns."""
    (rows, count), (offset, inputs, _, width) = slopes.shape, _layer(net.layers, 0)
    weights = matrix(net.parameters, offset + (inputs - count) * width, count, width)
    deltas = matrix(net.activations[0], 0, rows, width)
    for row in range(rows):
        for column in range(count):
            total = float32(0)
            for index in range(width):
                total += deltas[row, index] * weights[column, index]
            slopes[row, column] += total


@inlined
def _layer(layers: Array, index: int) -> tuple[int, int, int, int]:
    return layers[index, 0], layers[index, 1], layers[index, 2], layers[index, 3]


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
