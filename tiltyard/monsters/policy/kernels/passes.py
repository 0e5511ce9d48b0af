"""The forward and backward passes of a game's network, on blocks of rows that stay in the cache."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.jit import compiled
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.policy.kernels.attention import POOLED, Encoder
from tiltyard.monsters.policy.kernels.choices import TO_CHOOSE, Choices, Tree, descend, find_slopes
from tiltyard.monsters.policy.kernels.path_sets import weigh_sets
from tiltyard.monsters.policy.tree_model import TreeModel
from tiltyard.policies.kernels.flat import FlatParameters
from tiltyard.policies.kernels.layers import Head, Layer, Products, head_backward, head_output
from tiltyard.policies.kernels.matmul import NO_NUMBERS, aligned_zeros, padded
from tiltyard.policies.networks.models import Mlp

BLOCK = 256  # rows
_NO_DRAWS, _LAST_KEY = np.zeros((0, 0)), 2**15 - 1
_ONE_EACH, _FIRST_OUTPUT = np.ones(BLOCK, np.int64), np.zeros((BLOCK, 1), np.int64)


class Steps(NamedTuple):
    """Steps in a game, a row each. Each path is one that its mask allows."""

    features: Array
    masks: Array
    paths: Array  # int64


class Outputs(NamedTuple):
    """What the network makes of a block of steps. The arrays last until its next pass."""

    rows: Array
    log_probs: Array
    entropies: Array
    values: Array


class TreePasses:
    """The compiled passes of a `TreeNetwork`, whose parameters it shares."""

    def __init__(self, network: Any) -> None:
        model: TreeModel = network.model
        hidden = [*model.actor.linears[:-1], *model.critic.linears[:-1]]
        layers = [model.pool.entity, model.pool.own, *hidden]
        self.flat = flat = FlatParameters(network, layers)
        widest = padded(max(max(layer.weight.shape) for layer in layers))
        products = Products(max(BLOCK * SLOTS, widest), max(widest, POOLED))
        self._encoder = Encoder(flat, model, BLOCK, products)
        self._actor = _Tower(flat, model.actor, products)
        self._critic = _Tower(flat, model.critic, products)
        self._tree = Tree.of(model.outline)
        self._choices = Choices.of(self._tree, BLOCK)

    def values(self, features: Array) -> Array:
        """Return the critic's value of each row."""
        values, rows = np.empty(len(features), np.float32), np.arange(len(features))
        for first in range(0, len(rows), BLOCK):
            encoded = self._encoder.forward(features, rows[first : first + BLOCK])
            values[first : first + BLOCK] = self._values(encoded)
        return values

    def choose(
        self, features: Array, masks: Array, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """Return paths and log-probabilities. With no `rng`, take each level's likeliest node."""
        steps = Steps(features, masks, np.full(len(features), TO_CHOOSE))
        draws = rng.random((self._tree.ancestors.shape[1], len(features))) if rng else _NO_DRAWS
        return steps.paths, self.log_probs(steps, draws)

    def log_probs(self, steps: Steps, draws: Array = _NO_DRAWS) -> Array:
        """Return the log-probability of each step's path."""
        log_probs = np.empty(len(steps.paths), np.float32)
        for rows, choosing in _blocks(steps, np.arange(len(log_probs))):
            encoded = self._encoder.forward(steps.features, rows[:choosing])
            self._descend(encoded, steps, rows, draws)
            log_probs[rows] = self._choices.log_probs[: len(rows)]
        return log_probs

    def forward(self, steps: Steps, minibatch: Array) -> Iterator[Outputs]:
        """Yield the outputs for these rows a block at a time, for `backward` to follow."""
        for rows, choosing in _blocks(steps, minibatch):
            encoded, found = self._encoder.forward(steps.features, rows), self._choices
            self._descend(encoded[:choosing], steps, rows, _NO_DRAWS)
            log_probs, entropies = found.log_probs[: len(rows)], found.entropies[: len(rows)]
            yield Outputs(rows, log_probs, entropies, self._values(encoded))

    def set_log_probs(self, steps: Steps, rows: Array, sets: Array) -> Array:
        """Return the log-probability of a set of allowed paths, for each row of the last block.

        `sets` is [rows, paths] bool. An empty set costs no time, and gives 0.
        """
        log_probs, room = np.zeros(len(rows), np.float32), np.empty((2, len(self._tree.parents)))
        tree, head, hidden = self._tree, self._actor.head, self._actor.layers[-1].outputs
        features, masks, _ = steps
        weigh_sets(tree, head, hidden, features, masks, rows, sets, self._choices, log_probs, room)
        return log_probs

    def backward(
        self,
        at_log_probs: Array,
        at_entropies: float,
        at_values: Array,
        at_set_log_probs: Array = NO_NUMBERS,
    ) -> None:
        """Add the last block's gradient to `flat.gradients`, given the loss's float32 slopes."""
        found, rows = self._choices, len(at_log_probs)
        assert len(at_set_log_probs) == rows or (found.ends == found.counts)[:rows].all()
        find_slopes(found, at_log_probs, float(at_entropies), at_set_log_probs)
        self._actor.backward(found.ends, found.nodes, found.slopes)
        self._critic.backward(_ONE_EACH, _FIRST_OUTPUT, at_values.reshape(rows, 1))
        self._encoder.backward(self._actor.layers[0], self._critic.layers[0])

    def _descend(self, encoded: Array, steps: Steps, rows: Array, draws: Array) -> None:
        hidden = self._actor.forward(encoded)
        descend(self._tree, self._actor.head, hidden, *steps, draws, rows, self._choices)

    def _values(self, encoded: Array) -> Array:
        values = np.empty(len(encoded), np.float32)
        _first_outputs(self._critic.head, self._critic.forward(encoded), values)
        return values


class _Tower:
    """The actor's or the critic's MLP."""

    def __init__(self, flat: FlatParameters, mlp: Mlp, products: Products) -> None:
        self.layers = [Layer(flat, linear, BLOCK, products) for linear in mlp.linears[:-1]]
        self.head, self._activation = Head.of(flat, mlp.linears[-1]), mlp.activation
        self._sums = aligned_zeros(padded(mlp.linears[-1].in_features))

    def forward(self, activations: Array) -> Array:
        """Return the activations that the head reads."""
        for layer in self.layers:
            activations = layer.forward(activations, self._activation)
        return activations

    def backward(self, counts: Array, outputs: Array, slopes: Array) -> None:
        """Add the gradient of all but the first layer, and leave that one its deltas."""
        hidden, relu = self.layers[-1].outputs, self._activation == "relu"
        head_backward(self.head, counts, outputs, slopes, hidden, relu, self._sums)
        for layer, below in pairwise(reversed(self.layers)):
            layer.backward(below.outputs, self._activation)


def _blocks(steps: Steps, rows: Array) -> Iterator[tuple[Array, int]]:
    """Yield blocks of the rows, each with the number of its first rows that have a choice.

    The others need no actor. Rows of one path come together, since they have much the same zeros.
    """
    keys = np.empty(len(rows), np.int16)  # NumPy sorts so short a type by radix.
    choosing = _sort_keys(steps.masks, steps.paths, rows, keys)
    rows = rows[keys.argsort(kind="stable")]
    for first in range(0, len(rows), BLOCK):
        yield rows[first : first + BLOCK], min(max(choosing - first, 0), BLOCK)


@compiled
def _sort_keys(masks: Array, paths: Array, rows: Array, keys: Array) -> int:
    """Give the rows that have no choice the highest key, and return the number of the others."""
    choosing = 0
    for row in range(len(rows)):
        mask, allowed = masks[rows[row]], 0
        for path in range(len(mask)):
            allowed += mask[path]
        keys[row] = min(paths[rows[row]], _LAST_KEY - 1) if allowed > 1 else _LAST_KEY
        choosing += allowed > 1
    return choosing


@compiled
def _first_outputs(head: Head, hidden: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = head_output(head, 0, hidden[row])
