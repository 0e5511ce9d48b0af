"""What each move would gain over the next moments, found by playing it in a copy of the fight."""

import math

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.hosting import Hosted
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import WIN_REWARD
from tiltyard.monsters.policy.steps.briefing import Briefing
from tiltyard.monsters.policy.steps.fights import Fights
from tiltyard.monsters.policy.steps.moves import NONE

SECONDS = 2.0
_SIZES = (64, 512, 2048)  # of the games that it keeps for this: a tick costs by their size


class Lookahead:
    """The move lasts one hold of its intent, and the game's own script plays on from there.

    A gain is the game's rewards, less that for winning if the fight is lost. A win adds nothing,
    or every move that puts it off for a moment would look like a blunder.
    """

    def __init__(self, briefing: Briefing) -> None:
        world, moves = briefing.world, briefing.moves
        self._briefing, self._games = briefing, dict[int, Hosted]()
        tick_ms = world.declaration.tick_ms
        held = [world.side.held_for(path[:1]) if path[1:] else 1 for path in moves.paths]
        self._held = np.ceil(np.array(held) / tick_ms)[moves.first]
        self._ticks = min(max(math.ceil(1000 * SECONDS / tick_ms), int(self._held.max())), 200)
        # One move for each execution is enough to compare with, and half the work.
        self.rivals = np.isin(np.arange(len(moves)), moves.leading)

    def gains(self, fights: Fights, rows: Array, tried: Array) -> Array:
        """[rows, moves], as `tried` is. -inf for the others."""
        rules = self._briefing.rules
        places, moves = np.nonzero(tried)
        permitted = rules.permitted(rules.firing(fights.features[rows])) | fights.masks[rows]
        gains = np.full(tried.shape, -np.inf)
        for first in range(0, len(places), _SIZES[-1]):
            at, own = places[first : first + _SIZES[-1]], moves[first : first + _SIZES[-1]]
            gains[at, own] = self._play(fights, rows[at], own, permitted[at])
        return gains

    def _play(self, fights: Fights, rows: Array, moves: Array, permitted: Array) -> Array:
        count, side = len(rows), fights.match.side
        size = next(size for size in _SIZES if size >= count)
        if size not in self._games:
            self._games[size] = game = self._briefing.world.source.open(size)
            first = fights.scenarios[0]  # a game need not cope with a fight that never began
            game.reset(np.arange(size), np.full(size, first.seed), [first.settings] * size)
        game, gains = self._games[size], np.zeros(count)
        fights.copy_to(game, rows)
        actions = np.full((size, len(game.declaration.sides)), Game.WAIT, np.int32)
        for tick in range(self._ticks):
            actions[:count] = Game.SCRIPT
            moves = np.where(tick < self._held[moves], moves, NONE)
            if (moves != NONE).any():
                own = self._briefing.moves.actions(moves, game.legal(side)[:count] & permitted)
                actions[:count, side] = np.where(own == NONE, Game.SCRIPT, own)
                moves = np.where(own == NONE, NONE, moves)
            is_going = game.outcome()[:count] == Game.PLAYING
            gains += is_going * game.step(actions)[1][:count, side]
        outcomes = game.outcome()[:count]
        return np.asarray(gains - WIN_REWARD * ((outcomes >= 0) & (outcomes != side)))

    def close(self) -> None:
        while self._games:
            self._games.popitem()[1].close()
