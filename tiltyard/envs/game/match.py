"""One side of a game as many fights to learn from. The game's script plays the other sides."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.envs.game.declaration import Draws
from tiltyard.envs.game.hosting import Hosted
from tiltyard.envs.game.interface import Game, GameCrashed
from tiltyard.envs.game.rules.file import RuleFile
from tiltyard.envs.game.scoresheet import Scoresheet
from tiltyard.envs.game.seats import Seats

WIN_REWARD = 1.0


class Terms(NamedTuple):
    """How a game is to be played."""

    side: str | None = None  # the first
    rules: RuleFile | None = None
    lesson: str | None = None  # the last
    settings: Any = None  # over those of any lesson
    flat: bool = False
    scripted: bool = False  # the script plays this side too, whatever the actions


class Turn(NamedTuple):
    rewards: Array
    terminated: Array
    truncated: Array
    info: dict[str, Any]


class Match:
    """`view` is what to act on next."""

    def __init__(self, game: Hosted, terms: Terms) -> None:
        self.game, self.declaration = game, game.declaration
        sides, lessons = list(self.declaration.sides), list(self.declaration.lessons)
        side = self.declaration.find("side", terms.side or sides[0])
        self._side, self._scripted = sides.index(side), terms.scripted
        self._draw = Draws(self.declaration, terms.settings)
        self.lessons = [self.declaration.find("lesson", terms.lesson or lessons[-1])] * game.count
        self.seats = Seats(self.declaration, side, terms.rules, game.count, terms.flat)
        self.sheet = Scoresheet(self.seats.outline.tree, self.declaration.tick_ms, game.count)
        self.max_steps = self.declaration.max_steps
        self._rows = np.arange(game.count)
        self._seeds = np.zeros(game.count, np.int64)
        self._is_over = np.zeros(game.count, bool)
        self._is_lost = False  # the game has crashed, and the fights on view are no longer in it

    def begin(self, rows: Array, seeds: Sequence[int]) -> None:
        """Then looks at every fight."""
        self._seeds[rows] = [seed % 2**31 for seed in seeds]
        self.seats.clocks.forget(rows)
        self.sheet.begin(rows, [self.declaration.has_foes(self.lessons[row]) for row in rows])
        self._is_over[rows] = False
        while True:  # the game gives up if it keeps crashing
            try:
                self._reset(self._rows if self._is_lost else rows)
                self.look()
                break
            except GameCrashed as crash:
                self._lose(crash)
        self._is_lost &= len(rows) < len(self._rows)

    def _reset(self, rows: Array) -> None:
        seeds = self._seeds[rows]
        settings = [
            self._draw(self.lessons[row], seed)
            for row, seed in zip(rows.tolist(), seeds.tolist(), strict=True)
        ]
        self.game.reset(rows, seeds, settings)

    def look(self) -> None:
        legal = self.game.legal(self._side)
        legal[self._is_over] = True  # nothing is played there, so a game need not say
        self.view = self.seats.look(self.game.state(self._side), legal)
        if not legal[self.view.is_cornered].any(1).all():
            raise BadInput("The game allows no action in a fight that is going on.")

    def _lose(self, crash: GameCrashed) -> None:
        warnings.warn(f"{crash}\nIt has been started again.", stacklevel=1)
        self._is_lost = True

    def step(self, actions: Array, rows: Array, seeds: Sequence[int]) -> Turn:
        """One tick of the fights that are going on. Those in `rows` begin anew instead."""
        playing, turn = ~self._is_over, None
        if not self._is_lost:
            try:
                turn = self._play(actions, playing)
                if not len(rows):
                    self.look()
            except GameCrashed as crash:
                self._lose(crash)
        if turn is None:  # the game has none of these fights any more
            none = np.zeros_like(playing)
            turn = Turn(np.zeros(len(none)), none, playing, self.sheet.info(none, playing))
            self._is_over[:] = True
        if len(rows):
            self.begin(rows, seeds)
        return turn

    def _play(self, asked: Array, playing: Array) -> Turn:
        view, sides = self.view, len(self.declaration.sides)
        # An action outside the mask is judged as it was asked for, and never reaches the game.
        allowed, refused = asked.astype(np.int64), ~view.masks[self._rows, asked]
        allowed[refused] = view.masks[refused].argmax(1)
        actions = np.full((len(playing), sides), Game.SCRIPT, np.int32)
        actions[:, self._side] = Game.SCRIPT if self._scripted else allowed
        actions[~playing] = Game.WAIT
        taken, rewards = self.game.step(actions)
        if self._scripted:
            asked = allowed = np.maximum(taken[:, self._side], 0).astype(np.int64)
        verdict = self.seats.rulebook.judge(view.fires, view.masks, asked.astype(np.int64))
        self.seats.clocks.tick(np.where(playing, allowed, -1))
        self.sheet.add(playing, allowed, verdict)

        outcome = self.game.outcome()
        won, terminated = outcome == self._side, playing & (outcome != Game.PLAYING)
        truncated = playing & ~terminated & (self.sheet.steps >= self.max_steps)
        ended = terminated | truncated
        self._is_over |= ended
        earned = rewards[:, self._side] + WIN_REWARD * won - verdict.penalties
        info = self.sheet.info(won, np.zeros_like(won)) if ended.any() else {}
        return Turn(np.where(playing, earned, 0), terminated, truncated, info)

    def memory(self) -> dict[str, Array]:
        """All that is kept of the fights outside the game, with a row for each."""
        clocks = self.seats.clocks.memory
        fields = {name: clocks[name] for name in ("recent", "count", "ticks_left")}
        return fields | self.sheet.memory() | {"seed": self._seeds, "is_over": self._is_over}

    @property
    def over(self) -> Array:
        return np.flatnonzero(self._is_over)
