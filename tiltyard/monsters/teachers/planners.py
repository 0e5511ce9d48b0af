"""Scenarios played through: the planner proposes, the verifier checks, and the game goes on."""

import random
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import Array
from tiltyard.monsters.policy import prompts
from tiltyard.monsters.policy.fight_batch import FightBatch
from tiltyard.monsters.policy.game_spec import Scenario
from tiltyard.monsters.policy.moves import MalformedStep
from tiltyard.monsters.policy.prompts import GamePrompter, format_reply
from tiltyard.monsters.policy.verifier import (
    CLEAR_MARGIN,
    StepCheck,
    StepVerifier,
    episode_reward,
    moves_and_holds,
)
from tiltyard.monsters.teachers.model import open_teacher
from tiltyard.monsters.teachers.prior import MovePrior, train_prior
from tiltyard.monsters.teachers.questions import (
    MAX_THOUGHT_CHARACTERS,
    Question,
    Teacher,
    TeachersConfig,
)
from tiltyard.monsters.teachers.trajectories import FORMAT, Trajectory, TrajectoryStep
from tiltyard.tasks.solutions import split_thought
from tiltyard.tasks.step_rewards import find_action

_EXPLORATION = 0.05  # of the steps of each variant but the first

_REVISION_PROMPT = "The verifier rejects that step. {why} Give the step again, corrected."
_REPAIR_PROMPT = (
    "This reply should hold one action as JSON, and does not. {why} Write that same action "
    "properly. Change none of its choices.\n\n{reply}"
)


@dataclass(frozen=True)
class PlannerSpec:
    """All that a planner's process is given."""

    briefing: GamePrompter
    teachers: TeachersConfig
    lore: Mapping[str, str]  # the dossier in words, by situation, and under "" for any other
    revisions: int
    most_steps: int | None
    made_by: dict[str, Any]


@dataclass
class _StepRequest:
    """One step that is wanted, in one fight."""

    row: int
    variant: int
    number: int  # of the step, from 0
    prompt: str
    rejected: list[tuple[str, StepCheck]] = field(default_factory=list)


class _Proposal(NamedTuple):
    reply: str
    is_trial: bool = False  # a departure from its own best guess, which is not to be imitated
    is_worse: bool | None = None  # known to one that has looked ahead


_Accepted = tuple[_StepRequest, _Proposal, StepCheck]


class Planner(Protocol):
    def propose(self, fights: FightBatch, turns: Sequence[_StepRequest]) -> list[_Proposal]: ...


class PlannerRole:
    """The role `planner`."""

    def __init__(self, commission: PlannerSpec, cancelled: Callable[[], bool]) -> None:
        self._commission, self._cancelled = commission, cancelled
        self._briefing = commission.briefing
        self._verifier = StepVerifier(commission.briefing)
        self._teacher = open_teacher(commission.teachers, "planner", cancelled)
        self._mender = open_teacher(commission.teachers, "verifier", cancelled)

    def practise(self, ticks: int, seed: int) -> Array:
        return train_prior(self._briefing, ticks, seed, self._cancelled)

    def play(self, seeds: Sequence[int], variants: int, instinct: Array | None) -> list[Trajectory]:
        planner: Planner
        if self._teacher:
            planner = _ModelPlanner(self._briefing, self._teacher, self._commission.lore)
        else:
            assert instinct is not None
            planner = _SearchPlanner(self._verifier, instinct)
        scenarios = list(map(self._briefing.spec.scenario, seeds))
        fights = self._verifier.begin([one for one in scenarios for _ in range(variants)])
        made = [self._begun(one, variant) for one in scenarios for variant in range(variants)]
        rows, number = fights.running, 0
        while len(rows) and number != self._commission.most_steps:
            prompts = self._briefing.prompts(fights.features[rows], fights.masks[rows])
            turns = [
                _StepRequest(row, row % variants, number, prompt)
                for row, prompt in zip(rows.tolist(), prompts, strict=True)
            ]
            rows = self._take(fights, self._settle(planner, fights, turns, made), made)
            rows, number = np.intersect1d(rows, fights.running), number + 1
        for row, one in enumerate(made):
            _record_outcome(one, fights, row)
        return made

    def _begun(self, scenario: Scenario, variant: int) -> Trajectory:
        world = self._briefing.spec
        return Trajectory(
            format=FORMAT,
            game=world.declaration.name,
            species=world.species,
            family=world.family,
            scenario=scenario.name,
            seed=scenario.seed,
            settings=scenario.settings,
            variant=variant,
            made_by=self._commission.made_by,
            lore=world.files.get("lore"),
        )

    def _settle(
        self,
        planner: Planner,
        fights: FightBatch,
        turns: list[_StepRequest],
        made: list[Trajectory],
    ) -> list[_Accepted]:
        """A fight whose step is still rejected after the last revision ends there."""
        accepted: list[_Accepted] = []
        for _ in range(1 + self._commission.revisions):
            if self._cancelled():
                raise Cancelled
            proposals, findings = self._check(fights, turns, planner.propose(fights, turns), made)
            for turn, proposal, finding in zip(turns, proposals, findings, strict=True):
                if finding.fault:
                    turn.rejected.append((proposal.reply, finding))
                    made[turn.row].rejections.append(finding.fault)
                else:
                    accepted.append((turn, proposal, finding))
            if not (turns := [one for one, its in zip(turns, findings, strict=True) if its.fault]):
                break
        for turn in turns:
            made[turn.row].gave_up = turn.rejected[-1][1].why
        return accepted

    def _check(
        self,
        fights: FightBatch,
        turns: list[_StepRequest],
        proposals: list[_Proposal],
        made: list[Trajectory],
    ) -> tuple[list[_Proposal], list[StepCheck]]:
        rows = np.array([turn.row for turn in turns])
        findings = self._verifier.check(fights, rows, [one.reply for one in proposals])
        broken = [place for place, one in enumerate(findings) if one.fault == "schema"]
        if self._mender and broken:
            given = [(proposals[place].reply, findings[place].why) for place in broken]
            replies = _repair_replies(self._briefing, self._mender, given)
            again = self._verifier.check(fights, rows[broken], replies)
            for place, reply, finding in zip(broken, replies, again, strict=True):
                made[rows[place]].repairs += finding.fault != "schema"
                proposals[place], findings[place] = _Proposal(reply), finding
        return proposals, findings

    def _take(self, fights: FightBatch, accepted: list[_Accepted], made: list[Trajectory]) -> Array:
        """Returns the rows that have moved."""
        rows = np.array([turn.row for turn, *_ in accepted], int)
        if not accepted:
            return rows
        findings = [one[2] for one in accepted]
        worse = [one[1].is_worse for one in accepted]
        if None in worse:
            worse = self._verifier.are_worse(fights, rows, findings).tolist()
        for (turn, proposal, _), is_worse in zip(accepted, worse, strict=True):
            marks = {"trial": proposal.is_trial, "worse": is_worse, "revisions": len(turn.rejected)}
            made[turn.row].steps.append(
                TrajectoryStep(prompt=turn.prompt, reply=proposal.reply, **marks)
            )
        fights.play(rows, *moves_and_holds(findings))
        return rows

    def close(self) -> None:
        self._verifier.close()


def _record_outcome(made: Trajectory, fights: FightBatch, row: int) -> None:
    measures = fights.metrics(row)
    made.won = bool(measures.get("success"))
    made.lore_adherence = measures.get("lore_adherence")
    made.game_return = round(float(fights.returns[row]), 4)
    violations = sum(fault in ("schema", "rules") for fault in made.rejections)
    made.reward = episode_reward(made.won, violations, sum(step.worse for step in made.steps))


class _SearchPlanner:
    """It takes its instinct's favourite, unless another move is seen to gain clearly more."""

    def __init__(self, verifier: StepVerifier, weights: Array) -> None:
        self._verifier, self._briefing = verifier, verifier.prompter
        self._instinct = MovePrior(verifier.prompter, weights)
        self._moves = verifier.prompter.moves

    def propose(self, fights: FightBatch, turns: Sequence[_StepRequest]) -> list[_Proposal]:
        rows = np.array([turn.row for turn in turns])
        places = np.arange(len(turns))
        features, masks = fights.features[rows], fights.masks[rows]
        likings = self._instinct.likings(features, masks)
        favourites = likings.argmax(1)
        guesses = np.array(list(map(self._guess, [fights] * len(turns), turns, likings)))
        gains = self._verifier.compare(fights, rows, guesses)
        is_close = gains >= gains.max(1, keepdims=True) - CLEAR_MARGIN
        is_trial = guesses != favourites
        moves = np.where(is_trial, guesses, np.where(is_close, likings, -np.inf).argmax(1))

        reasons = [("practice", one) for one in self._instinct.grounds(features, masks, likings)]
        for place, reason in self._in_character(features, masks, moves):
            reasons[place] = reason
        for place in np.flatnonzero(moves != favourites).tolist():
            passed_over = "/".join(self._moves.paths[self._moves.first[favourites[place]]])
            reasons[place] = "trial" if is_trial[place] else "search", passed_over

        changes = self._verifier.simulate(fights, rows, moves, np.ones_like(moves))
        replies = map(self._reply, moves.tolist(), reasons, changes)
        return list(map(_Proposal, replies, is_trial.tolist(), (~is_close[places, moves]).tolist()))

    def _in_character(
        self, features: Array, masks: Array, moves: Array
    ) -> Iterator[tuple[int, tuple[str, str]]]:
        """What it is to avoid explains a choice only where that would have been the favourite."""
        unbound = self._moves.first[self._instinct.unbound(features, masks)]
        for kind, book in (("lore", self._briefing.lore), ("rule", self._briefing.rules)):
            applying = self._briefing.applying(book, features, masks) & ~book.is_hard
            is_kept = ~book.breaks[:, self._moves.actions(moves, masks)].T
            is_asked = np.array([rule.verb == "prefer" for rule in book.rules], bool)
            has_a_say = is_asked | book.breaks[:, unbound].T
            for place, number in np.argwhere(applying & is_kept & has_a_say).tolist():
                rule = book.rules[number]
                yield place, (kind, f"{rule.verb} {self._briefing.named_by(rule)[0]}")

    def _guess(self, fights: FightBatch, turn: _StepRequest, likings: Array) -> int:
        """A later variant departs from the favourite early, and then now and again."""
        favourite = int(likings.argmax())
        if not turn.variant:
            return favourite
        dice = random.Random(f"{fights.scenarios[turn.row].seed} {turn.variant} {turn.number}")
        if turn.number != turn.variant and dice.random() >= _EXPLORATION:
            return favourite
        others = np.isfinite(likings) & (self._moves.first != self._moves.first[favourite])
        return int(dice.choice(np.flatnonzero(others).tolist() or [favourite]))

    def _reply(self, move: int, reason: tuple[str, str], changes: dict[str, str]) -> str:
        because, detail = reason
        thought = prompts.describe_move(self._moves, move) + prompts.REASONS[because].format(detail)
        return prompts.format_reply(thought, self._moves.write(move, because, changes))


class _ModelPlanner:
    def __init__(self, briefing: GamePrompter, teacher: Teacher, lore: Mapping[str, str]) -> None:
        """`lore` has the dossier in words, by situation."""
        self._briefing, self._teacher, self._lore = briefing, teacher, lore

    def propose(self, fights: FightBatch, turns: Sequence[_StepRequest]) -> list[_Proposal]:
        questions = [self._question(fights, turn) for turn in turns]
        return list(map(_Proposal, self._teacher.ask(questions)))

    def _question(self, fights: FightBatch, turn: _StepRequest) -> Question:
        """A revision's schema leaves out what the verifier has refuted."""
        briefing, scenario = self._briefing, fights.scenarios[turn.row]
        lore = self._lore.get(scenario.name.rpartition("#")[0], self._lore[""])
        messages = [
            {"role": "system", "content": f"{briefing.system}\n{lore}".strip()},
            {"role": "user", "content": turn.prompt},
        ]
        for text, finding in turn.rejected:
            messages.append({"role": "assistant", "content": text})
            messages.append({"role": "user", "content": _REVISION_PROMPT.format(why=finding.why)})
        findings = [finding for _, finding in turn.rejected]
        has_strayed = any(finding.fault == "character" for finding in findings)
        narrow = briefing.in_character if has_strayed else briefing.allowed
        moves = np.flatnonzero(narrow(fights.features[[turn.row]], fights.masks[[turn.row]])[0])
        known = {one.move: one.changes for one in findings if one.changes and one.holds == 1}
        seed = zlib.crc32(f"{scenario.seed} {turn.variant} {turn.number} {len(findings)}".encode())
        return Question(messages, briefing.moves.schema(moves, known), True, seed % 2**31)


def _repair_replies(
    briefing: GamePrompter, teacher: Teacher, broken: Sequence[tuple[str, str]]
) -> list[str]:
    """From (reply, what is wrong with it). A mend that makes a choice of its own is refused."""
    schema = briefing.moves.schema(np.arange(len(briefing.moves)), {})
    questions = [
        Question([{"role": "user", "content": _REPAIR_PROMPT.format(why=why, reply=text)}], schema)
        for text, why in broken
    ]
    answers = teacher.ask(questions)
    return [
        _accept_repair(briefing, text, one) for (text, _), one in zip(broken, answers, strict=True)
    ]


def _accept_repair(briefing: GamePrompter, text: str, answer: str) -> str:
    action = find_action(answer[answer.find("{") : answer.rfind("}") + 1]) or {}
    try:
        move, holds = briefing.moves.read(action)
    except MalformedStep:
        return text
    chosen = [*briefing.moves.names(move), *action["expected"].values()]
    said = iter(re.findall(r"\w+", text.rpartition("</think>")[2].lower()))
    if not all(word.lower() in said for word in chosen):  # each, and in that order
        return text
    thought = split_thought(text).thought.replace("<", "")[:MAX_THOUGHT_CHARACTERS]
    return format_reply(thought, briefing.moves.write(move, "model", action["expected"], holds))
