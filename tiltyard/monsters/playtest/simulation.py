"""Plays a monster in its game, with hooks that can take over any side and record each tick.

`GameSetup.play` is the loop that scores a monster. It goes through the runtime and training's
`Match`, so it has staggered clocks and rule penalties, and no side can be taken over.
"""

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

FREE = Game.SCRIPT  # As the monster's action, this lets it choose for itself.
_SetActions = Callable[["Simulation", Array], None]
_OnStep = Callable[["Simulation"], None]


class Simulation:
    """A batch of fights, with one row in each array for each fight.

    After a step, `stepped` has the rows that took part, and `last` has their states and the
    monster's decisions.
    """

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
        self.winners = np.full(count, Game.PLAYING)  # It stays so if the fight is cut off.
        self.returns = np.zeros((count, len(loaded.declaration.sides)))
        self.game = loaded.setup.source.open(count)
        seeds, settings = zip(*specs, strict=True)
        self.game.reset(np.arange(count), np.array(seeds), settings)
        self.recordings = [self._recording(row, level) for row in range(count) if recorded]

    def _recording(self, row: int, level: float) -> Recording:
        seed, settings = self._specs[row]
        scene = {"settings": dict(settings), "scenery": list(self.game.scenery(row))}
        return Recording(FightInfo(bundle=self.loaded.monster.id, level=level, seed=seed, **scene))

    def default_actions(self) -> Array:
        """Return [fights, sides] actions that leave the monster free and the others scripted."""
        return np.full(self.returns.shape, Game.SCRIPT, np.int32)

    def play(self, set_actions: _SetActions | None = None, on_step: _OnStep | None = None) -> Self:
        """Step until no fight is `active`, and then close the game.

        `set_actions` may overwrite the actions before each step, and `on_step` is called after it.
        """
        with wrap_user_errors("game"), closing(self.game), one_thread():
            while self.active.any():
                actions = self.default_actions()
                if set_actions:
                    set_actions(self, actions)
                self.step(actions)
                if on_step:
                    on_step(self)
        return self

    def step(self, actions: Array, states: StateBatch | None = None) -> None:
        """Play one tick. An illegal action is replaced with the side's default."""
        self.stepped = rows = np.flatnonzero(self.active)
        for side in np.flatnonzero((actions >= 0).any(0)).tolist():
            is_legal = self.game.legal(side)[np.arange(len(actions)), actions[:, side]]
            actions[~is_legal, side] = Game.SCRIPT
        states = states or observe(self.game, self.side).of_rows(self.active)
        npcs = self.npcs[rows]
        self.was_free = actions[rows, self.side] == FREE
        decided = decide(self.loaded.monster, npcs, states, actions[rows, self.side])
        self.last = states, decided
        self.npcs[rows] = npcs
        actions[rows, self.side] = decided.actions
        actions[~self.active] = Game.WAIT
        self.taken, rewards = self.game.step(actions)
        self.rewards = rewards * self.active[:, None]
        self.returns += self.rewards
        self.ticks[rows] += 1
        self.winners[rows] = self.game.outcome()[rows]
        is_cut_off = self.ticks >= self.loaded.declaration.max_steps
        self.active = self.active & (self.winners == Game.PLAYING) & ~is_cut_off
        won = rows[self.winners[rows] >= 0]
        self.returns[won, self.winners[won]] += WIN_REWARD
        if self.recordings:
            self._record(actions)

    def _record(self, actions: Array) -> None:
        states, decided = self.last
        entities = np.split(states.entities, states.counts.cumsum())
        is_scripted = (actions >= 0).sum(1) == 1
        for index, row in enumerate(self.stepped.tolist()):
            seen = states.own[index], entities[index].ravel(), states.legal[index]
            others = () if is_scripted[row] else actions[row].tolist()
            self.recordings[row].ticks.append(Tick(*seen, int(decided.actions[index]), others))
            if not self.active[row]:
                self.recordings[row].outcome = outcome_for(self.side, self.winners[row])


def decide(monster: Monster, npcs: Array, states: StateBatch, forced: Array) -> Decisions:
    """Let the monster decide. An action that is forced on it is remembered as its own."""
    is_forced = (forced != FREE)[:, None]
    legal = np.where(is_forced, np.arange(states.legal.shape[1]) == forced[:, None], states.legal)
    legal[~legal.any(1)] = True  # This is the game's fault, and the red team reports it.
    with np.errstate(all="ignore"):
        return monster.decide(npcs, states._replace(legal=legal), np.inf, None)


def observe(game: Game, side: int) -> StateBatch:
    """Return what one side sees in every fight of the game."""
    own, entities, counts = game.state(side)
    return StateBatch(own, entities, counts, game.legal(side), np.zeros(len(own), bool))
