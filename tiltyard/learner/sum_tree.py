"""Draws in proportion to priority, in logarithmic time."""

import numpy as np

from tiltyard.core.jit import compiled
from tiltyard.core.payloads import Array


class SumTree:
    """Node i is the sum of nodes 2i and 2i + 1. The second half of the array holds the leaves."""

    def __init__(self, capacity: int) -> None:
        self._nodes = np.zeros(2 << (capacity - 1).bit_length())
        self.priorities = self._nodes[len(self._nodes) // 2 :]

    def set(self, places: Array, priorities: Array) -> None:
        _set(self._nodes, places, priorities)

    def find(self, shares: Array) -> Array:
        """For each share in [0, 1), the place at which the running sum passes it."""
        places = np.empty(len(shares), np.int64)
        _find(self._nodes, shares, places)
        return places


@compiled
def _set(nodes: Array, places: Array, priorities: Array) -> None:
    for row in range(len(places)):
        node = len(nodes) // 2 + places[row]
        nodes[node] = priorities[row]
        while node > 1:
            node //= 2
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]  # afresh, so that it cannot drift


@compiled
def _find(nodes: Array, shares: Array, places: Array) -> None:
    for row in range(len(shares)):
        node, left = 1, shares[row] * nodes[1]
        while node < len(nodes) // 2:
            node *= 2
            if left >= nodes[node] and nodes[node + 1] > 0:  # rounding never reaches an empty leaf
                left -= nodes[node]
                node += 1
        places[row] = node - len(nodes) // 2
