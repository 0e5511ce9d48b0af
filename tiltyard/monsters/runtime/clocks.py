"""Each NPC's past and clocks. `envs/game/clocks.py` defines them, but for the stagger."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import Outline

REMEMBERED = 10
MEMORY = [
    ("recent", np.int32, REMEMBERED),  # the newest first, and -1 before there were so many
    ("ticks_left", np.int32, 2),
    ("serial", np.int64),  # NPCs that began before it
]


class Clocks:
    """`npcs` are rows with the fields of `MEMORY`."""

    def __init__(self, described: Mapping[str, Any], outline: Outline) -> None:
        tree = outline.tree
        self._levels, self._ancestors = tree.depth - 1, tree.ancestors
        self._holds = np.array(described["holds"], np.int32)
        self._seconds = described["tick_ms"] / 1000
        # With a last row of zeros, for no action.
        self._named = np.pad(tree.named, ((0, 1), (0, 0))).astype(np.uint8)
        end, names = outline.scores.start - self._levels, len(tree.names)
        self._recent, self._last = slice(end - 2 * names, end - names), slice(end - names, end)
        self._clocks = slice(end, outline.scores.start)
        # For each level, [actions, actions]: whether two have the same node there.
        self._kin = [nodes[:, None] == nodes for nodes in tree.ancestors.T[:-1]]

    def recall(self, npcs: Array, features: Array) -> None:
        named = self._named.take(npcs["recent"].T, 0)
        features[:, self._recent] = named.sum(0, dtype=np.uint8) / np.float32(REMEMBERED)
        features[:, self._last] = named[0]
        features[:, self._clocks] = npcs["ticks_left"][:, : self._levels] * self._seconds

    def narrow(self, npcs: Array, allowed: Array) -> tuple[Array, Array]:
        """To what keeps the levels that are not due, and how many those are."""
        masks, kept = allowed.copy(), np.zeros(len(npcs), np.int32)
        for level, kin in enumerate(self._kin):
            within = allowed & kin.take(npcs["recent"][:, 0], 0)
            holds = (npcs["ticks_left"][:, level] > 0) & within.any(1)
            masks[holds], kept[holds] = within[holds], level + 1
        return masks, kept

    def tick(self, npcs: Array, actions: Array, kept: Array) -> None:
        """An NPC's first holds are cut short, so that a crowd does not change its mind as one."""
        cut = np.where(npcs["recent"][:, 0] < 0, npcs["serial"], 0)
        for level in range(self._levels):
            hold = self._holds[self._ancestors[actions, level]]
            left = np.where(level < kept, npcs["ticks_left"][:, level], hold - cut % hold)
            npcs["ticks_left"][:, level] = np.maximum(left - 1, 0)
        npcs["recent"] = np.column_stack([actions, npcs["recent"][:, :-1]])
