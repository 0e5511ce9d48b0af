"""Turns a game's raw state into what a policy observes: features and action masks.

`runtime/observations.py` does the same in NumPy, and the two must agree.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from tiltyard.core.errors import BadInput
from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.adherence import LoreJudge, LoreVerdict
from tiltyard.monsters.game.declaration import LEVELS, Declaration, Side
from tiltyard.monsters.game.interface import GameState
from tiltyard.monsters.game.outline import SLOTS, ActionTree, GameLayout
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.rules.rulebook import Rulebook

MOST_FEATURES = 512
MOST_SCORE = 100.0
REMEMBERED = 10  # actions

_MEMORY = np.dtype(
    [
        ("recent", np.int32, REMEMBERED),  # the newest first
        ("count", np.int32),  # how many of those there are
        ("ticks_left", np.int32, len(LEVELS)),
        ("kept", np.int32),  # levels that the next action must take over from the last
    ]
)


class GameObservation(NamedTuple):
    """What a policy needs to choose one action in each fight."""

    features: Array  # [rows, features]
    masks: Array  # [rows, actions]: legal in the game, within the hard rules, and on the clocks
    fires: Array  # [rows, rules]: whether each rule's condition holds
    rules_conflict: Array  # [rows]: whether the hard rules left no action, so that one must break


class Observer:
    """Builds one side's observations from the game's state, its recent actions and the rules."""

    keeps_clocks = True  # Turn this off for a policy that has clocks of its own.
    hard_lore: LoreJudge | None = None  # Its behaviours narrow the masks, as hard rules do.
    verdict: LoreVerdict | None = None  # This is what `hard_lore` last asked for.

    def __init__(
        self, declaration: Declaration, side: str, rules: RuleFile | None, count: int, flat: bool
    ) -> None:
        self.abstraction = StateAbstraction(declaration.sides[side], flat)
        self.outline = self.abstraction.outline
        self.rulebook = Rulebook(rules, self.outline)
        self.clocks = ActionClocks(declaration.sides[side], declaration.tick_ms, count, flat)

    def observe(self, state: GameState, legal: Array) -> GameObservation:
        """Return the features and the action masks for a state and its legal actions."""
        features = self.abstraction.observe(state)
        self.clocks.recall(features, self.abstraction.past)
        fires = self.rulebook.firing(features)
        scores = self.rulebook.scores(fires)
        np.clip(scores, -MOST_SCORE, MOST_SCORE, out=features[:, self.outline.scores])
        allowed = legal & self.rulebook.permitted(fires)
        rules_conflict = ~np.asarray(allowed.any(1))
        if rules_conflict.any():
            stuck = fires[rules_conflict], legal[rules_conflict]
            allowed[rules_conflict], _ = self.rulebook.resolve_conflicts(*stuck)
        if self.hard_lore:
            self.verdict = self.hard_lore.judge(features, allowed, fires)
            allowed &= self.verdict.in_character
        narrowed = self.clocks.narrow(allowed)
        if self.hard_lore:  # A soft rule that the clocks have put out of reach excuses no lapse.
            narrowed &= self.hard_lore.judge(features, narrowed, fires).in_character
        masks = narrowed if self.keeps_clocks else allowed
        return GameObservation(features, masks, fires, rules_conflict)


class StateAbstraction:
    """Encodes any state of a game as a fixed vector of named features.

    Features keep the game's own units, so that rules can use them, and are clipped to their
    declared ranges. The clocks fill in the recent actions, and the rules fill in their scores.
    """

    def __init__(self, side: Side, flat: bool) -> None:
        tree, own = side.tree, side.features.own_ranges
        width = 1 + len(side.features.entity)  # with `present`
        longest = max(map(side.hold_ms_of, tree.nodes[: -len(tree.paths)]), default=0) / 1000
        ranges = {
            **side.feature_ranges,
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
        self.outline = GameLayout(tuple(ranges), width, ActionTree(tree.paths, flat))
        self.ranges = np.array(list(ranges.values()), np.float32).T.copy()  # [2, features]
        self.past = slice(self.outline.own.start + len(own), self.outline.scores.start)
        names = [name.lower() for name in side.features.entity]
        self._distance = names.index("distance") if names else 0

    @property
    def space(self) -> Box:
        """The observation space. It includes 0, which fills an empty entity slot."""
        return Box(np.minimum(self.ranges[0], 0), np.maximum(self.ranges[1], 0))

    def observe(self, state: GameState) -> Array:
        """Return [fights, features], with the entities sorted from the nearest."""
        features = np.zeros((len(state.own), len(self.outline.features)), np.float32)
        _abstract(*state, self._distance, self.ranges, np.empty(SLOTS + 1, np.int64), features)
        return features


class ActionClocks:
    """Each fight's recent actions, and how long its intent and tactic are still held.

    A level that is held is masked to its current choice. So any policy keeps to the clocks, and
    PPO's gradient reaches a level only on the steps where it was free to choose.
    """

    def __init__(self, side: Side, tick_ms: int, count: int, flat: bool) -> None:
        tree = side.tree
        self.memory = np.zeros(count, _MEMORY)
        self._ancestors = tree.ancestors
        self._names = np.array([[tree.names.index(name) for name in path] for path in tree.paths])
        self._name_count, self._seconds = len(tree.names), tick_ms / 1000
        self._flat = flat
        above = tree.nodes[: -len(tree.paths)]
        ticks = [0 if flat else math.ceil(side.hold_ms_of(node) / tick_ms) for node in above]
        self.holds = np.array(ticks, np.int64)  # for each node above the last level
        self.serials = np.zeros(count, np.int64)  # These cut first holds, as in the runtime.

    def forget(self, rows: Array) -> None:
        """Clear the memory of fights that begin anew."""
        self.memory[rows] = 0

    def recall(self, features: Array, past: slice) -> None:
        """Fill in the features `recent.*`, `last.*` and `clock.*`."""
        places = past.start, past.start + self._name_count, past.stop
        _recall(self.memory, self._names, places, self._seconds, features)

    def narrow(self, allowed: Array) -> Array:
        """Return masks that keep the held levels. A level with no allowed action is released."""
        masks = allowed.copy()
        if not self._flat:
            _narrow(self.memory, self._ancestors, masks)
        return masks

    def tick(self, actions: Array) -> None:
        """Record the actions, and advance the clocks. A row with a negative action is skipped."""
        _tick(self.memory, self._ancestors, self.holds, self.serials, actions)


@inner
def _is_nearer(entities: Array, entity: int, other: int, distance: int) -> bool:
    """Break a tie by the other features, so that the game's order of entities never matters."""
    if entities[entity, distance] != entities[other, distance]:
        return bool(entities[entity, distance] < entities[other, distance])
    for field in range(entities.shape[1]):
        if entities[entity, field] != entities[other, field]:
            return bool(entities[entity, field] < entities[other, field])
    return False


@inner
def _copy_within(values: Array, ranges: Array, features: Array, start: int) -> None:
    low, high, out = ranges[0, start:], ranges[1, start:], features[start:]
    for field in range(len(values)):
        value = values[field]  # A NaN is kept, so that it is noticed.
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
        # Start at the lowest level: an intent whose time is over waits for its tactic to end.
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
def _tick(memory: Array, ancestors: Array, ticks: Array, serials: Array, actions: Array) -> None:
    for row in range(len(memory)):
        own, action = memory[row], actions[row]
        if action < 0:
            continue
        for level in range(ancestors.shape[1] - 1):
            left = own.ticks_left[level] if level < own.kept else ticks[ancestors[action, level]]
            if left and not own.count:
                left -= serials[row] % left
            own.ticks_left[level] = max(left - 1, 0)
        for age in range(REMEMBERED - 1, 0, -1):
            own.recent[age] = own.recent[age - 1]
        own.recent[0] = action
        own.count = min(own.count + 1, REMEMBERED)
