"""A torch MLP in one flat buffer, with its forward and backward passes written by hand.

The kernels and torch share the parameters. Rows go through in blocks that stay in the cache.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from torch import nn

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.flat import FlatParameters
from tiltyard.policies.kernels.matmul import (
    LANES,
    NO_ROWS,
    aligned_zeros,
    matrix,
    multiply,
    transpose,
)
from tiltyard.policies.networks.models import Mlp, parameter_count

BLOCK = 64  # rows
_WIDTH = 3  # This is the width's column in `FlatMlp.layers`.
MAX_PARAMETERS = 1_000_000  # Past this the weights leave the cache, and BLAS is as fast.


class FlatMlp(NamedTuple):
    """One MLP among `FlatParameters`, with room for a block's activations."""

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


class FlatNetwork(FlatParameters):
    """A network of `Mlp`s and plain vectors, whose parameters now live in one flat buffer."""

    def __init__(self, network: nn.Module) -> None:
        self.mlps = [module for module in network.modules() if isinstance(module, Mlp)]
        super().__init__(network, [layer for mlp in self.mlps for layer in mlp.linears])
        self.flat_mlps = {mlp: self._flatten(mlp) for mlp in self.mlps}
        self.outputs(self.mlps[0], NO_ROWS)

    def _flatten(self, mlp: Mlp) -> FlatMlp:
        layers = np.array([self.places[layer] for layer in mlp.linears])
        widths = layers[:, 3]
        constants = aligned_zeros(2, max(BLOCK, widths.max()))
        constants[1] = 1
        activations, deltas = aligned_zeros(2, len(layers), BLOCK * widths.max())
        return FlatMlp(
            layers=layers,
            relu=mlp.activation == "relu",
            parameters=self.parameters,
            gradients=self.gradients,
            transposed=aligned_zeros(len(layers), (widths[1:] * widths[:-1]).max(initial=LANES)),
            activations=activations,
            deltas=deltas,
            outputs=activations[-1, : BLOCK * widths[-1]].reshape(BLOCK, -1),
            output_deltas=deltas[-1, : BLOCK * widths[-1]].reshape(BLOCK, -1),
            constants=constants,
        )

    def outputs(self, mlp: Mlp, features: Array) -> Array:
        """Return the outputs of one of the network's MLPs, computed by the kernel."""
        outputs = np.empty((len(features), mlp.linears[-1].out_features), np.float32)
        predict(self.flat_mlps[mlp], features, outputs)
        return outputs


def is_small(network: nn.Module) -> bool:
    """Return whether the network is small enough for the kernels to beat torch."""
    return parameter_count(network) <= MAX_PARAMETERS


@inner
def _layer(net: FlatMlp, index: int) -> tuple[int, int, int, int]:
    entry = net.layers[index]
    return entry[0], entry[1], entry[2], entry[_WIDTH]


@inner
def _tanh(values: Array) -> None:
    """Apply tanh to within 1e-6, by Lambert's continued fraction, which vectorises."""
    limit = float32(7.45)
    for index in range(len(values)):
        x = values[index]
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
        values[index] = x * (above * y + float32(1)) / (below * y + float32(1))


@inner
def activate(values: Array, relu: bool) -> None:
    """Apply ReLU or tanh in place."""
    if relu:
        for index in range(len(values)):
            values[index] = float32(0) if values[index] < 0 else values[index]
    else:
        _tanh(values)


@inner
def _through_activation(deltas: Array, activations: Array, relu: bool) -> None:
    if relu:
        for index in range(len(deltas)):
            deltas[index] = deltas[index] if activations[index] > 0 else float32(0)
    else:
        for index in range(len(deltas)):
            deltas[index] *= float32(1) - activations[index] * activations[index]


@inner
def forward(net: FlatMlp, features: Array) -> None:
    """Run at most `BLOCK` rows forward, leaving row r's outputs in `net.outputs[r]`."""
    rows = len(features)
    for index in range(len(net.layers)):
        offset, inputs, _, width = _layer(net, index)
        layer = matrix(net.parameters, offset, inputs + 1, width)
        sums = matrix(net.activations[index], 0, rows, width)
        multiply(sums, layer[inputs:], features, layer[:inputs], False)
        if index < len(net.layers) - 1:
            activate(net.activations[index, : rows * width], net.relu)
        features = sums


@inner
def transpose_weights(net: FlatMlp) -> None:
    """Refresh the transposed weights, which `backward` needs after every change of them."""
    for index in range(1, len(net.layers)):
        offset, inputs, outputs, width = _layer(net, index)
        weights = matrix(net.parameters, offset, inputs, width)
        flipped = matrix(net.transposed[index], 0, outputs, net.layers[index - 1, _WIDTH])
        transpose(flipped, weights)


@inner
def backward(net: FlatMlp, features: Array) -> None:
    """Add the gradient of the rows last given to `forward`, from `net.output_deltas`."""
    rows, zeros, ones = len(features), net.constants[:1], net.constants[1:]
    for index in range(len(net.layers) - 1, -1, -1):
        offset, inputs, outputs, width = _layer(net, index)
        width_below = net.layers[index - 1, _WIDTH]
        deltas = matrix(net.deltas[index], 0, rows, width)
        below = matrix(net.activations[index - 1], 0, rows, width_below) if index else features
        gradient = matrix(net.gradients, offset, inputs + 1, width)
        multiply(gradient[:inputs], gradient[:inputs], below, deltas, True)
        multiply(gradient[inputs:], gradient[inputs:], ones, deltas, False)
        if index:
            flipped = matrix(net.transposed[index], 0, outputs, width_below)
            deltas_below = net.deltas[index - 1, : rows * width_below]
            multiply(matrix(deltas_below, 0, rows, width_below), zeros, deltas, flipped, False)
            _through_activation(deltas_below, net.activations[index - 1], net.relu)


@compiled
def predict(net: FlatMlp, features: Array, outputs: Array) -> None:
    """Fill `outputs` for any number of rows."""
    for first in range(0, len(features), BLOCK):
        block = features[first : first + BLOCK]
        forward(net, block)
        for row in range(len(block)):
            for column in range(outputs.shape[1]):
                outputs[first + row, column] = net.outputs[row, column]
