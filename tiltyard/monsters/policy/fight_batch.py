"""A batch of fights that is played one language model's step at a time, and can be copied."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.envs.batch import info_of_env
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.source import CheckedGame
from tiltyard.monsters.policy.game_spec import GameSpec, Scenario
from tiltyard.monsters.policy.moves import NO_MOVE, Moves

_UNCHANGED = 1e-3  # A stake that moves by less than this share of its range is the same.


class FightBatch:
    """Up to `count` fights. Its arrays have a row for each of the scenarios that it began."""

    def __init__(self, spec: GameSpec, moves: Moves, count: int) -> None:
        self.match, self._moves = spec.open(count), moves
        self.match.survives_crashes = False  # A crash must fail the role that holds these fights.
        self.count, self.scenarios = count, list[Scenario]()
        self._stakes = [spec.outline.features.index(name) for name in moves.stakes]
        ranges = [spec.side.feature_ranges[name] for name in moves.stakes]
        self._least_change = _UNCHANGED * np.ptp(ranges, 1)

    def begin(self, scenarios: Sequence[Scenario]) -> None:
        """Begin a fight for each scenario. Spare rows repeat them, and are never played."""
        self.scenarios = list(scenarios)
        padded = [scenarios[row % len(scenarios)] for row in range(self.count)]
        self.match.begin([fight.seed for fight in padded], [fight.settings for fight in padded])
        self._ticks: list[Array] = []  # Each tick has every fight's action, or WAIT.
        self.returns = np.zeros(len(scenarios))  # sums of the game's own rewards
        self.endings: dict[int, dict[str, Any]] = {}

    @property
    def features(self) -> Array:
        """The current observation of each fight."""
        return self.match.observation.features[: len(self.scenarios)]

    @property
    def masks(self) -> Array:
        """The current action mask of each fight."""
        return self.match.observation.masks[: len(self.scenarios)]

    @property
    def running(self) -> Array:
        """The rows of the fights that have not ended."""
        return np.setdiff1d(np.arange(len(self.scenarios)), self.match.over)

    def play(self, rows: Array, moves: Array, holds: Array, stand_ins: Any = False) -> Array:
        """Play one step in these rows, and return [rows, stakes] of indices into `CHANGES`."""
        before = self.features[rows][:, self._stakes]
        held, left = np.full(self.count, NO_MOVE), np.zeros(self.count, int)
        held[rows], left[rows] = moves, holds
        if self.match.lore:
            self.match.lore.is_stood_in_for[rows] = stand_ins
        while True:
            actions = self._moves.actions(held, self.match.observation.masks)
            actions[self.match.over] = NO_MOVE
            if (waiting := actions == NO_MOVE).all():
                break
            self.tick(actions, waiting)
            now = self.match.observation
            left -= self._moves.is_free(now.features, now.masks)
            held[waiting | (left <= 0)] = NO_MOVE
        change = self.features[rows][:, self._stakes] - before
        return np.asarray(1 + np.sign(change) * (np.abs(change) > self._least_change), int)

    def tick(self, actions: Array, waiting: Array) -> None:
        """Play one tick of the fights that are not `waiting`, and record it for replays."""
        result = self.match.step(np.maximum(actions, 0), waiting=waiting)
        self._ticks.append(np.where(waiting, Game.WAIT, actions))
        self.returns += result.rewards[: len(self.returns)]
        for row in np.flatnonzero(result.terminated | result.truncated).tolist():
            self.endings[row] = self._row_of(result.info, row)

    def metrics(self, row: int) -> dict[str, Any]:
        """Return a fight's statistics as it ended, or so far."""
        nobody_won = np.zeros(self.count, bool)
        return self.endings.get(row) or self._row_of(self.match.info(nobody_won), row)

    def _row_of(self, info: dict[str, Any], row: int) -> dict[str, Any]:
        return {key: value.item() for key, value in info_of_env(info, row, self.count).items()}

    def copy_to(self, game: CheckedGame, rows: Array) -> None:
        """Make the game's fight i a copy of `rows[i]`, by a save or else by a replay."""
        if game.copy_from(self.match.game, rows):
            return
        scenarios = [self.scenarios[row] for row in rows]
        seeds, settings = [own.seed for own in scenarios], [own.settings for own in scenarios]
        game.reset(np.arange(len(rows)), np.array(seeds), settings)
        actions = np.full((game.count, len(game.declaration.sides)), Game.WAIT, np.int32)
        for taken in self._ticks:
            actions[: len(rows)] = np.where(taken[rows, None] < 0, Game.WAIT, Game.SCRIPT)
            actions[: len(rows), self.match.side] = taken[rows]
            game.step(actions)

    def copy_from(self, other: Self, rows: Array) -> None:
        """Make this batch a copy of another's rows. The copy cannot itself be copied."""
        self.begin([other.scenarios[row] for row in rows])
        other.copy_to(self.match.game, rows)
        theirs = other.match.memory()
        for name, own in self.match.memory().items():
            own[: len(rows)] = theirs[name][rows]
        self.match.observe()

    def close(self) -> None:
        """Close the game."""
        self.match.game.close()
