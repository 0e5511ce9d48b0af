"""The log-probability of a set of paths, which needs the logits on the way to each of them."""

import math

from tiltyard.core.jit import compiled
from tiltyard.core.payloads import Array
from tiltyard.monsters.policy.kernels.choices import (
    CLOSED,
    Choices,
    Tree,
    find_best_scores,
    list_open_children,
    softmax,
)
from tiltyard.policies.kernels.layers import Head


@compiled
def weigh_sets(
    tree: Tree,
    actor: Head,
    hidden: Array,
    features: Array,
    masks: Array,
    rows: Array,
    sets: Array,
    out: Choices,
    log_probs: Array,
    room: Array,
) -> None:
    """After `descend`, set each row's log-probability of its set, and list that one's options too.

    `sets` is [rows, paths] bool, within the masks. A row whose set is empty is skipped. `room` is
    [2, nodes + 1]. If q is the share of the set's probability that passes through a node, then

        d log_prob / d logit(node) = q(node) - q(parent) p(node | parent)
    """
    ancestors, parents, reach, shares = tree.ancestors, tree.parents, room[0], room[1]
    first_leaf = len(tree.best) - len(ancestors)
    for row in range(len(hidden)):
        nodes, stop = out.nodes[row], out.counts[row]
        for node in range(len(shares)):
            reach[node] = shares[node] = 0
        for path in range(len(ancestors)):
            node = first_leaf + path
            while sets[row, path] and not shares[node]:  # For now a share only marks the way.
                shares[node], node = 1, parents[node]
        if not shares[-1]:
            continue

        find_best_scores(tree, features[rows[row]], masks[rows[row]])
        for parent in range(-1, first_leaf):  # The root is last, and other parents come in order.
            if shares[parent]:
                first, stop = stop, list_open_children(tree, parent, nodes, stop)
                softmax(tree, actor, hidden[row], nodes, first, stop, out.scratch)
                for option in range(first, stop):
                    reach[nodes[option]] = reach[parent] + out.scratch[1, option]
                shares[parent] = 0

        highest = CLOSED
        for path in range(len(ancestors)):
            highest = max(highest, reach[first_leaf + path]) if sets[row, path] else highest
        for node in range(len(tree.best) - 1, -1, -1):
            if node >= first_leaf and shares[node]:
                shares[node] = math.exp(reach[node] - highest)
            shares[parents[node]] += shares[node]
        for option in range(out.counts[row], stop):
            gap = shares[nodes[option]] - shares[parents[nodes[option]]] * out.scratch[0, option]
            out.log_prob_slopes[row, option] = out.scratch[2, option] * gap / shares[-1]
        log_probs[row], out.ends[row] = highest + math.log(shares[-1]), stop
