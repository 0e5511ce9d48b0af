"""What a chooser has lately done, and which levels of its action are due to be chosen again.

A level that is not due is masked to what it holds. With one option it has no say, so any policy
keeps to the clocks, and PPO's gradient reaches a level only on the steps where it chose.
"""

import math
from typing import Any

import numpy as np

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.sides import LEVELS, Side

REMEMBERED = 10  # actions

_MEMORY = np.dtype(
    [
        ("recent", np.int32, REMEMBERED),  # the newest first
        ("count", np.int32),  # how many of those there are
        ("ticks_left", np.int32, len(LEVELS)),
        ("kept", np.int32),  # levels that the next action must take over from the last
    ]
)


class Clocks:
    def __init__(self, side: Side, tick_ms: int, count: int, flat: bool) -> None:
        tree = side.tree
        self.memory = np.zeros(count, _MEMORY)
        self._ancestors = tree.ancestors
        self._names = np.array([[tree.names.index(name) for name in path] for path in tree.paths])
        self._name_count, self._seconds = len(tree.names), tick_ms / 1000
        self._flat = flat
        above = tree.nodes[: -len(tree.paths)]
        ticks = [0 if flat else math.ceil(side.held_for(node) / tick_ms) for node in above]
        self.holds = np.array(ticks, np.int64)  # for each node above the last level

    def forget(self, rows: Array) -> None:
        self.memory[rows] = 0

    def recall(self, features: Array, past: slice) -> None:
        """Fills in `recent.*`, `last.*` and `clock.*`."""
        places = past.start, past.start + self._name_count, past.stop
        _recall(self.memory, self._names, places, self._seconds, features)

    def narrow(self, allowed: Array) -> Array:
        """To what keeps the levels that are not due. One with nothing left under it is due."""
        masks = allowed.copy()
        if not self._flat:
            _narrow(self.memory, self._ancestors, masks)
        return masks

    def tick(self, actions: Array) -> None:
        """A negative action is none."""
        _tick(self.memory, self._ancestors, self.holds, actions)


@compiled
def _recall(
    memory: Array, names: Array, places: tuple[int, int, int], seconds: float, features: Array
) -> None:
    recent, last, end = places
    above = names.shape[1] - 1
    for row in range(len(memory)):
        own = memory[row]
        for age in range(own.count):
            for level in range(above + 1):
                features[row, recent + names[own.recent[age], level]] += 1
        for place in range(recent, last):
            features[row, place] = np.float64(features[row, place]) / REMEMBERED
        for level in range(above + 1 if own.count else 0):
            features[row, last + names[own.recent[0], level]] = 1
        for level in range(above):
            features[row, end - above + level] = own.ticks_left[level] * seconds


@inner
def _can_keep(own: Any, level: int, ancestors: Array, allowed: Array) -> bool:
    held = ancestors[own.recent[0], level]
    for action in range(len(allowed)):
        if allowed[action] and ancestors[action, level] == held:
            return True
    return False


@compiled
def _narrow(memory: Array, ancestors: Array, masks: Array) -> None:
    for row in range(len(memory)):
        own = memory[row]
        # From the lowest up: an intent whose time is over still waits for its tactic to end.
        level = ancestors.shape[1] - 2 if own.count else -1
        while level >= 0 and not (
            own.ticks_left[level] and _can_keep(own, level, ancestors, masks[row])
        ):
            level -= 1
        own.kept = level + 1
        if level >= 0:
            held = ancestors[own.recent[0], level]
            for action in range(masks.shape[1]):
                masks[row, action] &= ancestors[action, level] == held


@compiled
def _tick(memory: Array, ancestors: Array, ticks: Array, actions: Array) -> None:
    for row in range(len(memory)):
        own, action = memory[row], actions[row]
        if action < 0:
            continue
        for level in range(ancestors.shape[1] - 1):
            left = own.ticks_left[level] if level < own.kept else ticks[ancestors[action, level]]
            own.ticks_left[level] = max(left - 1, 0)
        for age in range(REMEMBERED - 1, 0, -1):
            own.recent[age] = own.recent[age - 1]
        own.recent[0] = action
        own.count = min(own.count + 1, REMEMBERED)
