"""The verifier: checks a step's schema, the rules, and what the game really does with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.monsters.policy.steps.briefing import Briefing
from tiltyard.monsters.policy.steps.fights import Fights
from tiltyard.monsters.policy.steps.lookahead import Lookahead
from tiltyard.monsters.policy.steps.moves import CHANGES, NONE, Malformed
from tiltyard.monsters.policy.steps.world import Scenario
from tiltyard.tasks.similarity import find_action, is_one_action, step_start

SUCCESS, VIOLATION, WORSE = 1.0, 0.1, 0.05
CLEARLY = 0.15  # of the game's rewards, where a win is 1

Fault = Literal["schema", "rules", "character", "state"]


def episode_reward(won: bool, violations: int, worse: int) -> float:
    return SUCCESS * won - VIOLATION * violations - WORSE * worse


@dataclass
class Finding:
    move: int = NONE
    holds: int = 1
    action: dict[str, Any] = field(default_factory=dict)
    fault: Fault | None = None
    why: str = ""
    changes: dict[str, str] = field(default_factory=dict)  # once it has been rehearsed

    @property
    def came_true(self) -> float:
        """The share of what it expected."""
        right = [real == self.action["expected"][name] for name, real in self.changes.items()]
        return sum(right) / max(len(right), 1)

    @property
    def is_violation(self) -> bool:
        """It cannot be played at all."""
        return self.fault in ("schema", "rules")

    @property
    def playable_move(self) -> int:
        return NONE if self.is_violation else self.move


def inspect(
    briefing: Briefing, replies: Sequence[str], features: Array, masks: Array
) -> list[Finding]:
    """All that can be said without running the game."""
    allowed, fitting = briefing.allowed(features, masks), briefing.fitting(features, masks)
    findings = [_read(briefing, reply) for reply in replies]
    for row, one in enumerate(findings):
        if one.fault is None and not fitting[row, one.move]:
            one.fault = "character" if allowed[row, one.move] else "rules"
            one.why = _objection(briefing, one, features[row : row + 1], masks[row : row + 1])
    return findings


def _read(briefing: Briefing, reply: str) -> Finding:
    start = step_start(reply)
    if start is None or not is_one_action(step := reply[start:].strip()):
        return Finding(fault="schema", why="Reply as <think>why</think><action>{JSON}</action>.")
    action = find_action(step) or {}
    try:
        return Finding(*briefing.moves.read(action), action)
    except Malformed as error:
        return Finding(action=action, fault="schema", why=str(error))


def _objection(briefing: Briefing, finding: Finding, features: Array, masks: Array) -> str:
    moves, is_hard = briefing.moves, finding.fault == "rules"
    now = moves.actions(np.array([finding.move]), masks)[0]
    used = [moves.first[finding.move]] if is_hard else [now, moves.first[finding.move]]
    name = "/".join(moves.paths[used[-1]])
    for kind, book in (("rule", briefing.rules), ("lore", briefing.lore)):
        against = briefing.applying(book, features, masks)[0] & book.breaks[:, used].any(1)
        for number in np.flatnonzero(against & (book.is_hard == is_hard)):
            rule = book.rules[number]
            asked = f"{rule.verb} {' or '.join(briefing.named_by(rule))}"
            return f"{name} goes against the {kind} {rule.id}, {asked}: {rule.reason}"
    return f"{name} is not possible now: choose among the tactics that are listed."


class Verifier:
    """It opens games as it needs them, and keeps them until it is closed."""

    def __init__(self, briefing: Briefing) -> None:
        self.briefing, self.lookahead = briefing, Lookahead(briefing)
        self._fights: dict[tuple[str, int], Fights] = {}

    def begin(self, scenarios: Sequence[Scenario]) -> Fights:
        """Whatever it began before may be gone."""
        fights = self._with_room("played", len(scenarios))
        fights.begin(scenarios)
        return fights

    def _with_room(self, use: str, count: int) -> Fights:
        size = 4 ** math.ceil((count - 1).bit_length() / 2)  # the next power of four
        if (use, size) not in self._fights:
            self._fights[use, size] = Fights(self.briefing.world, self.briefing.moves, size)
        return self._fights[use, size]

    def rehearse(
        self, fights: Fights, rows: Array, moves: Array, holds: Array
    ) -> list[dict[str, str]]:
        """How each stake would change. The fights stay as they are."""
        trial = self._with_room("tried", len(rows))
        trial.become(fights, rows)
        changes = trial.play(np.arange(len(rows)), moves, holds).tolist()
        stakes = self.briefing.moves.stakes
        return [{name: CHANGES[n] for name, n in zip(stakes, one, strict=True)} for one in changes]

    def check(self, fights: Fights, rows: Array, replies: Sequence[str]) -> list[Finding]:
        findings = inspect(self.briefing, replies, fights.features[rows], fights.masks[rows])
        if places := [place for place, one in enumerate(findings) if not one.is_violation]:
            played = [findings[place] for place in places]
            real = self.rehearse(fights, rows[places], *moves_and_holds(played))
            for one, changes in zip(played, real, strict=True):
                wrong = [name for name in changes if changes[name] != one.action["expected"][name]]
                one.changes = changes
                if wrong and one.fault is None:
                    told = " and ".join(f'{name} is "{changes[name]}"' for name in wrong)
                    one.fault, one.why = "state", f"That is not what happens: after it, {told}."
        return findings

    def compare(self, fights: Fights, rows: Array, moves: Array) -> Array:
        """[rows, moves]: the gains of these moves, and of their rivals that are in character."""
        tried = self.briefing.fitting(fights.features[rows], fights.masks[rows])
        has_rivals = (tried & self.lookahead.rivals).any(1, keepdims=True)
        tried &= self.lookahead.rivals | ~has_rivals
        tried[np.arange(len(rows)), moves] = True
        return self.lookahead.gains(fights, rows, tried)

    def are_worse(self, fights: Fights, rows: Array, findings: Sequence[Finding]) -> Array:
        """Out of character, or clearly behind another move that is in character."""
        worse = np.array([one.fault == "character" for one in findings], bool)
        if places := [n for n, one in enumerate(findings) if one.fault in (None, "state")]:
            moves = np.array([findings[place].move for place in places])
            gains = self.compare(fights, rows[places], moves)
            worse[places] = gains.max(1) - gains[np.arange(len(moves)), moves] > CLEARLY
        return worse

    def close(self) -> None:
        self.lookahead.close()
        while self._fights:
            self._fights.popitem()[1].close()


def moves_and_holds(findings: Sequence[Finding]) -> tuple[Array, Array]:
    return np.array([one.move for one in findings]), np.array([one.holds for one in findings])
