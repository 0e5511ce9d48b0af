"""A monster that decides with training's compiled kernels, for the millions of ticks of a search.

The runtime's `Monster` defines the result. The two may break a near tie differently, so every win
rate and replay in a report comes from the runtime's.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.description import plain_weights
from tiltyard.monsters.game.interface import GameState
from tiltyard.monsters.game.observations import Observer
from tiltyard.monsters.playtest.simulation import LoadedMonster
from tiltyard.monsters.policy.kernels.passes import TreePasses
from tiltyard.monsters.runtime.monster import Cause, Decisions, Monster
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.workloads.control.agent import load_eval_mode


def with_compiled_monster(loaded: LoadedMonster) -> LoadedMonster:
    """Return the monster in its compiled form, or as it is if the kernels cannot play it."""
    origin = loaded.find_origin()
    network = load_eval_mode(origin.config, origin.saved, str(origin.run.location)).network
    trained, shipped = plain_weights(network.model), loaded.monster.weights
    if network.compiled and all(np.array_equal(trained[name], shipped[name]) for name in trained):
        return replace(loaded, monster=CompiledMonster(loaded, TreePasses(network)))
    return loaded


class CompiledMonster(Monster):
    """A `Monster` at full strength, with no deadline and no server."""

    def __init__(self, loaded: LoadedMonster, passes: TreePasses) -> None:
        super().__init__(loaded.monster.described, loaded.monster.weights, loaded.monster.id)
        flat = self.outline.tree.flat
        self._observer = Observer(loaded.declaration, loaded.side_name, loaded.rules, 0, flat)
        self._passes = passes
        bounds = np.array(self.described["bounds"], np.float32)
        self._bounds = np.hsplit(bounds, [len(self.encoder.own_names)])

    def new_npcs(self, count: int, level: float = 1, more: Sequence[Any] = ()) -> Array:
        return np.zeros(count, self._observer.clocks.memory.dtype)

    def decide(self, npcs: Array, states: StateBatch, *_: Any) -> Decisions:
        clocks, state = self._observer.clocks, GameState(*states[:3])
        clocks.memory = npcs
        features, masks, _fires, violates = self._observer.observe(state, states.legal)
        causes, is_nan = np.zeros(len(npcs), int), np.zeros(len(npcs), bool)
        if not self._is_within_bounds(state):
            is_nan, is_far = self.encoder.encode(*state)[1:]
            causes, features[is_nan] = np.where(is_nan, Cause.nan, is_far * Cause.far), 0
        actions = self._passes.choose(features, masks, None)[0]
        if len(rows := np.flatnonzero(causes)):
            fires = self.rules.apply(features[rows], is_nan[rows])
            allowed = self.rules.allowed(fires, states.legal[rows])
            actions[rows] = self._script[allowed[:, self._script].argmax(1)]
            npcs["kept"][rows] = 0
        clocks.tick(actions)
        return Decisions(actions, causes, is_nan, violates, features, masks, npcs["kept"])

    def _is_within_bounds(self, state: GameState) -> bool:
        pairs = zip(state[:2], self._bounds, strict=True)
        return all(((low <= values) & (values <= high)).all() for values, (low, high) in pairs)
