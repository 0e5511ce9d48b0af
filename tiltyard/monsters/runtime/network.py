"""The trained network, in NumPy. `policies/ppo_tree.py` defines it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tiltyard.core.payloads import Array, Weights
from tiltyard.monsters.game.outline import SLOTS, GameLayout

_SHUT = np.float32(-1e30)
_BLAS = ThreadpoolController().select(user_api="blas")


def one_thread() -> Any:
    """Beside a busy game, BLAS's threads wait for a core, and a product takes milliseconds."""
    return _BLAS.limit(limits=1)


class NumpyNetwork:
    """A weight is [inputs, outputs], and takes features in the game's own units."""

    def __init__(self, described: Mapping[str, Any], outline: GameLayout, weights: Weights) -> None:
        self._outline, self._weights, tree = outline, weights, outline.tree
        self._is_relu, self._most = described["activation"] == "relu", described["most_logit"]
        self._layers = [f"layer{number}" for number in range(described["layers"])]
        self._named = tree.named.astype(np.float32)
        self._levels = tree.upper_levels()

    def logits(self, features: Array) -> Array:
        """[rows, nodes]"""
        own = features[:, self._outline.own]
        values = np.hstack([own, self._pooled(features, own)])
        for layer in self._layers[:-1]:
            values = self._dense(layer, values)
            values = np.maximum(values, 0, out=values) if self._is_relu else np.tanh(values)
        values = self._dense(self._layers[-1], values)
        return np.asarray(values / np.sqrt(1 + np.square(values / self._most)))

    def _dense(self, name: str, inputs: Array) -> Array:
        outputs: Array = inputs @ self._weights[f"{name}.weight"]
        outputs += self._weights[f"{name}.bias"]
        return outputs

    def _pooled(self, features: Array, own: Array) -> Array:
        rows, width = len(features), self._outline.entity_width
        slots = features[:, self._outline.entities].reshape(rows, SLOTS, width)
        owners, places = np.nonzero(slots[:, :, 0])
        filled = slots[owners, places] @ self._weights["entity.weight"]
        filled += self._dense("own", own)[owners]
        told = self._dense("attention", np.maximum(filled, 0, out=filled))
        used = places.max(initial=0) + 1
        scores = np.full((used, rows, told.shape[1]), _SHUT)
        edges = np.zeros((rows, used, filled.shape[1]), np.float32)
        scores[places, owners], edges[owners, places] = told, filled
        most = np.maximum(scores.max(0), 0)  # the edge to itself scores 0
        shares = np.exp(scores - most)
        shares /= shares.sum(0) + np.exp(-most)
        heads = edges.reshape(rows, used, told.shape[1], -1)
        return np.asarray(np.einsum("srh,rshw->rhw", shares, heads).reshape(rows, -1))

    def choose(self, logits: Array, features: Array, masks: Array) -> Array:
        """The likeliest open node at each level. Each gains the best score of its open paths."""
        # With the rows last, along which NumPy is quick.
        scores, logits = self._named @ features[:, self._outline.scores].T, logits.T
        scores += _SHUT * ~masks.T
        for nodes, through, places in self._levels:
            chosen = (logits[nodes] + scores[through].max(1)).argmax(0)
            scores += _SHUT * (places[:, None] != chosen)
        return np.asarray((logits[-len(scores) :] + scores).argmax(0))
