"""The routes of the Teacher view."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.monsters.bundles.game_setup import FightSpec, outcome_for
from tiltyard.monsters.playtest.simulation import Simulation
from tiltyard.monsters.studio.explanation import Explanation
from tiltyard.monsters.studio.fights import ReplayedFight
from tiltyard.monsters.studio.library import GenerateReply, Library
from tiltyard.monsters.studio.reference import ReferenceData, ReplayedPlan, read_plans
from tiltyard.monsters.studio.routes import Index, JsonObject
from tiltyard.monsters.teachers.trajectories import Trajectory
from tiltyard.tasks.solutions import split_thought
from tiltyard.tasks.step_rewards import Action, action_similarity, find_action


class TeacherRoutes:
    def __init__(self, library: Library) -> None:
        self._folder = library.folder
        self._library = library

    def planner(self, monster: str) -> JsonObject:
        """Name the stage whose plans the monster was taught from, if that is in the folder."""
        stage = self._library.reference(monster).stage
        return {"plans": stage and self._folder.name_of(stage)}

    def teacher(
        self, monster: str | None, plans: str, number: Index, writer: str | None
    ) -> JsonObject:
        """Compare a fight's steps with those of the language model `writer`, or else the monster.

        `starts` has each step's tick. It is None where no monster's game can replay the fight.
        """
        every = read_plans(stage := self._folder.find(plans))
        if number >= len(every):
            raise BadInput(f"There is no fight {number + 1} of {plans}: the last is {len(every)}.")
        made, replayed = every[number], None
        if writer:
            beside = compare_with_language_model(self._library.language_model(writer), made)
            if monster:
                with suppress(BadInput):  # It may be of another species, or have no game.
                    replayed = self._library.reference(monster).plans(stage)[number]
        elif monster:
            reference = self._library.reference(monster)
            replayed = reference.plans(stage)[number]
            beside = compare_with_network(reference, replayed)
        else:
            raise BadInput("Name a monster or a language model as the student.")
        outcome = "won" if made.won else "did not win"
        return beside | {
            "plans": [one.scenario for one in every],
            "outcome": replayed.recording.outcome if replayed else outcome,
            "starts": replayed.starts if replayed else None,
        }


_Row = dict[str, Any]

_LEVELS = {
    "type": "intent",
    "params.tactic": "tactic",
    "params.execution": "execution",
    "params.otherwise": "second choice of execution",
    "target": "target",
    "timing.holds": "step's length",
    "metadata.because": "reason given",
}


def compare_with_network(reference: ReferenceData, plan: ReplayedPlan) -> dict[str, Any]:
    """A step's similarity is the share of levels that agree, over all its ticks."""
    loaded = reference.loaded
    fight = ReplayedFight(loaded.monster, plan.recording)
    taught, chosen = fight.actions, fight.inputs().decide(loaded.monster).actions
    paths, names = np.array(loaded.side.tree.ancestors), loaded.actions
    agreed = (paths[taught] == paths[chosen]).mean(1)
    rows = _planner_steps(plan.made)
    for row, (start, end) in zip(rows, pairwise(plan.starts), strict=True):
        pairs = Counter(zip(chosen[start:end], taught[start:end], strict=True))
        row["similarity"] = float(agreed[start:end].mean())
        row["is_alike"] = all(own == planners for own, planners in pairs)
        row["choices"] = [
            {"student": names[own], "teacher": names[planners], "ticks": ticks}
            for (own, planners), ticks in pairs.items()
        ]
    if parting := _first_divergence(plan.made, rows):
        tick = int((taught != chosen).argmax())
        decision = Explanation(loaded, fight.inputs(tick, tick + 1))
        parting |= decision.features(reference) | {
            "tick": tick,
            "level": _level(names[taught[tick]], names[chosen[tick]]),
            "teacher": names[taught[tick]],
            "student": names[chosen[tick]],
            "confidence": decision.summary()["confidence"],
            "teachers_chance": round(float(decision.chances[taught[tick]]), 4),
        }
    alone = Simulation(loaded, [FightSpec(plan.made.seed, plan.made.settings)]).play()
    return {"steps": rows, "parting": parting, "alone": outcome_for(alone.side, alone.winners[0])}


def compare_with_language_model(write: GenerateReply, made: Trajectory) -> dict[str, Any]:
    """A step's similarity is the one that SRL rewards. It is alike only if every field is."""
    rows = _planner_steps(made)
    for row, step in zip(rows, made.steps, strict=True):
        reply = write(step.prompt)
        taught, own = find_action(step.reply) or {}, find_action(reply)
        differences = list(_differences(taught, own)) if own else []
        row |= {
            "student": _step(reply) if own else {"reply": reply},
            "similarity": action_similarity(own, taught) if own else 0,
            "is_alike": bool(own) and not differences,
            "differences": differences,
        }
    if parting := _first_divergence(made, rows):
        fields = [one["field"] for one in rows[parting["step"]]["differences"]]
        named = (level for field, level in _LEVELS.items() if field in fields)
        parting["level"] = next(named, f"field {fields[0]}" if fields else "form of the reply")
    return {"steps": rows, "parting": parting}


def _planner_steps(made: Trajectory) -> list[_Row]:
    """Return the planner's steps as it wrote them, which are the same beside every student."""
    return [{"teacher": _step(one.reply)} for one in made.steps]


def _step(reply: str) -> dict[str, Any]:
    action = find_action(reply) or {}
    params = action["params"] if isinstance(action.get("params"), dict) else {}
    names = action.get("type"), params.get("tactic"), params.get("execution")
    otherwise = params.get("otherwise")
    return {
        "action": "/".join(map(str, filter(None, names))),
        "otherwise": str(otherwise) if otherwise and otherwise != names[-1] else None,
        "thought": split_thought(reply).thought,
    }


def _differences(taught: Action, own: Action, above: str = "") -> Iterator[dict[str, Any]]:
    """Yield each field that differs, with both values as JSON. One that is absent is None."""
    for name in taught | own:
        if all(isinstance(one.get(name), dict) for one in (taught, own)):
            yield from _differences(taught[name], own[name], f"{above}{name}.")
            continue
        teacher, student = (
            json.dumps(one[name], sort_keys=True, ensure_ascii=False) if name in one else None
            for one in (taught, own)
        )
        if teacher != student:
            yield {"field": f"{above}{name}", "teacher": teacher, "student": student}


def _level(teacher: str, student: str) -> str:
    upper = zip(("intent", "tactic"), teacher.split("/")[:-1], student.split("/"), strict=False)
    return next((name for name, one, other in upper if one != other), "execution")


def _first_divergence(made: Trajectory, rows: list[_Row]) -> dict[str, Any] | None:
    for number, (row, step) in enumerate(zip(rows, made.steps, strict=True)):
        if not row["is_alike"]:
            return {"step": number, "prompt": step.prompt}
    return None
