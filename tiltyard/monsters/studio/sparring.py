"""Fights of a monster in its game, in which anything else may play any side."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Self

import numpy as np

from tiltyard.core.errors import wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.field import Bout, outcome_for
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import WIN_REWARD
from tiltyard.monsters.runtime.monster import Decisions, Monster
from tiltyard.monsters.runtime.network import one_thread
from tiltyard.monsters.runtime.observations import StateBatch
from tiltyard.monsters.studio.recordings import Facts, Recording, Tick
from tiltyard.monsters.studio.subject import Subject

FREE = Game.SCRIPT  # as the monster's action: it chooses for itself


def seen_by(game: Game, side: int) -> StateBatch:
    own, entities, counts = game.state(side)
    return StateBatch(own, entities, counts, game.legal(side), np.zeros(len(own), bool))


def decide(monster: Monster, npcs: Array, states: StateBatch, forced: Array) -> Decisions:
    """Where an action is forced on it, it remembers that one as its own."""
    is_forced = (forced != FREE)[:, None]
    legal = np.where(is_forced, np.arange(states.legal.shape[1]) == forced[:, None], states.legal)
    legal[~legal.any(1)] = True  # a fault of the game's, which the red team reports
    with np.errstate(all="ignore"):
        return monster.decide(npcs, states._replace(legal=legal), np.inf, None)


class Sparring:
    """Its arrays have a row for each bout. `last` is what those `moved` saw, and what they did."""

    def __init__(
        self, subject: Subject, bouts: Sequence[Bout], level: float = 1, recorded: bool = False
    ) -> None:
        self.subject, self.side, self._bouts = subject, subject.side_number, bouts
        count = len(bouts)
        self.npcs = subject.monster.new_npcs(count, level)
        self.going, self.ticks = np.ones(count, bool), np.zeros(count, int)
        self.winners = np.full(count, Game.PLAYING)  # still that, for one that was cut off
        self.returns = np.zeros((count, len(subject.declaration.sides)))
        self.game = subject.field.source.open(count)
        seeds, settings = zip(*bouts, strict=True)
        self.game.reset(np.arange(count), np.array(seeds), settings)
        self.recordings = [self._recording(row, level) for row in range(count) if recorded]

    def _recording(self, row: int, level: float) -> Recording:
        seed, settings = self._bouts[row]
        place = {"settings": dict(settings), "scenery": list(self.game.scenery(row))}
        return Recording(Facts(bundle=self.subject.monster.id, level=level, seed=seed, **place))

    def unasked(self) -> Array:
        """[bouts, sides]: actions that leave the monster free, and the others to the script."""
        return np.full(self.returns.shape, Game.SCRIPT, np.int32)

    def play(self, steer: "Steer | None" = None, watch: "Watch | None" = None) -> Self:
        """Until none is `going`, and then it closes the game."""
        with wrap_user_errors("game"), closing(self.game), one_thread():
            while self.going.any():
                asked = self.unasked()
                if steer:
                    steer(self, asked)
                self.step(asked)
                if watch:
                    watch(self)
        return self

    def step(self, asked: Array, states: StateBatch | None = None) -> None:
        """An action that is not legal is as though nothing was asked."""
        self.moved = rows = np.flatnonzero(self.going)
        for side in np.flatnonzero((asked >= 0).any(0)).tolist():
            is_legal = self.game.legal(side)[np.arange(len(asked)), asked[:, side]]
            asked[~is_legal, side] = Game.SCRIPT
        states = states or seen_by(self.game, self.side).of_rows(self.going)
        npcs = self.npcs[rows]
        self.was_free = asked[rows, self.side] == FREE
        decided = decide(self.subject.monster, npcs, states, asked[rows, self.side])
        self.last = states, decided
        self.npcs[rows] = npcs
        asked[rows, self.side] = decided.actions
        asked[~self.going] = Game.WAIT
        self.taken, rewards = self.game.step(asked)
        self.rewards = rewards * self.going[:, None]
        self.returns += self.rewards
        self.ticks[rows] += 1
        self.winners[rows] = self.game.outcome()[rows]
        is_cut_off = self.ticks >= self.subject.declaration.max_steps
        self.going = self.going & (self.winners == Game.PLAYING) & ~is_cut_off
        won = rows[self.winners[rows] >= 0]
        self.returns[won, self.winners[won]] += WIN_REWARD
        if self.recordings:
            self._record(asked)

    def _record(self, asked: Array) -> None:
        states, decided = self.last
        entities = np.split(states.entities, states.counts.cumsum())
        is_scripted = (asked >= 0).sum(1) == 1
        for place, row in enumerate(self.moved.tolist()):
            seen = states.own[place], entities[place].ravel(), states.legal[place]
            others = () if is_scripted[row] else asked[row].tolist()
            self.recordings[row].ticks.append(Tick(*seen, int(decided.actions[place]), others))
            if not self.going[row]:
                self.recordings[row].outcome = outcome_for(self.side, self.winners[row])


Steer = Callable[[Sparring, Array], None]  # writes into the actions that are to be asked
Watch = Callable[[Sparring], None]
