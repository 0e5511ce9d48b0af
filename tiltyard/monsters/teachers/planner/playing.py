"""Scenarios played through: the planner proposes, the verifier checks, and the game goes on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import Array
from tiltyard.monsters.policy.fight_batch import FightBatch
from tiltyard.monsters.policy.game_spec import Scenario
from tiltyard.monsters.policy.prompts import GamePrompter
from tiltyard.monsters.policy.verifier import (
    StepCheck,
    StepVerifier,
    episode_reward,
    moves_and_holds,
)
from tiltyard.monsters.teachers.models.cached import open_teacher
from tiltyard.monsters.teachers.models.questions import TeachersConfig
from tiltyard.monsters.teachers.planner.asking import ModelPlanner, mended
from tiltyard.monsters.teachers.planner.instinct import practise
from tiltyard.monsters.teachers.planner.proposals import Planner, Proposal, Turn
from tiltyard.monsters.teachers.planner.searching import SearchPlanner
from tiltyard.monsters.teachers.trajectories import FORMAT, Step, Trajectory

Accepted = tuple[Turn, Proposal, StepCheck]


@dataclass(frozen=True)
class Commission:
    """All that a planner's process is given."""

    briefing: GamePrompter
    teachers: TeachersConfig
    lore: Mapping[str, str]  # the dossier in words, by situation, and under "" for any other
    revisions: int
    most_steps: int | None
    made_by: dict[str, Any]


class PlannerRole:
    """The role `planner`."""

    def __init__(self, commission: Commission, cancelled: Callable[[], bool]) -> None:
        self._commission, self._cancelled = commission, cancelled
        self._briefing = commission.briefing
        self._verifier = StepVerifier(commission.briefing)
        self._teacher = open_teacher(commission.teachers, "planner", cancelled)
        self._mender = open_teacher(commission.teachers, "verifier", cancelled)

    def practise(self, ticks: int, seed: int) -> Array:
        return practise(self._briefing, ticks, seed, self._cancelled)

    def play(self, seeds: Sequence[int], variants: int, instinct: Array | None) -> list[Trajectory]:
        planner: Planner
        if self._teacher:
            planner = ModelPlanner(self._briefing, self._teacher, self._commission.lore)
        else:
            assert instinct is not None
            planner = SearchPlanner(self._verifier, instinct)
        scenarios = list(map(self._briefing.spec.scenario, seeds))
        fights = self._verifier.begin([one for one in scenarios for _ in range(variants)])
        made = [self._begun(one, variant) for one in scenarios for variant in range(variants)]
        rows, number = fights.running, 0
        while len(rows) and number != self._commission.most_steps:
            prompts = self._briefing.prompts(fights.features[rows], fights.masks[rows])
            turns = [
                Turn(row, row % variants, number, prompt)
                for row, prompt in zip(rows.tolist(), prompts, strict=True)
            ]
            rows = self._take(fights, self._settle(planner, fights, turns, made), made)
            rows, number = np.intersect1d(rows, fights.running), number + 1
        for row, one in enumerate(made):
            _conclude(one, fights, row)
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
        self, planner: Planner, fights: FightBatch, turns: list[Turn], made: list[Trajectory]
    ) -> list[Accepted]:
        """A fight whose step is still rejected after the last revision ends there."""
        accepted: list[Accepted] = []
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
        turns: list[Turn],
        proposals: list[Proposal],
        made: list[Trajectory],
    ) -> tuple[list[Proposal], list[StepCheck]]:
        rows = np.array([turn.row for turn in turns])
        findings = self._verifier.check(fights, rows, [one.reply for one in proposals])
        broken = [place for place, one in enumerate(findings) if one.fault == "schema"]
        if self._mender and broken:
            given = [(proposals[place].reply, findings[place].why) for place in broken]
            replies = mended(self._briefing, self._mender, given)
            again = self._verifier.check(fights, rows[broken], replies)
            for place, reply, finding in zip(broken, replies, again, strict=True):
                made[rows[place]].repairs += finding.fault != "schema"
                proposals[place], findings[place] = Proposal(reply), finding
        return proposals, findings

    def _take(self, fights: FightBatch, accepted: list[Accepted], made: list[Trajectory]) -> Array:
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
            made[turn.row].steps.append(Step(prompt=turn.prompt, reply=proposal.reply, **marks))
        fights.play(rows, *moves_and_holds(findings))
        return rows

    def close(self) -> None:
        self._verifier.close()


def _conclude(made: Trajectory, fights: FightBatch, row: int) -> None:
    measures = fights.metrics(row)
    made.won = bool(measures.get("success"))
    made.lore_adherence = measures.get("lore_adherence")
    made.game_return = round(float(fights.returns[row]), 4)
    violations = sum(fault in ("schema", "rules") for fault in made.rejections)
    made.reward = episode_reward(made.won, violations, sum(step.worse for step in made.steps))
