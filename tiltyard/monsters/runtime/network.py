"""The trained network in NumPy. `monsters/policy/tree_model.py` defines its result."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tiltyard.core.payloads import Array, Weights
from tiltyard.monsters.game.outline import SLOTS, GameLayout

_MASKED = np.float32(-1e30)
_BLAS = ThreadpoolController().select(user_api="blas")


def one_thread() -> Any:
    """Limit BLAS to one thread. Beside a busy game, more threads wait milliseconds for a core."""
    return _BLAS.limit(limits=1)


class NumpyNetwork:
    """The tree policy's forward pass. Weights are [inputs, outputs], for unscaled features."""

    def __init__(self, described: Mapping[str, Any], outline: GameLayout, weights: Weights) -> None:
        self._outline, self._weights, tree = outline, weights, outline.tree
        self._is_relu, self._most = described["activation"] == "relu", described["most_logit"]
        self._layers = [f"layer{number}" for number in range(described["layers"])]
        self._named = tree.named.astype(np.float32)
        self._levels = tree.upper_levels()

    def logits(self, features: Array) -> Array:
        """Return [rows, nodes]: a logit for every node of the action tree."""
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
        attention = self._dense("attention", np.maximum(filled, 0, out=filled))
        used = places.max(initial=0) + 1
        scores = np.full((used, rows, attention.shape[1]), _MASKED)
        edges = np.zeros((rows, used, filled.shape[1]), np.float32)
        scores[places, owners], edges[owners, places] = attention, filled
        most = np.maximum(scores.max(0), 0)  # The NPC's edge to itself scores 0.
        shares = np.exp(scores - most)
        shares /= shares.sum(0) + np.exp(-most)
        heads = edges.reshape(rows, used, attention.shape[1], -1)
        return np.asarray(np.einsum("srh,rshw->rhw", shares, heads).reshape(rows, -1))

    def choose(self, logits: Array, features: Array, masks: Array) -> Array:
        """Choose the likeliest node at each level. A node gains the best rule score below it."""
        # The rows go last, since NumPy is quickest along that axis.
        scores, logits = self._named @ features[:, self._outline.scores].T, logits.T
        scores += _MASKED * ~masks.T
        for nodes, through, places in self._levels:
            chosen = (logits[nodes] + scores[through].max(1)).argmax(0)
            scores += _MASKED * (places[:, None] != chosen)
        return np.asarray((logits[-len(scores) :] + scores).argmax(0))
