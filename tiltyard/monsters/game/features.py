"""The state abstraction: any state of any game, as a fixed vector of named features."""

import numpy as np
from gymnasium.spaces import Box

from tiltyard.core.errors import BadInput
from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.interface import GameState
from tiltyard.monsters.game.outline import SLOTS, ActionTree, Outline
from tiltyard.monsters.game.sides import LEVELS, Side

MOST_FEATURES = 512
MOST_SCORE = 100.0


class Abstraction:
    """Features keep the game's own units, so that rules can use them, within the declared ranges.

    It fills in what the game gives. The clocks add the past, and the rules their scores.
    """

    def __init__(self, side: Side, flat: bool) -> None:
        tree, own = side.tree, side.features.own_ranges
        width = 1 + len(side.features.entity)  # with `present`
        longest = max(map(side.held_for, tree.nodes[: -len(tree.paths)]), default=0) / 1000
        ranges = {
            **side.seen,
            **{f"recent.{name}": (0, 1) for name in tree.names},
            **{f"last.{name}": (0, 1) for name in tree.names},
            **{f"clock.{level}": (0, longest) for level in LEVELS[: tree.depth - 1]},
            **{f"score.{name}": (-MOST_SCORE, MOST_SCORE) for name in tree.names},
        }
        if len(ranges) > MOST_FEATURES:
            slots = SLOTS * width
            raise BadInput(
                f"The game's declaration makes {len(ranges):,} features; the limit is "
                f"{MOST_FEATURES}. {SLOTS} entities take {slots:,}, self and world {len(own):,}, "
                f"and the names of actions {len(ranges) - slots - len(own):,}."
            )
        self.outline = Outline(tuple(ranges), width, ActionTree(tree.paths, flat))
        self.ranges = np.array(list(ranges.values()), np.float32).T.copy()  # [2, features]
        self.past = slice(self.outline.own.start + len(own), self.outline.scores.start)
        names = [name.lower() for name in side.features.entity]
        self._distance = names.index("distance") if names else 0

    @property
    def space(self) -> Box:
        return Box(np.minimum(self.ranges[0], 0), np.maximum(self.ranges[1], 0))  # 0 fills a slot

    def observe(self, state: GameState) -> Array:
        features = np.zeros((len(state.own), len(self.outline.features)), np.float32)
        _abstract(*state, self._distance, self.ranges, np.empty(SLOTS + 1, np.int64), features)
        return features


@inner
def _is_nearer(entities: Array, one: int, other: int, distance: int) -> bool:
    """A tie goes by the other features, so that the game's own order never shows."""
    if entities[one, distance] != entities[other, distance]:
        return bool(entities[one, distance] < entities[other, distance])
    for field in range(entities.shape[1]):
        if entities[one, field] != entities[other, field]:
            return bool(entities[one, field] < entities[other, field])
    return False


@inner
def _copy_within(values: Array, ranges: Array, features: Array, start: int) -> None:
    low, high, out = ranges[0, start:], ranges[1, start:], features[start:]
    for field in range(len(values)):
        value = values[field]  # NaN stays, to be noticed
        value = low[field] if value < low[field] else value
        out[field] = high[field] if value > high[field] else value


@compiled
def _abstract(
    own: Array,
    entities: Array,
    counts: Array,
    distance: int,
    ranges: Array,
    nearest: Array,
    features: Array,
) -> None:
    width, first = entities.shape[1] + 1, 0
    for row in range(len(own)):
        kept = 0
        for entity in range(first, first + counts[row]):
            place = kept
            while place and _is_nearer(entities, entity, nearest[place - 1], distance):
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = entity
            kept = min(kept + 1, SLOTS)
        first += counts[row]
        for slot in range(kept):
            features[row, slot * width] = 1
            _copy_within(entities[nearest[slot]], ranges, features[row], slot * width + 1)
        _copy_within(own[row], ranges, features[row], SLOTS * width)
