"""`TreeDistribution` in a loop, which computes a logit only where it has a rival along the path."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy import float32

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.policy.tree_model import MAX_LOGIT
from tiltyard.policies.kernels.layers import Head, head_output
from tiltyard.policies.networks.distributions import MASKED_LOGIT

TO_CHOOSE = -1  # This stands for a path that `descend` is to fill in.
CLOSED = float32(MASKED_LOGIT)


class Tree(NamedTuple):
    """An action tree as tables."""

    ancestors: Array  # [paths, depth]
    parents: Array  # [nodes + 1]. The root is last, and its own parent.
    children: Array  # [nodes + 1, 2]: where those of each node begin and end
    score_columns: Array  # [paths, names]: the features whose sum is a path's score, and then -1
    best: Array  # [nodes]: room for the best score of the allowed paths through each

    @classmethod
    def of(cls, outline: GameLayout) -> Self:
        """Return the tables of a game's tree, in which siblings lie together."""
        tree, nodes = outline.tree, len(outline.tree.nodes)
        parents, children = np.full(nodes + 1, nodes), np.zeros((nodes + 1, 2), np.int64)
        for path in tree.ancestors.tolist():
            for parent, node in zip([nodes, *path], path, strict=False):
                parents[node] = parent
                children[parent] = children[parent, 0] if children[parent, 1] else node, node + 1
        columns = np.full((len(tree.paths), len(tree.paths[0])), -1)
        for row, named in zip(columns, tree.named, strict=True):
            row[: named.sum()] = outline.scores.start + np.flatnonzero(named)
        return cls(tree.ancestors, parents, children, columns, np.zeros(nodes, np.float32))


class Choices(NamedTuple):
    """What `descend` finds for each row of a block. A row's options are listed level by level."""

    log_probs: Array  # [rows]
    entropies: Array  # [rows]
    counts: Array  # [rows]: the options at the levels that had more than one
    ends: Array  # [rows]: where those end that `weigh_sets` has listed after them
    nodes: Array  # [rows, options]
    log_prob_slopes: Array  # [rows, options]: d log_prob / d the actor's output
    entropy_slopes: Array  # likewise
    slopes: Array  # likewise, of the loss
    scratch: Array  # [3, options]: probabilities, their logs, and d logit / d output

    @classmethod
    def of(cls, tree: Tree, rows: int) -> Self:
        """Return room for so many rows."""
        options = 2 * len(tree.best)
        log_probs, entropies = np.zeros((2, rows), np.float32)
        counts, ends = np.zeros((2, rows), np.int64)
        nodes, scratch = np.zeros((rows, options), np.int64), np.zeros((3, options), np.float32)
        of_log_prob, of_entropy, slopes = np.zeros((3, rows, options), np.float32)
        return cls(
            log_probs, entropies, counts, ends, nodes, of_log_prob, of_entropy, slopes, scratch
        )


@compiled
def descend(
    tree: Tree,
    actor: Head,
    hidden: Array,
    features: Array,
    masks: Array,
    paths: Array,
    draws: Array,
    rows: Array,
    out: Choices,
) -> None:
    """Follow the allowed path of each of `rows` from the root, or choose it if it is `TO_CHOOSE`.

    `draws` is uniform, [depth, all rows]. If it is empty, the likeliest nodes are taken. `hidden`
    is the actor's last activations, and may end before the rows that have one allowed path.
    """
    depth, root = tree.ancestors.shape[1], len(tree.best)
    chances, logs = out.scratch[0], out.scratch[1]
    for row in range(len(rows)):
        source, nodes = rows[row], out.nodes[row]
        find_best_scores(tree, features[source], masks[source])
        path, node, stop, log_prob, entropy = paths[source], root, 0, 0.0, 0.0
        for level in range(depth):
            first, stop = stop, list_open_children(tree, node, nodes, stop)
            if stop - first < 2:
                node, stop = nodes[first], first
                continue
            own_entropy = softmax(tree, actor, hidden[row], nodes, first, stop, out.scratch)
            chosen, left = first, 1 - draws[level, source] if len(draws) else 0.0
            for option in range(first, stop):
                if path != TO_CHOOSE:
                    is_chosen = nodes[option] == tree.ancestors[path, level]
                elif len(draws):
                    is_chosen, left = left > 0 and chances[option] > 0, left - chances[option]
                else:
                    is_chosen = logs[option] > logs[chosen]
                chosen = option if is_chosen else chosen
            for option in range(first, stop):
                chance, slope = chances[option], out.scratch[2, option]
                out.log_prob_slopes[row, option] = slope * (float32(option == chosen) - chance)
                out.entropy_slopes[row, option] = -slope * chance * (logs[option] + own_entropy)
            node, log_prob, entropy = nodes[chosen], log_prob + logs[chosen], entropy + own_entropy
        out.log_probs[row], out.entropies[row] = log_prob, entropy
        out.counts[row] = out.ends[row] = stop
        if path == TO_CHOOSE:
            paths[source] = node - (root - len(tree.ancestors))


@compiled
def find_slopes(found: Choices, at_log_probs: Array, at_entropies: float, at_sets: Array) -> None:
    """Fill `found.slopes`, given the loss's slopes at what was found."""
    for row in range(len(at_log_probs)):
        own, slopes = found.log_prob_slopes[row], found.slopes[row]
        for option in range(found.counts[row]):
            by_entropy = at_entropies * found.entropy_slopes[row, option]
            slopes[option] = at_log_probs[row] * own[option] + by_entropy
        for option in range(found.counts[row], found.ends[row]):
            slopes[option] = at_sets[row] * own[option]


@inner
def list_open_children(tree: Tree, parent: int, nodes: Array, place: int) -> int:
    """Write the parent's open children into `nodes` from `place` on, and return where they end."""
    for child in range(tree.children[parent, 0], tree.children[parent, 1]):
        nodes[place] = child
        place += tree.best[child] != CLOSED
    return place


@inner
def find_best_scores(tree: Tree, features: Array, mask: Array) -> None:
    """Fill `tree.best` for one row. A node through which no path is allowed is `CLOSED`."""
    ancestors, columns, best = tree.ancestors, tree.score_columns, tree.best
    for node in range(len(best)):
        best[node] = CLOSED
    for path in range(len(ancestors)):
        if mask[path]:
            score = float32(0)
            for name in range(columns.shape[1]):
                if columns[path, name] < 0:
                    break
                score += features[columns[path, name]]
            for level in range(ancestors.shape[1]):
                best[ancestors[path, level]] = max(score, best[ancestors[path, level]])


@inner
def softmax(
    tree: Tree, actor: Head, hidden: Array, nodes: Array, first: int, stop: int, out: Array
) -> float:
    """Fill `Choices.scratch` for the options from `first` to `stop`, and return their entropy."""
    highest, total, entropy = CLOSED, float32(0), float32(0)
    for option in range(first, stop):
        output = head_output(actor, nodes[option], hidden)
        shrink = float32(1) / math.sqrt(float32(1) + output * output * float32(MAX_LOGIT**-2))
        out[1, option] = output * shrink + tree.best[nodes[option]]
        out[2, option], highest = shrink * shrink * shrink, max(highest, out[1, option])
    for option in range(first, stop):
        out[0, option] = math.exp(out[1, option] - highest)
        total += out[0, option]
    log_total = float32(math.log(total))
    for option in range(first, stop):
        out[0, option] /= total
        out[1, option] -= highest + log_total
        entropy -= out[0, option] * out[1, option]
    return float(entropy)
