"""A distribution over the paths of a tree: one choice at each level, among the last one's children.

    p(path) = p(intent) p(tactic | intent) p(execution | intent, tactic)

A node is open if the mask allows some path through it, and each softmax is over open nodes alone.
A level with one open node therefore adds nothing to the log-probability, entropy or gradient.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.core.payloads import Array
from tiltyard.core.spaces.outline import ActionTree
from tiltyard.policies.distributions import MASKED_LOGIT


class TreeDistribution(nn.Module):
    below: Tensor  # [paths, nodes + 1]: 1 where the path goes through the node. The last pads.
    siblings: Tensor  # [paths, depth, widest]: what each of its choices was among
    places: Tensor  # [paths, depth, 1]: its own among those

    def __init__(self, tree: ActionTree) -> None:
        super().__init__()
        taken, nodes = tree.ancestors, len(tree.nodes)
        parents = np.pad(taken[:, :-1], ((0, 0), (1, 0)), constant_values=nodes)  # the root
        families = [np.unique(taken[parents == node]) for node in range(nodes + 1)]
        self._children = np.full((nodes + 1, max(map(len, families))), nodes)
        for node, family in enumerate(families):
            self._children[node, : len(family)] = family
        self._below = np.zeros((len(taken), nodes + 1), np.float32)
        np.put_along_axis(self._below, taken, 1, axis=1)
        self._depth, self._first_path = tree.depth, nodes - len(taken)
        siblings = self._children[parents]
        places = (siblings == taken[:, :, None]).argmax(2, keepdims=True)
        for name, table in {"below": self._below, "siblings": siblings, "places": places}.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def log_probs_and_entropies(
        self, logits: Tensor, paths: Tensor, masks: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each [B]. The entropy is summed over the choices along the path that was taken."""
        among = self.siblings[paths].flatten(1)
        is_shut = (masks.float() @ self.below).gather(1, among) == 0
        options = logits.gather(1, among.clamp(max=logits.shape[1] - 1))
        options = options.masked_fill(is_shut, MASKED_LOGIT).unflatten(1, (self._depth, -1))
        # With the rows last, which torch's softmax over so few options is far quicker at.
        logs = options.permute(1, 2, 0).contiguous().log_softmax(1)
        chosen = logs.gather(1, self.places[paths].permute(1, 2, 0))
        return chosen.sum((0, 1)), -(logs.clamp(min=-60).exp() * logs.clamp(min=-60)).sum((0, 1))

    def choose(
        self, logits: Array, masks: Array | None, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """Paths and their log-probabilities. With no `rng`, the likeliest node at each level."""
        rows = np.arange(len(logits))
        masks = np.ones((len(logits), len(self._below)), bool) if masks is None else masks
        is_open = masks.astype(np.float32) @ self._below > 0
        logits = np.where(is_open, np.pad(logits, ((0, 0), (0, 1))), np.float32(MASKED_LOGIT))
        nodes, log_probs = np.full(len(logits), -1), np.zeros(len(logits), np.float32)
        for _ in range(self._depth):
            children = self._children[nodes].T  # [widest, rows]
            options = logits[rows, children]
            options -= options.max(0)
            totals = np.exp(options).cumsum(0)
            if rng is None:
                places = options.argmax(0)
            else:  # above 0 and at most the total, so never on a shut node
                places = (totals < (1 - rng.random(len(rows))) * totals[-1]).sum(0)
            log_probs += options[places, rows] - np.log(totals[-1])
            nodes = children[places, rows]
        return nodes - self._first_path, log_probs
