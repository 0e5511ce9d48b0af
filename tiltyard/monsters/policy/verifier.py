"""The verifier, which checks a step's schema, the rules, and what the game really does with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.game.interface import Game
from tiltyard.monsters.game.match import WIN_REWARD
from tiltyard.monsters.game.source import CheckedGame
from tiltyard.monsters.policy.fight_batch import FightBatch
from tiltyard.monsters.policy.game_spec import Scenario
from tiltyard.monsters.policy.moves import CHANGES, NO_MOVE, MalformedStep
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.tasks.step_rewards import find_action, is_one_action, step_start

SUCCESS, VIOLATION, WORSE = 1.0, 0.1, 0.05
CLEAR_MARGIN = 0.15  # A move that gains this much less than the best is clearly worse. A win is 1.
_HORIZON_MS = 2000  # The lookahead plays this far.
_SIZES = (64, 512, 2048)  # The lookahead keeps games of these sizes, since a tick costs by size.

Fault = Literal["schema", "rules", "character", "state"]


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
        fights = self._batch("played", len(scenarios))
        fights.begin(scenarios)
        return fights

    def _batch(self, use: str, count: int) -> FightBatch:
        size = 4 ** math.ceil((count - 1).bit_length() / 2)  # the next power of four
        if (use, size) not in self._fights:
            self._fights[use, size] = FightBatch(self.prompter.spec, self.prompter.moves, size)
        return self._fights[use, size]

    def simulate(
        self, fights: FightBatch, rows: Array, moves: Array, holds: Array
    ) -> list[dict[str, str]]:
        """Play the moves in a copy of the fights, and return how each stake changes."""
        trial = self._batch("tried", len(rows))
        trial.copy_from(fights, rows)
        changes = trial.play(np.arange(len(rows)), moves, holds).tolist()
        stakes = self.prompter.moves.stakes
        return [{name: CHANGES[n] for name, n in zip(stakes, row, strict=True)} for row in changes]

    def check(self, fights: FightBatch, rows: Array, replies: Sequence[str]) -> list[StepCheck]:
        """Check each reply's schema and rules, and whether the changes that it expects happen."""
        features, masks = fights.features[rows], fights.masks[rows]
        checks = check_without_playing(self.prompter, replies, features, masks)
        if places := [place for place, check in enumerate(checks) if not check.is_violation]:
            played = [checks[place] for place in places]
            real = self.simulate(fights, rows[places], *moves_and_holds(played))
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
        if places := [n for n, check in enumerate(checks) if check.fault in (None, "state")]:
            moves = np.array([checks[place].move for place in places])
            gains = self.compare(fights, rows[places], moves)
            worse[places] = gains.max(1) - gains[np.arange(len(moves)), moves] > CLEAR_MARGIN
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
        places, moves = np.nonzero(tried)
        permitted = self._prompter.permitted(fights.features[rows], fights.masks[rows])
        gains = np.full(tried.shape, -np.inf)
        for first in range(0, len(places), _SIZES[-1]):
            at, own = places[first : first + _SIZES[-1]], moves[first : first + _SIZES[-1]]
            gains[at, own] = self._play(fights, rows[at], own, permitted[at])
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
                own = self._prompter.moves.actions(moves, game.legal(side)[:count] & permitted)
                actions[:count, side] = np.where(own == NO_MOVE, Game.SCRIPT, own)
                moves = np.where(own == NO_MOVE, NO_MOVE, moves)
            is_going = game.outcome()[:count] == Game.PLAYING
            gains += is_going * game.step(actions)[1][:count, side]
        outcomes = game.outcome()[:count]
        return np.asarray(gains - WIN_REWARD * ((outcomes >= 0) & (outcomes != side)))

    def close(self) -> None:
        """Close every game that was opened."""
        while self._games:
            self._games.popitem()[1].close()


def episode_reward(won: bool, violations: int, worse: int) -> float:
    """Return a fight's reward: its win, less its violations and its clearly worse steps."""
    return SUCCESS * won - VIOLATION * violations - WORSE * worse


def check_without_playing(
    prompter: GamePrompter, replies: Sequence[str], features: Array, masks: Array
) -> list[StepCheck]:
    """Check each reply's schema, and its move against the rules and the lore."""
    allowed, in_character = (
        prompter.allowed(features, masks),
        prompter.in_character(features, masks),
    )
    checks = [_read_step(prompter, reply) for reply in replies]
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
