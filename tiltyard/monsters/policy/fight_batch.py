"""Many fights, played a step at a time. Any of them can be copied, to try a step first."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.envs.infos import one_of
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.source import CheckedGame
from tiltyard.monsters.policy.game_spec import GameSpec, Scenario
from tiltyard.monsters.policy.moves import NO_MOVE, Moves

_UNCHANGED = 1e-3  # of a stake's range


class FightBatch:
    """It has room for `count`. Its arrays have a row for each of the `scenarios` that it began."""

    def __init__(self, spec: GameSpec, moves: Moves, count: int) -> None:
        self.match, self._moves = spec.open(count), moves
        self.match.survives_crashes = False  # the role that holds these fights is lost with them
        self.count, self.scenarios = count, list[Scenario]()
        self._stakes = [spec.outline.features.index(name) for name in moves.stakes]
        self._least_change = _UNCHANGED * np.ptp(
            [spec.side.feature_ranges[name] for name in moves.stakes], 1
        )

    def begin(self, scenarios: Sequence[Scenario]) -> None:
        self.scenarios = list(scenarios)
        padded = [scenarios[row % len(scenarios)] for row in range(self.count)]
        self.match.begin([one.seed for one in padded], [one.settings for one in padded])
        self._ticks: list[Array] = []  # each has every fight's action, or WAIT
        self.returns = np.zeros(len(scenarios))  # of the game's own rewards
        self.endings: dict[int, dict[str, Any]] = {}

    @property
    def features(self) -> Array:
        return self.match.observation.features[: len(self.scenarios)]

    @property
    def masks(self) -> Array:
        return self.match.observation.masks[: len(self.scenarios)]

    @property
    def running(self) -> Array:
        return np.setdiff1d(np.arange(len(self.scenarios)), self.match.over)

    def play(self, rows: Array, moves: Array, holds: Array, stand_ins: Any = False) -> Array:
        """One step in each of these. Returns [rows, stakes], each a place in `CHANGES`."""
        before = self.features[rows][:, self._stakes]
        held, left = np.full(self.count, NO_MOVE), np.zeros(self.count, int)
        held[rows], left[rows] = moves, holds
        if self.match.lore:
            self.match.lore.is_stood_in_for[rows] = stand_ins
        while True:
            view = self.match.observation
            actions = self._moves.actions(held, view.masks)
            actions[self.match.over] = NO_MOVE
            if (waiting := actions == NO_MOVE).all():
                break
            self.tick(actions, waiting)
            left -= self._moves.is_free(
                self.match.observation.features, self.match.observation.masks
            )
            held[waiting | (left <= 0)] = NO_MOVE
        change = self.features[rows][:, self._stakes] - before
        return np.asarray(1 + np.sign(change) * (np.abs(change) > self._least_change), int)

    def tick(self, actions: Array, waiting: Array) -> None:
        turn = self.match.step(np.maximum(actions, 0), waiting=waiting)
        self._ticks.append(np.where(waiting, Game.WAIT, actions))
        self.returns += turn.rewards[: len(self.returns)]
        for row in np.flatnonzero(turn.terminated | turn.truncated).tolist():
            self.endings[row] = self._told(turn.info, row)

    def metrics(self, row: int) -> dict[str, Any]:
        """As it ended, or so far."""
        return self.endings.get(row) or self._told(self.match.info(np.zeros(self.count, bool)), row)

    def _told(self, info: dict[str, Any], row: int) -> dict[str, Any]:
        return {key: value.item() for key, value in one_of(info, row, self.count).items()}

    def copy_to(self, game: CheckedGame, rows: Array) -> None:
        """Its fight i becomes this one's `rows[i]`: by a save, or else replayed from the seed."""
        if game.copy_from(self.match.game, rows):
            return
        scenarios = [self.scenarios[row] for row in rows]
        seeds, settings = [one.seed for one in scenarios], [one.settings for one in scenarios]
        game.reset(np.arange(len(rows)), np.array(seeds), settings)
        actions = np.full((game.count, len(game.declaration.sides)), Game.WAIT, np.int32)
        for taken in self._ticks:
            actions[: len(rows)] = np.where(taken[rows, None] < 0, Game.WAIT, Game.SCRIPT)
            actions[: len(rows), self.match.side] = taken[rows]
            game.step(actions)

    def become(self, other: Self, rows: Array) -> None:
        """For a trial. What it has become cannot be copied again."""
        self.begin([other.scenarios[row] for row in rows])
        other.copy_to(self.match.game, rows)
        theirs = other.match.memory()
        for name, own in self.match.memory().items():
            own[: len(rows)] = theirs[name][rows]
        self.match.observe()

    def close(self) -> None:
        self.match.game.close()
