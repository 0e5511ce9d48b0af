"""One bundle's monster, which turns raw states into actions under the bundle's rules."""

import json
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import load

from tiltyard.core.payloads import Array, Weights
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.rules.conditions import holds
from tiltyard.monsters.runtime.bundle import MONSTER, WEIGHTS, Bundle
from tiltyard.monsters.runtime.difficulty import DIFFICULTY_FIELDS, FULL, Difficulty, narrow_masks
from tiltyard.monsters.runtime.network import NumpyNetwork
from tiltyard.monsters.runtime.observations import CLOCK_FIELDS, Clocks, FeatureEncoder, StateBatch

# This says why the policy did not act. For `remote` the local one did, and otherwise the script.
Cause = IntEnum("Cause", "none missing nan far deadline invalid remote", start=0)
CAUSES = tuple(cause.name for cause in Cause)[1:]
_AT_ONCE = 256  # The deadline is checked after this many rows, which also fit in the cache.

# This sends features and masks, and returns a function that waits for the actions, or for -1s.
Ask = Callable[[Array, Array], Callable[[], Array]]


class Decisions(NamedTuple):
    """One tick's actions, and what they were chosen from. Each array has a row for each NPC."""

    actions: Array
    causes: Array
    is_blind: Array
    violates: Array  # The hard rules left no action, so one was broken.
    features: Array
    masks: Array
    kept: Array  # the number of levels of its action that were held


class Monster:
    """A bundle's network, rules and difficulty. The state of each NPC is kept by the caller."""

    def __init__(self, described: Mapping[str, Any], weights: Weights, name: str = "") -> None:
        self.described, self.weights, self.id = described, weights, name
        self.outline = outline = GameLayout.from_json(described["outline"])
        self.encoder = FeatureEncoder(described, outline)
        self.rules = BundleRules(described, outline)
        self._clocks = Clocks(described, outline)
        self.network = NumpyNetwork(described, outline, weights)
        self.difficulty = Difficulty(described, len(outline.tree.paths))
        self._script = np.array(described["fallback"])
        own_fields = ("logits", np.float32, len(outline.tree.nodes)), ("is_remote", bool)
        self.memory = [*CLOCK_FIELDS, *DIFFICULTY_FIELDS, *own_fields]

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        """Load the monster of a verified bundle."""
        return cls(json.loads(bundle.files[MONSTER]), load(bundle.files[WEIGHTS]), bundle.id)

    def new_npcs(self, count: int, level: float = 1, more: Sequence[Any] = ()) -> Array:
        """Return the state of new NPCs: rows with the fields of `memory`, and any `more`."""
        npcs = np.zeros(count, np.dtype([*self.memory, *more], align=True))
        npcs["recent"], npcs["level"] = -1, round(level * FULL)
        return npcs

    def decide(
        self, npcs: Array, states: StateBatch, deadline: float, ask: Ask | None
    ) -> Decisions:
        """Choose an action for each NPC, and update `npcs`. Each must have a legal action."""
        features, is_nan, is_far = self.encoder.encode(states.own, states.entities, states.counts)
        is_blind = states.is_missing | is_nan
        causes = np.where(is_nan, Cause.nan, is_far * Cause.far)
        causes[states.is_missing] = Cause.missing
        self._clocks.recall(npcs, features)
        fires = self.rules.apply(features, is_blind)
        allowed = self.difficulty.restrict(npcs, self.rules.allowed(fires, states.legal))
        masks, kept = self._clocks.narrow(npcs, allowed)

        remote = np.flatnonzero(npcs["is_remote"] & (causes == 0))
        answer = ask(features[remote], masks[remote]) if ask and len(remote) else None
        reacts = self.difficulty.reacts(npcs)
        self._run_network(npcs, features, np.flatnonzero(reacts & (causes == 0)), causes, deadline)
        actions = self.network.choose(npcs["logits"], features, masks)
        is_safe = _is_among(actions, masks) & np.isfinite(npcs["logits"].sum(1))
        causes[(causes == 0) & ~is_safe] = Cause.invalid
        if len(scripted := np.flatnonzero(causes)):
            actions[scripted] = self._script[allowed[scripted][:, self._script].argmax(1)]
            kept[scripted] = npcs["wait"][scripted] = 0
        if answer:
            remote_actions, is_local = answer(), causes[remote] == 0
            is_taken = _is_among(remote_actions, masks[remote]) & is_local
            actions[remote[is_taken]] = remote_actions[is_taken]
            causes[remote[is_local & ~is_taken]] = Cause.remote

        self._clocks.tick(npcs, actions, kept)
        npcs["ticks"] += 1
        violates = self.rules.are_broken(fires, actions) & ~is_blind
        return Decisions(actions, causes, is_blind, violates, features, masks, kept)

    def _run_network(
        self, npcs: Array, features: Array, rows: Array, causes: Array, deadline: float
    ) -> None:
        for first in range(0, len(rows), _AT_ONCE):
            if perf_counter() > deadline:
                causes[rows[first:]] = Cause.deadline
                return
            some = rows[first : first + _AT_ONCE]
            npcs["logits"][some] = self.network.logits(features[some])


class BundleRules:
    """A bundle's rules, which `rules/` parsed at export. They work as `Rulebook` does."""

    def __init__(self, described: Mapping[str, Any], outline: GameLayout) -> None:
        rules, tree = described["rules"], outline.tree
        self._outline, self._conditions = outline, [rule["when"] for rule in rules]
        self._most_score = described["most_score"]
        self._precedence = described["precedence"]  # the hard rules, in the order of applying
        self._forbids = np.zeros((len(rules), len(tree.paths)), bool)
        self._scores = np.zeros((len(rules), len(tree.names)), np.float32)
        for number, rule in enumerate(rules):
            self._forbids[number, rule["forbids"]] = True
            self._scores[number, rule["names"]] = rule["score"]

    def apply(self, features: Array, is_blind: Array) -> Array:
        """Fill in the scores, and return which rules fire. All fire for an NPC that is blind."""
        fires = np.empty((len(features), len(self._conditions)), bool)
        for number, condition in enumerate(self._conditions):
            fires[:, number] = holds(condition, features, self._outline) | is_blind
        scores = fires.astype(np.float32) @ self._scores
        features[:, self._outline.scores] = scores.clip(-self._most_score, self._most_score)
        return fires

    def allowed(self, fires: Array, legal: Array) -> Array:
        """Apply the hard rules to the legal actions, skipping any rule that would leave none."""
        for rule in self._precedence:
            legal = narrow_masks(legal, ~(fires[:, rule, None] & self._forbids[rule]))
        return legal

    def are_broken(self, fires: Array, actions: Array) -> Array:
        """Return [rows] bool: whether each action breaks a hard rule that fires."""
        return np.asarray((fires & self._forbids.T[actions]).any(1))


def _is_among(actions: Array, masks: Array) -> Array:
    is_known = (actions >= 0) & (actions < masks.shape[1])
    return np.asarray(is_known & masks[np.arange(len(masks)), actions * is_known])
