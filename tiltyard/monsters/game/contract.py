"""Checks that a game keeps the promises of `Game`, by playing it."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.interface import Game, GameCrashed
from tiltyard.monsters.game.match import MatchConfig
from tiltyard.monsters.game.source import CheckedGame, GameSource

FIGHTS, MOST_TICKS = 8, 600
ANSWER_SECONDS = 30.0  # `game check` waits this long for each answer of another process.
_MIDWAY, _AFTERWARDS = 5, 60  # ticks
_SEEDS = (0, 1, 2, 3, *range(2**31 - 4, 2**31))  # These are from both ends of the range of seeds.
_BRIEF_SECONDS = 3.0  # This limits each play, so that a slow game does not hold up a stage.
_REWARD = ("the reward",)

REPLAY_CHECKS = ("seeds",)  # Replaying a fight relies on these.
PLANNING_CHECKS = ("seeds", "stillness", "saving")  # Trying a step in a copy relies on these.
_PLANNERS = "`monster` and every stage that plans or trains a language model"
_OTHER_ROUTE = "The recipe monster-ppo trains from lore with no need to restore or replay."
CONSEQUENCES = {
    "ranges": (
        "training on the game as it is. A value outside its range is cut to the range, and "
        "a NaN or a wrong shape ends the run."
    ),
    "actions": "training on the game as it is. A run ends, or learns from actions it did not take.",
    "seeds": (
        f"restoring by replay, {_PLANNERS}, `redteam`, and playing on in the studio. They refuse "
        "this game. A network can still be trained and shipped, also from lore with the recipe "
        "monster-ppo, but neither a run nor an evaluation repeats."
    ),
    "stillness": (
        f"restoring by replay, and {_PLANNERS}. Those stages refuse this game. A reset that "
        "disturbs other fights also spoils a network's training."
    ),
    "saving": (
        f"restoring a fight, and {_PLANNERS}. Those stages refuse this game. The studio does not "
        "use its saves."
    ),
}

T = TypeVar("T")
# This holds every number that the game gives of one fight. Each name in a key has a row.
_FightValues = dict[tuple[str, ...], Array]


class Breach(Exception):
    """The game broke a promise of `Game`. The message says where."""


class _Frame(NamedTuple):
    values: list[_FightValues]
    legal: list[Array]  # by side
    outcomes: Array


def find_breach(source: GameSource, config: MatchConfig, checks: Sequence[str]) -> str | None:
    """Play the full game briefly, and return where the first of these checks fails."""
    with wrap_user_errors("game"):
        checker = ContractChecker(source, config, brief=True)
        with closing(checker.game):
            for check in checks:
                try:
                    checker.run(check)
                except GameCrashed:  # A crash breaks none of these promises, and is survived.
                    continue
                except Breach as breach:
                    return str(breach)
    return None


def require(source: GameSource, config: MatchConfig, checks: Sequence[str], purpose: str) -> None:
    """Refuse a game that fails one of these checks. `purpose` says what needs them."""
    if breach := find_breach(source, config, checks):
        other_route = f" {_OTHER_ROUTE}" if checks == PLANNING_CHECKS else ""
        raise BadInput(
            f"{purpose}, which this game does not allow. {breach} "
            f"`tiltyard game check` shows all that is to be mended.{other_route}"
        )


class ContractChecker:
    """Runs the checks. Each is a method, whose docstring `game check` prints as the promise.

    A `brief` checker plays only the last lesson, and for a limited time.
    """

    def __init__(self, source: GameSource, config: MatchConfig, brief: bool = False) -> None:
        count = source.fit(FIGHTS)
        self._seeds = _SEEDS[:count]
        # The first four seeds pair random play with the script in every way.
        self._waves = [_SEEDS[first : first + count] for first in range(0, 4, count)]
        self._hosts_two = source.fit(2 * count) == 2 * count  # It can play two batches at once.
        self._open = partial(source.open, count, None if brief else ANSWER_SECONDS)
        self.game = self._open()
        self._declaration = self.game.declaration
        try:
            self._draw = config.settings_sampler(self._declaration)
        except BadInput:
            self.game.close()
            raise
        self._ticks = min(self._declaration.max_steps, MOST_TICKS)
        self._last = self._declaration.last_lesson
        self._lessons = [self._last] if brief else list(self._declaration.lessons)
        self._seconds = _BRIEF_SECONDS if brief else math.inf
        self._breached: set[str] = set()

    def run(self, check: str) -> str | None:
        """Run one of the checks in `CONSEQUENCES`. Return its note, or raise `Breach`."""
        try:
            note: str | None = getattr(self, check)()
        except Breach:
            self._breached.add(check)
            raise
        return note

    def ranges(self) -> None:
        """Features are finite and within their ranges"""
        ranges = {
            f"{side_name}'s {name}": ends
            for side_name, side in self._declaration.sides.items()
            for name, ends in side.features.all_ranges.items()
        }
        for lesson, seeds in product(self._lessons, self._waves):
            for tick, frame in enumerate(self._play(self.game, lesson, seeds)):
                fights = list(map(_split_by_name, frame.values))
                for name, (low, high) in ranges.items():
                    values = np.concatenate([fight[name] for fight in fights])
                    slack = 1e-5 * (high - low)
                    for value in values[~((values >= low - slack) & (values <= high + slack))]:
                        where = f"at tick {tick} of lesson {lesson}"
                        raise Breach(f"{name} is {value:g} {where}, outside [{low:g}, {high:g}].")

    def actions(self) -> None:
        """A side has a legal action and takes the one given, and its script's are legal"""
        for lesson, seeds in product(self._lessons, self._waves):
            frame = self._begin(self.game, lesson, seeds)
            if (frame.outcomes != Game.PLAYING).any():
                raise Breach(f"A fight of lesson {lesson} has an outcome as soon as it is reset.")
            for tick in range(self._ticks):
                asked = _choose_actions(frame, seeds, tick)
                where = f"at tick {tick} of lesson {lesson}"
                taken, rewards = self.game.step(asked)
                playing = frame.outcomes == Game.PLAYING
                for side, (name, declared) in enumerate(self._declaration.sides.items()):
                    legal, took = frame.legal[side][playing], taken[playing, side]
                    if not legal.any(1).all():
                        raise Breach(f"{name} has no legal action {where}.")
                    wanted = asked[playing, side]
                    if (took < 0).any() or ((wanted >= 0) & (took != wanted)).any():
                        raise Breach(f"step does not report the action that {name} took, {where}.")
                    for action in took[~legal[np.arange(len(took)), took]]:
                        path = "/".join(declared.actions[action])
                        raise Breach(f"The script of {name} chose {path} {where}: it is not legal.")
                if not np.isfinite(rewards).all():
                    raise Breach(f"A reward is {rewards[~np.isfinite(rewards)][0]} {where}.")
                frame = _read_frame(self.game)

    def seeds(self) -> None:
        """A seed gives the same fight, in any place of the batch and in a new start of the game"""
        with closing(self._open()) as fresh:
            for lesson in self._lessons:
                ours: Iterable[_Frame] = self._play(self.game, lesson, self._seeds)
                if not self._hosts_two:
                    fresh.rest()
                    ours = list(ours)
                    self.game.rest()
                theirs = self._play(fresh, lesson, self._seeds[::-1])
                pairs = self._in_time(zip(ours, theirs, strict=True))
                for tick, (frame, other) in enumerate(pairs):
                    when = f"at tick {tick} of two plays of a seed, in lesson {lesson}"
                    _expect_same(frame.values, other.values[::-1], when)

    def stillness(self) -> None:
        """A fight stays as it is while it waits, once it has ended, and when another is reset"""
        *_, before = self._play(self.game, self._last, self._seeds, _MIDWAY)
        self.game.step(np.full((self.game.count, len(before.legal)), Game.WAIT, np.int32))
        _expect_same(before.values, _read_frame(self.game).values, "after a step of WAIT")
        after = self._begin(self.game, self._last, _SEEDS[:1])
        _expect_same(before.values[1:], after.values[1:], "after the reset of another fight")
        for tick in self._in_time(range(self._ticks)):
            ended = np.flatnonzero(after.outcomes != Game.PLAYING)
            self.game.step(_choose_actions(after, self._seeds, tick))
            before, after = after, _read_frame(self.game)
            was, now = ([frame.values[fight] for fight in ended] for frame in (before, after))
            _expect_same(was, now, "after a step of a fight that had ended")
            if len(ended) == self.game.count:
                break

    def saving(self) -> str | None:
        """A restored or copied fight goes on as it would have, in any place of the batch"""
        seeds, fights = self._seeds, np.arange(self.game.count)
        *_, frame = self._play(self.game, self._last, seeds, _MIDWAY)
        saves = [self.game.save(fight) for fight in fights.tolist()]
        with closing(self._open()) as copy:
            if self._hosts_two:
                self._begin(copy, self._last, seeds)
            is_copied = self._hosts_two and copy.copy_from(self.game, fights[::-1].copy())
            ours = list(self._in_time(_play_on(self.game, frame, seeds, _AFTERWARDS)))
            if None not in saves:
                for fight, saved in enumerate(saves[::-1]):
                    self.game.restore(fight, saved or b"")
                _expect_reversed(ours, self.game, "a restore")
            if is_copied:
                _expect_reversed(ours, copy, "a copy into another start of the game")
        if None not in saves:
            return None
        if "seeds" in self._breached:
            raise Breach("It does not save, and replaying a seed gives another fight.")
        if "stillness" in self._breached:
            raise Breach("It does not save, and replaying one fight would disturb the others.")
        return "It does not save, so a fight will be restored by replaying it from its seed."

    def _in_time(self, items: Iterable[T]) -> Iterator[T]:
        """Yield items until the time is up. The first few are not timed, as a game may compile."""
        deadline = math.inf
        for number, item in enumerate(items):
            yield item
            if number == _MIDWAY:
                deadline = time.monotonic() + self._seconds
            if time.monotonic() > deadline:
                return

    def _begin(self, game: CheckedGame, lesson: str, seeds: Sequence[int]) -> _Frame:
        settings = [self._draw(lesson, seed) for seed in seeds]
        game.reset(np.arange(len(seeds)), np.array(seeds), settings)
        return _read_frame(game)

    def _play(
        self, game: CheckedGame, lesson: str, seeds: Sequence[int], ticks: int | None = None
    ) -> Iterator[_Frame]:
        return _play_on(game, self._begin(game, lesson, seeds), seeds, ticks or self._ticks)


def _play_on(
    game: CheckedGame, frame: _Frame, seeds: Sequence[int], ticks: int
) -> Iterator[_Frame]:
    yield frame
    for tick in range(ticks):
        if (frame.outcomes != Game.PLAYING).all():
            return
        rewards = game.step(_choose_actions(frame, seeds, tick))[1]
        playing, frame = frame.outcomes == Game.PLAYING, _read_frame(game)
        for fight in np.flatnonzero(playing):
            frame.values[fight][_REWARD] = rewards[fight, None]
        yield frame


def _choose_actions(frame: _Frame, seeds: Sequence[int], tick: int) -> Array:
    """Play each side at random or by its script. Each pairing gets a quarter of the seeds."""
    actions = np.full((len(seeds), len(frame.legal)), Game.SCRIPT, np.int32)
    for fight, seed in enumerate(seeds):
        for side, legal in enumerate(frame.legal):
            options = np.flatnonzero(legal[fight])
            if seed >> min(side, 1) & 1 and len(options):
                actions[fight, side] = options[hash((seed, tick, side)) % len(options)]
    return actions


def _read_frame(game: CheckedGame) -> _Frame:
    outcomes = game.outcome()
    values: list[_FightValues] = [{("the outcome",): outcome} for outcome in outcomes[:, None]]
    legal = [game.legal(side) for side in range(len(game.declaration.sides))]
    for number, (name, side) in enumerate(game.declaration.sides.items()):
        own, entities, counts = game.state(number)
        labels = tuple(f"{name}'s {feature}" for feature in side.features.all_ranges)
        width, ends = own.shape[1], counts.cumsum()
        for fight, group in enumerate(values):
            group[labels[:width]] = own[fight, :, None]
            group[labels[width:]] = entities[ends[fight] - counts[fight] : ends[fight]].T
            group[(f"what is legal for {name}",)] = legal[number][fight, None]
    return _Frame(values, legal, outcomes)


def _split_by_name(group: _FightValues) -> dict[str, Array]:
    return {name: rows[at] for names, rows in group.items() for at, name in enumerate(names)}


def _expect_reversed(ours: Sequence[_Frame], game: CheckedGame, cause: str) -> None:
    """Play on in a game that holds our fights in reverse, and compare each tick."""
    theirs = _play_on(game, _read_frame(game), _SEEDS[: game.count][::-1], _AFTERWARDS)
    for tick, (frame, other) in enumerate(zip(ours, theirs, strict=False)):
        _expect_same(frame.values, other.values[::-1], f"{tick} ticks after {cause}")


def _expect_same(ours: Sequence[_FightValues], theirs: Sequence[_FightValues], when: str) -> None:
    for first, second in zip(ours, theirs, strict=True):
        for names in filter(second.__contains__, first):  # Only a step gives a reward.
            if first[names].tobytes() == second[names].tobytes():
                continue
            for name, row, other_row in zip(names, first[names], second[names], strict=True):
                if row.tobytes() != other_row.tobytes():
                    raise Breach(f"{name[0].upper()}{name[1:]} differs {when}.")
