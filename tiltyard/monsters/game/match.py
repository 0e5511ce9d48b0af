"""One side of a game as many fights to learn from. A script or an exploit plays the others."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.character import LORE, Character
from tiltyard.monsters.game.declaration import Declaration, Draws
from tiltyard.monsters.game.exploits import Exploits
from tiltyard.monsters.game.hardships import Hardships
from tiltyard.monsters.game.hosting import Hosted
from tiltyard.monsters.game.interface import Game, GameCrashed
from tiltyard.monsters.game.rivals import Rivals
from tiltyard.monsters.game.scenarios import Scenarios
from tiltyard.monsters.game.scoresheet import Scoresheet
from tiltyard.monsters.game.seats import Seats, View
from tiltyard.monsters.rules.file import RuleFile

WIN_REWARD = 1.0


class Terms(NamedTuple):
    """How a game is to be played."""

    side: str | None = None  # the first
    rules: RuleFile | None = None
    lesson: str | None = None  # the last
    settings: Any = None  # over those of any lesson
    flat: bool = False
    scripted: bool = False  # the script plays this side too, whatever the actions
    scenarios: Scenarios | None = None
    lore: RuleFile | None = None  # behaviours, which are measured and earn nothing
    exploits: Exploits | None = None
    exploit_share: float = 0.5  # of the fights in training
    noise: float = 0.0  # its deviation, as a share of each feature's range

    @classmethod
    def among(cls, kwargs: Mapping[str, Any]) -> Self:
        return cls(**{key: value for key, value in kwargs.items() if key in cls._fields})

    def draws(self, declaration: Declaration) -> Draws:
        listed = self.scenarios.combinations(declaration) if self.scenarios else []
        return Draws(declaration, self.settings, [layers for _, layers in listed])


class Turn(NamedTuple):
    rewards: Array
    terminated: Array
    truncated: Array
    info: dict[str, Any]


class Match:
    """`view` is what to act on next, and `given` is the state and the flags that it came from."""

    outlasts_crashes = True

    def __init__(self, game: Hosted, terms: Terms) -> None:
        self.game, self.declaration = game, game.declaration
        sides, lessons = list(self.declaration.sides), list(self.declaration.lessons)
        side = self.declaration.find("side", terms.side or sides[0])
        self.side, self._scripted = sides.index(side), terms.scripted
        self._draw = terms.draws(self.declaration)
        self.lessons = [self.declaration.find("lesson", terms.lesson or lessons[-1])] * game.count
        self.seats = Seats(self.declaration, side, terms.rules, game.count, terms.flat)
        self.sheet = Scoresheet(self.seats.outline.tree, self.declaration.tick_ms, game.count)
        self.character = (
            Character(terms.lore, self.seats.outline, game.count) if terms.lore else None
        )
        self.metrics = self.sheet.metrics | ({LORE: LORE} if terms.lore else {})
        self.max_steps = self.declaration.max_steps
        self._rows = np.arange(game.count)
        self._seeds = np.zeros(game.count, np.int64)
        self._is_over = np.zeros(game.count, bool)
        self._hardships = None
        if terms.exploits or terms.noise:
            given = self.declaration, side, game.count
            rivals = Rivals.of(terms.exploits, *given) if terms.exploits else None
            self._hardships = Hardships(self.seats, rivals, terms.exploit_share, terms.noise)

    def begin(self, seeds: Sequence[int], settings: Sequence[Mapping[str, float]] = ()) -> None:
        """Every fight. Without `settings`, the seeds draw them."""
        self._clear(self._rows, seeds)
        self._reset_all(settings)

    def _clear(self, rows: Array, seeds: Sequence[int]) -> None:
        self._seeds[rows] = [seed % 2**31 for seed in seeds]
        self.seats.clocks.forget(rows)
        self.sheet.begin(rows, [self.declaration.has_foes(self.lessons[row]) for row in rows])
        self._is_over[rows] = False
        if self.character:
            self.character.counts[rows] = 0
        if self._hardships:
            self._hardships.begin(rows, self._seeds[rows])

    def _reset_all(self, settings: Sequence[Mapping[str, float]] = ()) -> None:
        while True:  # the game gives up if it keeps crashing
            try:
                self._reset(self._rows, settings)
                return self.look()
            except GameCrashed as crash:
                _tell_of(crash)

    def _reset(self, rows: Array, settings: Sequence[Mapping[str, float]] = ()) -> None:
        seeds = self._seeds[rows]
        settings = settings or [
            self._draw(self.lessons[row], seed)
            for row, seed in zip(rows.tolist(), seeds.tolist(), strict=True)
        ]
        self.game.reset(rows, seeds, settings)

    def look(self) -> None:
        legal = self.game.legal(self.side)
        legal[self._is_over] = True  # nothing is played there, so a game need not say
        self.given = self.game.state(self.side), legal
        self.view = self.seats.look(*self.given)
        if self._hardships:
            self._hardships.blur(self.view.features)
        if not legal[self.view.is_cornered].any(1).all():
            raise BadInput("The game allows no action in a fight that is going on.")

    def step(self, actions: Array, seeds: Sequence[int] = (), waiting: Any = False) -> Turn:
        """One tick of the fights that are not `waiting`. With seeds, those `over` begin anew."""
        count = self.view.masks.shape[1]
        if actions.shape != self._rows.shape or not 0 <= actions.min() <= actions.max() < count:
            raise BadInput(f"Each fight takes one action, numbered from 0 to {count - 1}.")
        playing, rows, before = ~(self._is_over | waiting), self.over[: len(seeds)], self.view
        try:
            turn = self._play(actions, playing)
            if len(rows):
                self._clear(rows, seeds)
                self._reset(rows)
            self.look()
        except GameCrashed as crash:
            if not self.outlasts_crashes:
                raise
            _tell_of(crash)
            self._clear(rows, seeds)
            return self._cut_off(playing, before)
        return turn

    def _cut_off(self, lost: Array, last_seen: View) -> Turn:
        """The new process has none of these fights, so they end where they were last seen."""
        self._is_over |= lost
        self._reset_all()
        for now, before in zip(self.view, last_seen, strict=True):
            now[lost] = before[lost]
        none = np.zeros_like(lost)
        return Turn(np.zeros(len(lost)), none, lost, self.sheet.info(none, lost))

    def _play(self, asked: Array, playing: Array) -> Turn:
        view, sides = self.view, len(self.declaration.sides)
        # An action outside the mask is judged as it was asked for, and never reaches the game.
        allowed, refused = asked.astype(np.int64), ~view.masks[self._rows, asked]
        allowed[refused] = view.masks[refused].argmax(1)
        actions = np.full((len(playing), sides), Game.SCRIPT, np.int32)
        actions[:, self.side] = Game.SCRIPT if self._scripted else allowed
        if self._hardships:
            self._hardships.steer(self.game, playing, actions)
        actions[~playing] = Game.WAIT
        taken, rewards = self.game.step(actions)
        if self._scripted:
            asked = allowed = np.maximum(taken[:, self.side], 0).astype(np.int64)
        verdict = self.seats.rulebook.judge(view.fires, view.masks, asked.astype(np.int64))
        if self.character:
            free = np.flatnonzero(playing & (self.seats.clocks.memory["kept"] == 0))
            masks = self.seats.rulebook.obedient(view.fires[free], view.masks[free])
            self.character.add(free, view.features[free], masks, allowed[free])
        self.seats.clocks.tick(np.where(playing, allowed, -1))
        self.sheet.add(playing, allowed, verdict)

        outcome = self.game.outcome()
        won, terminated = outcome == self.side, playing & (outcome != Game.PLAYING)
        truncated = playing & ~terminated & (self.sheet.steps >= self.max_steps)
        ended = terminated | truncated
        self._is_over |= ended
        earned = rewards[:, self.side] + WIN_REWARD * won - verdict.penalties
        info = self.info(won) if ended.any() else {}
        return Turn(np.where(playing, earned, 0), terminated, truncated, info)

    def info(self, won: Array) -> dict[str, Any]:
        shown = self.character.info() if self.character else {}
        return self.sheet.info(won, np.zeros_like(won)) | shown

    def memory(self) -> dict[str, Array]:
        """All that is kept of the fights outside the game, with a row for each."""
        clocks = self.seats.clocks.memory
        fields = {name: clocks[name] for name in ("recent", "count", "ticks_left")}
        fields |= {"lore": self.character.counts} if self.character else {}
        return fields | self.sheet.memory() | {"seed": self._seeds, "is_over": self._is_over}

    @property
    def over(self) -> Array:
        return np.flatnonzero(self._is_over)


def _tell_of(crash: GameCrashed) -> None:
    warnings.warn(f"{crash}\nIt has been started again.", stacklevel=1)
