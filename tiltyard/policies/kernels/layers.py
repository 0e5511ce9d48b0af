"""Layers whose passes Python strings together, for a network that is more than a stack of them.

Each product is one compiled call on a block of rows. That costs little beside its work, and such
small kernels compile much sooner than one that holds a whole network.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import float32
from torch import nn

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.flat import FlatParameters
from tiltyard.policies.kernels.matmul import aligned_zeros, multiply, padded
from tiltyard.policies.kernels.sparse import (
    GATE,
    KEEP,
    PANEL_COLUMNS,
    PANEL_ROWS,
    RECTIFY,
    multiply_sparse,
    transpose_padded,
)

_multiply, _multiply_sparse = compiled(multiply), compiled(multiply_sparse)
_transpose = compiled(transpose_padded)


class Products:
    """Matrix products, with room that all the layers of a network share."""

    def __init__(self, longest: int, widest: int) -> None:
        """No matrix has more rows than `longest`, or more columns than `widest`."""
        self._panel = aligned_zeros(PANEL_ROWS + longest, PANEL_COLUMNS)
        self._transposed = aligned_zeros(padded(longest) * widest)
        self.zeros = aligned_zeros(1, widest)

    def multiply(self, out: Array, start: Array, left: Array, right: Array, finish: int) -> None:
        """Do what `multiply_sparse` does, at any width. `start` may be `out`."""
        if out.shape[1] % PANEL_COLUMNS == 0:
            _multiply_sparse(out, start, left, right, finish, self._panel)
            return
        is_open = out > 0 if finish == GATE else None
        _multiply(out, start, left, right, False)
        if finish == RECTIFY:
            np.maximum(out, 0, out=out)
        elif is_open is not None:
            out *= is_open

    def transposed(self, matrix: Array) -> Array:
        """Return the matrix transposed and padded, which lasts until the next call."""
        rows, width = matrix.shape[1], padded(len(matrix))
        out = self._transposed[: rows * width].reshape(rows, width)
        _transpose(out, matrix)
        return out


class Layer:
    """A linear layer among `FlatParameters`, with room for the outputs of so many rows."""

    def __init__(
        self, flat: FlatParameters, linear: nn.Linear, rows: int, products: Products
    ) -> None:
        own, gradient = (flat.layer(linear, buffer) for buffer in (flat.parameters, flat.gradients))
        self._weights, self._bias = own[:-1], own[-1:]
        self._weight_gradient, self._bias_gradient = gradient[:-1], gradient[-1]
        self._has_bias, self._products = linear.bias is not None, products
        self._room = aligned_zeros(rows, own.shape[1])
        # These are the last rows' outputs, which a backward pass replaces with its deltas: the
        # gradient at the layer's sums.
        self.outputs = self._room[:0]

    def forward(self, inputs: Array, activation: str | None = None) -> Array:
        """Set `outputs` and return them. `inputs` may have columns to spare."""
        self.outputs = outputs = self._room[: len(inputs)]
        finish = RECTIFY if activation == "relu" else KEEP
        self._products.multiply(outputs, self._bias, inputs, self._weights, finish)
        return np.tanh(outputs, out=outputs) if activation == "tanh" else outputs

    def add_gradient(self, transposed_inputs: Array) -> None:
        """Add the gradient of the parameters, once `outputs` holds the deltas."""
        gradient, deltas = self._weight_gradient, self.outputs
        if len(deltas):
            self._products.multiply(gradient, gradient, transposed_inputs, deltas, KEEP)
        if self._has_bias:
            _add_rows(self._bias_gradient, deltas)

    def add_input_slopes(self, slopes: Array, first: int) -> None:
        """Add the gradient at the inputs from `first` on to `slopes`, given the deltas."""
        weights = self._products.transposed(self._weights[first:])
        self._products.multiply(slopes, slopes, self.outputs, weights, KEEP)

    def backward(self, inputs: Array, activation: str) -> None:
        """Add the gradient, and replace `inputs`, which are activations, with their deltas."""
        products = self._products
        self.add_gradient(products.transposed(inputs))
        weights = products.transposed(self._weights)
        if activation == "relu":
            products.multiply(inputs, products.zeros, self.outputs, weights, GATE)
        else:
            slopes = 1 - np.square(inputs)
            products.multiply(inputs, products.zeros, self.outputs, weights, KEEP)
            inputs *= slopes


class Head(NamedTuple):
    """A last layer of which each row needs only a few outputs, so that each is a dot product."""

    weights: Array  # [outputs, inputs]
    bias: Array
    weight_gradient: Array
    bias_gradient: Array

    @classmethod
    def of(cls, flat: FlatParameters, linear: nn.Linear) -> Self:
        """Return the head for a layer that keeps torch's shape among the flat parameters."""
        buffers, parts = (flat.parameters, flat.gradients), (linear.weight, linear.bias)
        return cls(*(flat.view(part, buffer) for buffer in buffers for part in parts))


@inner
def head_output(head: Head, output: int, inputs: Array) -> float32:
    """Return one output for one row of inputs."""
    weights, total = head.weights[output], float32(0)
    for index in range(len(weights)):
        total += weights[index] * inputs[index]
    return float32(total + head.bias[output])


@compiled
def head_backward(
    head: Head, counts: Array, outputs: Array, slopes: Array, inputs: Array, relu: bool, sums: Array
) -> None:
    """Add the head's gradient, and replace `inputs`, which are activations, with their deltas.

    Each row has `counts[row]` of `outputs`, with the loss's `slopes` there. `sums` is room for one
    row, which is zero before and after.
    """
    for row in range(len(inputs)):
        own = inputs[row]
        for place in range(counts[row]):
            output, slope = outputs[row, place], slopes[row, place]
            weights, gradient = head.weights[output], head.weight_gradient[output]
            head.bias_gradient[output] += slope
            for index in range(len(weights)):
                sums[index] += slope * weights[index]
                gradient[index] += slope * own[index]
        for index in range(len(own)):
            value = own[index]
            through = float32(value > 0) if relu else float32(1) - value * value
            own[index], sums[index] = sums[index] * through, 0


@compiled
def _add_rows(total: Array, rows: Array) -> None:
    for row in range(len(rows)):
        for column in range(len(total)):
            total[column] += rows[row, column]
