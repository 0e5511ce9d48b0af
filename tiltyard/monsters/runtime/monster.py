"""One bundle's monster: from raw states to actions, for any NPCs."""

import json
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors.numpy import load

from tiltyard.core.payloads import Array, Weights
from tiltyard.monsters.game.network import Network
from tiltyard.monsters.game.outline import Outline
from tiltyard.monsters.runtime import clocks, difficulty
from tiltyard.monsters.runtime.bundle import MONSTER, WEIGHTS, Bundle
from tiltyard.monsters.runtime.rules import Rules
from tiltyard.monsters.runtime.senses import Senses
from tiltyard.monsters.runtime.states import States

# Why the policy did not act. For `remote` the local one did, and for the rest the script.
Cause = IntEnum("Cause", "none missing nan far deadline invalid remote", start=0)
CAUSES = tuple(cause.name for cause in Cause)[1:]
_AT_ONCE = 256  # rows between looks at the clock, which also stay in the cache

# Sends features and masks, and returns what waits for the actions: -1 where none came in time.
Ask = Callable[[Array, Array], Callable[[], Array]]


class Decided(NamedTuple):
    """Each has a row for an NPC."""

    actions: Array
    causes: Array
    is_blind: Array
    violates: Array  # the hard rules left nothing, so that it broke one
    features: Array
    masks: Array
    kept: Array  # levels of its action that were not due


class Monster:
    def __init__(self, described: Mapping[str, Any], weights: Weights, name: str = "") -> None:
        self.described, self.weights, self.id = described, weights, name
        self.outline = outline = Outline.from_json(described["outline"])
        self.senses, self.rules = Senses(described, outline), Rules(described, outline)
        self._clocks = clocks.Clocks(described, outline)
        self.network = Network(described, outline, weights)
        self.difficulty = difficulty.Difficulty(described, len(outline.tree.paths))
        self._script = np.array(described["fallback"])
        self.memory = [
            *clocks.MEMORY,
            *difficulty.MEMORY,
            ("logits", np.float32, len(outline.tree.nodes)),
            ("is_remote", bool),
        ]

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        return cls(json.loads(bundle.files[MONSTER]), load(bundle.files[WEIGHTS]), bundle.id)

    def newborn(self, count: int, level: float = 1, more: Sequence[Any] = ()) -> Array:
        """Rows with the fields of `memory`, and any `more`."""
        npcs = np.zeros(count, np.dtype([*self.memory, *more], align=True))
        npcs["recent"], npcs["level"] = -1, round(level * difficulty.FULL)
        return npcs

    def decide(self, npcs: Array, states: States, deadline: float, ask: Ask | None) -> Decided:
        """`npcs` have the fields of `memory`, which it updates, and some legal action each."""
        features, is_nan, is_far = self.senses.sense(states.own, states.entities, states.counts)
        is_blind = states.is_missing | is_nan
        causes = np.where(is_nan, Cause.nan, is_far * Cause.far)
        causes[states.is_missing] = Cause.missing
        self._clocks.recall(npcs, features)
        fires = self.rules.apply(features, is_blind)
        allowed = self.difficulty.tempered(npcs, self.rules.allowed(fires, states.legal))
        masks, kept = self._clocks.narrow(npcs, allowed)

        bosses = np.flatnonzero(npcs["is_remote"] & (causes == 0))
        answer = ask(features[bosses], masks[bosses]) if ask and len(bosses) else None
        reacts = self.difficulty.reacts(npcs)
        self._think(npcs, features, np.flatnonzero(reacts & (causes == 0)), causes, deadline)
        actions = self.network.choose(npcs["logits"], features, masks)
        is_safe = _is_among(actions, masks) & np.isfinite(npcs["logits"].sum(1))
        causes[(causes == 0) & ~is_safe] = Cause.invalid
        if len(scripted := np.flatnonzero(causes)):
            actions[scripted] = self._script[allowed[scripted][:, self._script].argmax(1)]
            kept[scripted] = npcs["wait"][scripted] = 0
        if answer:
            theirs, is_local = answer(), causes[bosses] == 0
            is_taken = _is_among(theirs, masks[bosses]) & is_local
            actions[bosses[is_taken]] = theirs[is_taken]
            causes[bosses[is_local & ~is_taken]] = Cause.remote

        self._clocks.tick(npcs, actions, kept)
        npcs["ticks"] += 1
        violates = self.rules.are_broken(fires, actions) & ~is_blind
        return Decided(actions, causes, is_blind, violates, features, masks, kept)

    def _think(
        self, npcs: Array, features: Array, rows: Array, causes: Array, deadline: float
    ) -> None:
        for first in range(0, len(rows), _AT_ONCE):
            if perf_counter() > deadline:
                causes[rows[first:]] = Cause.deadline
                return
            some = rows[first : first + _AT_ONCE]
            npcs["logits"][some] = self.network.logits(features[some])


def _is_among(actions: Array, masks: Array) -> Array:
    is_known = (actions >= 0) & (actions < masks.shape[1])
    return np.asarray(is_known & masks[np.arange(len(masks)), actions * is_known])
