"""Fights of a monster in its game, in which anything else may play any side."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Self

import numpy as np

from tiltyard.core.errors import wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import FightSpec, outcome_for
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import WIN_REWARD
from tiltyard.monsters.playtest.loading import LoadedMonster
from tiltyard.monsters.playtest.recordings import FightInfo, Recording, Tick
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.network import one_thread
from tiltyard.monsters.runtime.observations import StateBatch

FREE = Game.SCRIPT  # as the monster's action: it chooses for itself
_SetActions = Callable[["Simulation", Array], None]  # writes into the actions that are to be asked
_OnStep = Callable[["Simulation"], None]


class Simulation:
    """Its arrays have a row for each bout. `last` is what those `moved` saw, and what they did."""

    def __init__(
        self,
        loaded: LoadedMonster,
        specs: Sequence[FightSpec],
        level: float = 1,
        recorded: bool = False,
    ) -> None:
        self.loaded, self.side, self._specs = loaded, loaded.side_number, specs
        count = len(specs)
        self.npcs = loaded.monster.new_npcs(count, level)
        self.active, self.ticks = np.ones(count, bool), np.zeros(count, int)
        self.winners = np.full(count, Game.PLAYING)  # still that, for one that was cut off
        self.returns = np.zeros((count, len(loaded.declaration.sides)))
        self.game = loaded.setup.source.open(count)
        seeds, settings = zip(*specs, strict=True)
        self.game.reset(np.arange(count), np.array(seeds), settings)
        self.recordings = [self._recording(row, level) for row in range(count) if recorded]

    def _recording(self, row: int, level: float) -> Recording:
        seed, settings = self._specs[row]
        place = {"settings": dict(settings), "scenery": list(self.game.scenery(row))}
        return Recording(FightInfo(bundle=self.loaded.monster.id, level=level, seed=seed, **place))

    def default_actions(self) -> Array:
        """[bouts, sides]: actions that leave the monster free, and the others to the script."""
        return np.full(self.returns.shape, Game.SCRIPT, np.int32)

    def play(self, set_actions: _SetActions | None = None, on_step: _OnStep | None = None) -> Self:
        """Until none is `going`, and then it closes the game."""
        with wrap_user_errors("game"), closing(self.game), one_thread():
            while self.active.any():
                asked = self.default_actions()
                if set_actions:
                    set_actions(self, asked)
                self.step(asked)
                if on_step:
                    on_step(self)
        return self

    def step(self, asked: Array, states: StateBatch | None = None) -> None:
        """An action that is not legal is as though nothing was asked."""
        self.stepped = rows = np.flatnonzero(self.active)
        for side in np.flatnonzero((asked >= 0).any(0)).tolist():
            is_legal = self.game.legal(side)[np.arange(len(asked)), asked[:, side]]
            asked[~is_legal, side] = Game.SCRIPT
        states = states or observe(self.game, self.side).of_rows(self.active)
        npcs = self.npcs[rows]
        self.was_free = asked[rows, self.side] == FREE
        decided = decide(self.loaded.monster, npcs, states, asked[rows, self.side])
        self.last = states, decided
        self.npcs[rows] = npcs
        asked[rows, self.side] = decided.actions
        asked[~self.active] = Game.WAIT
        self.taken, rewards = self.game.step(asked)
        self.rewards = rewards * self.active[:, None]
        self.returns += self.rewards
        self.ticks[rows] += 1
        self.winners[rows] = self.game.outcome()[rows]
        is_cut_off = self.ticks >= self.loaded.declaration.max_steps
        self.active = self.active & (self.winners == Game.PLAYING) & ~is_cut_off
        won = rows[self.winners[rows] >= 0]
        self.returns[won, self.winners[won]] += WIN_REWARD
        if self.recordings:
            self._record(asked)

    def _record(self, asked: Array) -> None:
        states, decided = self.last
        entities = np.split(states.entities, states.counts.cumsum())
        is_scripted = (asked >= 0).sum(1) == 1
        for place, row in enumerate(self.stepped.tolist()):
            seen = states.own[place], entities[place].ravel(), states.legal[place]
            others = () if is_scripted[row] else asked[row].tolist()
            self.recordings[row].ticks.append(Tick(*seen, int(decided.actions[place]), others))
            if not self.active[row]:
                self.recordings[row].outcome = outcome_for(self.side, self.winners[row])


def decide(monster: Monster, npcs: Array, states: StateBatch, forced: Array) -> Decisions:
    """Where an action is forced on it, it remembers that one as its own."""
    is_forced = (forced != FREE)[:, None]
    legal = np.where(is_forced, np.arange(states.legal.shape[1]) == forced[:, None], states.legal)
    legal[~legal.any(1)] = True  # a fault of the game's, which the red team reports
    with np.errstate(all="ignore"):
        return monster.decide(npcs, states._replace(legal=legal), np.inf, None)


def observe(game: Game, side: int) -> StateBatch:
    own, entities, counts = game.state(side)
    return StateBatch(own, entities, counts, game.legal(side), np.zeros(len(own), bool))
