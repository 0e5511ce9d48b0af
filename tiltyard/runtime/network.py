"""The trained network, in NumPy. `policies/ppo_tree.py` defines it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tiltyard.core.outline import SLOTS, Outline
from tiltyard.core.payloads import Array, Weights

_SHUT = np.float32(-1e30)
_BLAS = ThreadpoolController().select(user_api="blas")


def one_thread() -> Any:
    """Beside a busy game, BLAS's threads wait for a core, and a product takes milliseconds."""
    return _BLAS.limit(limits=1)


class Network:
    """A weight is [inputs, outputs], and takes features in the game's own units."""

    def __init__(self, described: Mapping[str, Any], outline: Outline, weights: Weights) -> None:
        self._outline, self._weights, tree = outline, weights, outline.tree
        self._is_relu, self._most = described["activation"] == "relu", described["most_logit"]
        self._layers = [f"layer{number}" for number in range(described["layers"])]
        self._named = tree.named.T.astype(np.float32)
        # For each level: every path's node, and its node's number among that level's.
        self._levels = [
            (nodes, *np.unique(nodes, return_index=True, return_inverse=True)[1:])
            for nodes in tree.ancestors.T
        ]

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
        used = max(1, int(slots[:, :, 0].any(0).sum()))
        entities = slots[:, :used].transpose(1, 0, 2).reshape(-1, width)  # slot by slot
        edges = (entities @ self._weights["entity.weight"]).reshape(used, rows, -1)
        edges += self._dense("own", own)
        np.maximum(edges, 0, out=edges)
        scores = self._dense("attention", edges.reshape(used * rows, -1))
        scores = np.where(entities[:, :1] > 0, scores, _SHUT).reshape(used, rows, -1)
        most = np.maximum(scores.max(0), 0)  # the edge to itself scores 0
        shares = np.exp(scores - most)
        shares /= shares.sum(0) + np.exp(-most)
        heads = edges.reshape(*shares.shape, -1)
        return np.asarray(np.einsum("srh,srhw->rhw", shares, heads).reshape(rows, -1))

    def choose(self, logits: Array, features: Array, masks: Array) -> Array:
        """The likeliest open node at each level. Each gains the best score of its open paths."""
        scores = np.where(masks, features[:, self._outline.scores] @ self._named, _SHUT)
        for nodes, firsts, places in self._levels[:-1]:
            values = logits[:, nodes[firsts]] + np.maximum.reduceat(scores, firsts, axis=1)
            scores = np.where(places == values.argmax(1)[:, None], scores, _SHUT)
        return np.asarray((logits[:, -masks.shape[1] :] + scores).argmax(1))
