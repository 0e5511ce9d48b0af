"""`TreeModel.encode` and its gradient, on the entities that are present and no others."""

import math

import numpy as np
from numpy import float32

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.policy.tree_model import HEAD_WIDTH, HEADS, TreeModel
from tiltyard.policies.kernels.flat import FlatParameters
from tiltyard.policies.kernels.layers import Head, Layer, Products
from tiltyard.policies.kernels.matmul import aligned_zeros, padded
from tiltyard.policies.kernels.vectors import add_scaled_of, dot_of

POOLED = HEADS * HEAD_WIDTH
_dot_head, _dot_edge = dot_of(HEAD_WIDTH), dot_of(POOLED)
_add_head, _add_edge = add_scaled_of(HEAD_WIDTH), add_scaled_of(POOLED)


class Encoder:
    """The passes from features to the own features beside the pooled entities."""

    def __init__(
        self, flat: FlatParameters, model: TreeModel, rows: int, products: Products
    ) -> None:
        outline, scale = model.outline, model.scale.numpy()  # New weights are written in place.
        self._scales = scale[: outline.entity_width], scale[outline.own]
        self._pooled_from = model.pool.own.in_features
        self._entity = Layer(flat, model.pool.entity, rows * SLOTS, products)
        self._own = Layer(flat, model.pool.own, rows, products)
        self._attention, self._products = Head.of(flat, model.pool.attention), products
        self._encoded = aligned_zeros(rows, padded(self._pooled_from + POOLED))
        self._entities = aligned_zeros(rows * SLOTS, padded(outline.entity_width))
        self._firsts = np.zeros(rows + 1, np.int64)  # where each row's entities begin
        self._weights = aligned_zeros(rows * SLOTS, HEADS)
        self._pooled_slopes, self._sums = aligned_zeros(rows, POOLED), aligned_zeros(1, POOLED)

    def forward(self, features: Array, rows: Array) -> Array:
        """Return these rows of the features encoded, with columns to spare."""
        encoded, firsts = self._encoded[: len(rows)], self._firsts
        _gather(features, rows, *self._scales, self._entities, firsts, encoded)
        edges = self._entity.forward(self._entities[: firsts[len(rows)]])
        own = self._own.forward(encoded)
        _pool(self._attention, edges, own, firsts, self._weights, encoded, self._pooled_from)
        return encoded

    def backward(self, *readers: Layer) -> None:
        """Add the gradient of the layers that read the first encoded rows, and the encoder's own.

        Those layers hold their deltas.
        """
        edges, own, slopes = self._entity.outputs, self._own.outputs, self._pooled_slopes
        encoded, first = self._encoded[: len(own)], self._pooled_from
        slopes.fill(0)
        for layer in readers:
            layer.add_input_slopes(slopes[: len(layer.outputs)], first)
        pooling = self._attention, edges, own, self._firsts, self._weights, encoded, first
        _pool_backward(*pooling, slopes, self._sums)
        self._entity.add_gradient(self._products.transposed(self._entities[: len(edges)]))
        transposed = self._products.transposed(encoded)
        for layer in (self._own, *readers):
            layer.add_gradient(transposed)


@inner
def _copy_scaled(out: Array, source: Array, scale: Array) -> None:
    for index in range(len(scale)):
        out[index] = source[index] * scale[index]


@compiled
def _gather(
    features: Array,
    rows: Array,
    entity_scale: Array,
    own_scale: Array,
    entities: Array,
    firsts: Array,
    encoded: Array,
) -> None:
    width, count = len(entity_scale), 0
    for row in range(len(rows)):
        source = features[rows[row]]
        for slot in range(SLOTS):
            if source[slot * width] != 0:
                _copy_scaled(entities[count], source[slot * width :], entity_scale)
                count += 1
        firsts[row + 1] = count
        _copy_scaled(encoded[row], source[SLOTS * width :], own_scale)


@compiled
def _pool(
    attention: Head,
    edges: Array,
    own: Array,
    firsts: Array,
    weights: Array,
    encoded: Array,
    pooled_from: int,
) -> None:
    """Finish the `edges`, which hold the entities' share, and set the `weights` and the pool."""
    for row in range(len(own)):
        first, stop, pooled = firsts[row], firsts[row + 1], encoded[row, pooled_from:]
        for column in range(POOLED):
            pooled[column] = 0
        for edge in range(first, stop):
            for column in range(edges.shape[1]):
                total = edges[edge, column] + own[row, column]
                edges[edge, column] = float32(0) if total < 0 else total
        for head in range(HEADS):
            highest, column = float32(0), head * HEAD_WIDTH  # The edge to itself scores 0.
            for edge in range(first, stop):
                score = attention.bias[head] + _dot_edge(attention.weights, head, 0, edges, edge, 0)
                weights[edge, head], highest = score, max(highest, score)
            total = math.exp(-highest)
            for edge in range(first, stop):
                weights[edge, head] = math.exp(weights[edge, head] - highest)
                total += weights[edge, head]
            for edge in range(first, stop):
                weights[edge, head] = weight = weights[edge, head] / total
                _add_head(encoded, row, pooled_from + column, edges, edge, column, weight)


@compiled
def _pool_backward(
    attention: Head,
    edges: Array,
    own: Array,
    firsts: Array,
    weights: Array,
    encoded: Array,
    pooled_from: int,
    slopes: Array,
    sums: Array,
) -> None:
    """Replace `edges` and `own` with their deltas, given the `slopes` at the pool."""
    for row in range(len(own)):
        for column in range(POOLED):
            own[row, column] = 0
        for edge in range(firsts[row], firsts[row + 1]):
            for head in range(HEADS):
                weight, column = weights[edge, head], head * HEAD_WIDTH
                mean = _dot_head(slopes, row, column, encoded, row, pooled_from + column)
                at_score = weight * (_dot_head(slopes, row, column, edges, edge, column) - mean)
                attention.bias_gradient[head] += at_score
                _add_edge(attention.weight_gradient, head, 0, edges, edge, 0, at_score)
                _add_edge(sums, 0, 0, attention.weights, head, 0, at_score)
                _add_head(sums, 0, column, slopes, row, column, weight)
            for column in range(edges.shape[1]):
                edges[edge, column] = sums[0, column] * float32(edges[edge, column] > 0)
                sums[0, column] = 0
            _add_edge(own, row, 0, edges, edge, 0, 1)
