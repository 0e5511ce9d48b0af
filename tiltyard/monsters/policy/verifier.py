"""The verifier, which checks a step's schema, the rules, and what the game really does with it.

It tries steps in a `FightBatch`, whose fights are played a whole step at a time and can be copied.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import WIN_REWARD
from tiltyard.monsters.game.source import CheckedGame
from tiltyard.monsters.game.spec import GameSpec, Scenario
from tiltyard.monsters.policy.moves import CHANGES, NO_MOVE, MalformedStep, Moves
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.tasks.step_rewards import find_action, is_one_action, step_start

SUCCESS, VIOLATION, WORSE = 1.0, 0.1, 0.05
CLEAR_MARGIN = 0.15  # A move that gains this much less than the best is clearly worse. A win is 1.
_HORIZON_MS = 2000  # The lookahead plays this far.
_SIZES = (64, 512, 2048)  # The lookahead keeps games of these sizes, since a tick costs by size.
_UNCHANGED = 1e-3  # A stake that moves by less than this share of its range is the same.

Fault = Literal["schema", "rules", "character", "state"]


class FightBatch:
    """Up to `count` fights. Its arrays have a row for each of the scenarios that it began."""

    def __init__(self, spec: GameSpec, moves: Moves, count: int) -> None:
        self.match, self._spec, self._moves = spec.open(count), spec, moves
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

    def restart(self, seeds: Sequence[int]) -> None:
        """Begin a new fight from each seed, in the rows that have ended. No row may be spare."""
        if not len(rows := self.match.over):
            return
        self.match.step(np.zeros(self.count, int), seeds, waiting=True)
        for row, seed in zip(rows.tolist(), seeds, strict=True):
            self.scenarios[row] = self._spec.scenario(seed)
        self.returns[rows], self.endings = 0, {}
        ticks = np.array(self._ticks)
        ticks[:, rows] = Game.WAIT
        self._ticks = list(ticks[(ticks != Game.WAIT).any(1)])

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
            self.endings[row] = self.match.info_of(result.info, row)

    def metrics(self, row: int) -> dict[str, Any]:
        """Return a fight's statistics as it ended, or so far."""
        nobody_won = np.zeros(self.count, bool)
        return self.endings.get(row) or self.match.info_of(self.match.info(nobody_won), row)

    def copy_to(self, game: CheckedGame, rows: Array) -> None:
        """Make the game's fight i a copy of `rows[i]`, by a save or else by a replay."""
        if game.copy_from(self.match.game, rows):
            return
        scenarios = [self.scenarios[row] for row in rows]
        _, seeds, settings = zip(*scenarios, strict=True)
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
        for name, ours in self.match.memory().items():
            ours[: len(rows)] = theirs[name][rows]
        self.match.observe()

    def close(self) -> None:
        """Close the game."""
        self.match.game.close()


@dataclass
class StepCheck:
    """What the verifier found out about one reply. `why` explains a fault to the model."""

    move: int = NO_MOVE
    holds: int = 1
    action: dict[str, Any] = field(default_factory=dict)
    fault: Fault | None = None
    why: str = ""
    changes: dict[str, str] = field(default_factory=dict)  # These are known once it is simulated.

    @property
    def came_true(self) -> float:
        """The share of the step's expected changes that really happened."""
        right = [real == self.action["expected"][name] for name, real in self.changes.items()]
        return sum(right) / max(len(right), 1)

    @property
    def is_violation(self) -> bool:
        """Whether the step cannot be played at all."""
        return self.fault in ("schema", "rules")

    @property
    def playable_move(self) -> int:
        """The step's move, or `NO_MOVE` if it is a violation."""
        return NO_MOVE if self.is_violation else self.move


class StepVerifier:
    """Checks steps in copies of their fights. It keeps the games that it opens until `close`."""

    def __init__(self, prompter: GamePrompter) -> None:
        self.prompter, self.lookahead = prompter, Lookahead(prompter)
        self._fights: dict[tuple[str, int], FightBatch] = {}

    def begin(self, scenarios: Sequence[Scenario]) -> FightBatch:
        """Begin these fights. The batch that an earlier call returned may be reused for them."""
        fights = self._batch("played", _size_for(len(scenarios)))
        fights.begin(scenarios)
        return fights

    def keep(self, count: int) -> FightBatch:
        """Return a batch of exactly so many fights, which the verifier itself never uses."""
        return self._batch("kept", count)

    def copy(self, fights: FightBatch, rows: Array) -> FightBatch:
        """Return a copy of these rows, which lasts until the next copy is made."""
        trial = self._batch("tried", _size_for(len(rows)))
        trial.copy_from(fights, rows)
        return trial

    def _batch(self, use: str, size: int) -> FightBatch:
        if (use, size) not in self._fights:
            self._fights[use, size] = FightBatch(self.prompter.spec, self.prompter.moves, size)
        return self._fights[use, size]

    def simulate(
        self, fights: FightBatch, rows: Array, moves: Array, holds: Array
    ) -> list[dict[str, str]]:
        """Play the moves in a copy of the fights, and return how each stake changes."""
        changes = self.copy(fights, rows).play(np.arange(len(rows)), moves, holds).tolist()
        stakes = self.prompter.moves.stakes
        return [{name: CHANGES[n] for name, n in zip(stakes, row, strict=True)} for row in changes]

    def check(self, fights: FightBatch, rows: Array, replies: Sequence[str]) -> list[StepCheck]:
        """Check each reply's schema and rules, and whether the changes that it expects happen."""
        features, masks = fights.features[rows], fights.masks[rows]
        checks = check_replies(self.prompter, replies, features, masks)
        if indices := [index for index, check in enumerate(checks) if not check.is_violation]:
            played = [checks[index] for index in indices]
            real = self.simulate(fights, rows[indices], *moves_and_holds(played))
            for check, changes in zip(played, real, strict=True):
                check.changes, expected = changes, check.action["expected"]
                wrong = [name for name in changes if changes[name] != expected[name]]
                if wrong and check.fault is None:
                    actual = " and ".join(f'{name} is "{changes[name]}"' for name in wrong)
                    check.fault = "state"
                    check.why = f"That is not what happens: after it, {actual}."
        return checks

    def compare(self, fights: FightBatch, rows: Array, moves: Array) -> Array:
        """Return [rows, moves]: the gains of these moves, and of alternatives in character."""
        tried = self.prompter.in_character(fights.features[rows], fights.masks[rows])
        has_alternatives = (tried & self.lookahead.alternatives).any(1, keepdims=True)
        tried &= self.lookahead.alternatives | ~has_alternatives
        tried[np.arange(len(rows)), moves] = True
        return self.lookahead.gains(fights, rows, tried)

    def are_worse(self, fights: FightBatch, rows: Array, checks: Sequence[StepCheck]) -> Array:
        """Say which steps are out of character, or clearly behind a move that is in character."""
        worse = np.array([check.fault == "character" for check in checks], bool)
        if indices := [n for n, check in enumerate(checks) if check.fault in (None, "state")]:
            moves = np.array([checks[index].move for index in indices])
            gains = self.compare(fights, rows[indices], moves)
            worse[indices] = gains.max(1) - gains[np.arange(len(moves)), moves] > CLEAR_MARGIN
        return worse

    def close(self) -> None:
        """Close every game that was opened."""
        self.lookahead.close()
        while self._fights:
            self._fights.popitem()[1].close()


class Lookahead:
    """Measures what a move gains over the next moments, by playing it in a copy of the fight.

    The move lasts for one hold of its intent, and then the game's script plays on. The gain is the
    game's rewards, less `WIN_REWARD` if the fight is lost. A win adds nothing, or every move that
    delays it for a moment would look like a blunder.
    """

    def __init__(self, prompter: GamePrompter) -> None:
        spec, moves = prompter.spec, prompter.moves
        self._prompter, self._games = prompter, dict[int, CheckedGame]()
        tick_ms = spec.declaration.tick_ms
        held = [spec.side.hold_ms_of(path[:1]) if path[1:] else 1 for path in moves.paths]
        self._held = np.ceil(np.array(held) / tick_ms)[moves.first]
        self._ticks = min(max(math.ceil(_HORIZON_MS / tick_ms), int(self._held.max())), 200)
        # One move for each execution is enough to compare with, and half the work.
        self.alternatives = np.isin(np.arange(len(moves)), moves.leading)

    def gains(self, fights: FightBatch, rows: Array, tried: Array) -> Array:
        """Return [rows, moves]: the gain of each move that is `tried`, and -inf for the others."""
        indices, moves = np.nonzero(tried)
        permitted = self._prompter.permitted(fights.features[rows], fights.masks[rows])
        gains = np.full(tried.shape, -np.inf)
        for first in range(0, len(indices), _SIZES[-1]):
            at, some_moves = indices[first : first + _SIZES[-1]], moves[first : first + _SIZES[-1]]
            gains[at, some_moves] = self._play(fights, rows[at], some_moves, permitted[at])
        return gains

    def _play(self, fights: FightBatch, rows: Array, moves: Array, permitted: Array) -> Array:
        count, side = len(rows), fights.match.side
        size = next(size for size in _SIZES if size >= count)
        if size not in self._games:
            self._games[size] = game = self._prompter.spec.source.open(size)
            first = fights.scenarios[0]  # A game need not cope with a fight that never began.
            game.reset(np.arange(size), np.full(size, first.seed), [first.settings] * size)
        game, gains = self._games[size], np.zeros(count)
        fights.copy_to(game, rows)
        actions = np.full((size, len(game.declaration.sides)), Game.WAIT, np.int32)
        for tick in range(self._ticks):
            actions[:count] = Game.SCRIPT
            moves = np.where(tick < self._held[moves], moves, NO_MOVE)
            if (moves != NO_MOVE).any():
                chosen = self._prompter.moves.actions(moves, game.legal(side)[:count] & permitted)
                actions[:count, side] = np.where(chosen == NO_MOVE, Game.SCRIPT, chosen)
                moves = np.where(chosen == NO_MOVE, NO_MOVE, moves)
            is_going = game.outcome()[:count] == Game.PLAYING
            gains += is_going * game.step(actions)[1][:count, side]
        outcomes = game.outcome()[:count]
        return np.asarray(gains - WIN_REWARD * ((outcomes >= 0) & (outcomes != side)))

    def close(self) -> None:
        """Close every game that was opened."""
        while self._games:
            self._games.popitem()[1].close()


def _size_for(count: int) -> int:
    """Return the next power of four, so that few games need be opened."""
    return int(4 ** math.ceil((count - 1).bit_length() / 2))


def episode_reward(won: bool, violations: int, worse: int) -> float:
    """Return a fight's reward: its win, less its violations and its clearly worse steps."""
    return SUCCESS * won - VIOLATION * violations - WORSE * worse


def check_replies(
    prompter: GamePrompter, replies: Sequence[str], features: Array, masks: Array
) -> list[StepCheck]:
    """Check each reply's schema, and its move against the rules and the lore."""
    allowed = prompter.allowed(features, masks)
    in_character = prompter.in_character(features, masks)
    checks = [_read_step(prompter, prompter.meant(reply)) for reply in replies]
    for row, check in enumerate(checks):
        if check.fault is None and not in_character[row, check.move]:
            check.fault = "character" if allowed[row, check.move] else "rules"
            check.why = _explain_fault(prompter, check, features[[row]], masks[[row]])
    return checks


def moves_and_holds(checks: Sequence[StepCheck]) -> tuple[Array, Array]:
    """Return the steps' moves and their numbers of holds, as two arrays."""
    return np.array([check.move for check in checks]), np.array([check.holds for check in checks])


def _read_step(prompter: GamePrompter, reply: str) -> StepCheck:
    start = step_start(reply)
    if start is None or not is_one_action(step := reply[start:].strip()):
        return StepCheck(fault="schema", why="Reply as <think>why</think><action>{JSON}</action>.")
    action = find_action(step) or {}
    try:
        return StepCheck(*prompter.moves.read(action), action)
    except MalformedStep as error:
        return StepCheck(action=action, fault="schema", why=str(error))


def _explain_fault(prompter: GamePrompter, check: StepCheck, features: Array, masks: Array) -> str:
    moves, is_hard = prompter.moves, check.fault == "rules"
    now = moves.actions(np.array([check.move]), masks)[0]
    used = [moves.first[check.move]] if is_hard else [now, moves.first[check.move]]
    name = "/".join(moves.paths[used[-1]])
    for kind, book in (("rule", prompter.rules), ("lore", prompter.lore)):
        against = prompter.applying(book, features, masks)[0] & book.breaks[:, used].any(1)
        for number in np.flatnonzero(against & (book.is_hard == is_hard)):
            rule = book.rules[number]
            asked = f"{rule.verb} {' or '.join(prompter.named_by(rule))}"
            return f"{name} goes against the {kind} {rule.id}, {asked}: {rule.reason}"
    return f"{name} is not possible now: choose among the tactics that are listed."
