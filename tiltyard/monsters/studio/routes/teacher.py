"""The Teacher view: a planner's steps beside what its student would do in the same states."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.monsters.bundles.game_setup import FightSpec, outcome_for
from tiltyard.monsters.playtest.simulation import Simulation
from tiltyard.monsters.studio.explanation import Explanation
from tiltyard.monsters.studio.fights import ReplayedFight
from tiltyard.monsters.studio.library import GenerateReply, Library
from tiltyard.monsters.studio.reference import ReferenceData, ReplayedPlan, read_plans
from tiltyard.monsters.studio.routes import Index, Json
from tiltyard.monsters.teachers.trajectories import Trajectory
from tiltyard.tasks.solutions import split_thought
from tiltyard.tasks.step_rewards import Action, action_similarity, find_action

_LEVEL_OF_FIELD = {
    "type": "intent",
    "params.tactic": "tactic",
    "params.execution": "execution",
    "params.otherwise": "second choice of execution",
    "target": "target",
    "timing.holds": "step's length",
    "metadata.because": "reason given",
}


class TeacherRoutes:
    """The routes that compare a planner's fights with a network or a language model."""

    def __init__(self, library: Library) -> None:
        self._library = library

    def planner(self, monster: str) -> Json:
        """Name the stage whose plans the monster was taught from, if that is in the folder."""
        stage = self._library.reference(monster).stage
        return {"plans": stage and self._library.folder.name_of(stage)}

    def teacher(
        self, monster: str | None, plans: str, number: Index, language_model: str | None
    ) -> Json:
        """Compare a fight's steps with those of a language model, or else those of the monster.

        `starts` has each step's tick. It is None if no monster's game can replay the fight.
        """
        trajectories = read_plans(stage := self._library.folder.find(plans))
        if number >= len(trajectories):
            last = len(trajectories)
            raise BadInput(f"There is no fight {number + 1} of {plans}: the last is {last}.")
        trajectory, replayed = trajectories[number], None
        if language_model:
            generate = self._library.language_model(language_model)
            comparison = compare_with_language_model(generate, trajectory)
            if monster:
                with suppress(BadInput):  # It may be of another species, or have no game.
                    replayed = self._library.reference(monster).plans(stage)[number]
        elif monster:
            reference = self._library.reference(monster)
            replayed = reference.plans(stage)[number]
            comparison = compare_with_network(reference, replayed)
        else:
            raise BadInput("Name a monster or a language model as the student.")
        outcome = "won" if trajectory.won else "did not win"
        return comparison | {
            "plans": [t.scenario for t in trajectories],
            "outcome": replayed.recording.outcome if replayed else outcome,
            "starts": replayed.starts if replayed else None,
        }


def compare_with_network(reference: ReferenceData, plan: ReplayedPlan) -> Json:
    """Compare each step with the monster's choices, by the share of tree levels that agree."""
    loaded = reference.loaded
    fight = ReplayedFight(loaded.monster, plan.recording)
    taught, chosen = fight.actions, fight.inputs().decide(loaded.monster).actions
    paths, names = np.array(loaded.side.tree.ancestors), loaded.actions
    agreed = (paths[taught] == paths[chosen]).mean(1)
    rows = _planner_steps(plan.trajectory)
    for row, (start, end) in zip(rows, pairwise(plan.starts), strict=True):
        pairs = Counter(zip(chosen[start:end], taught[start:end], strict=True))
        row["similarity"] = float(agreed[start:end].mean())
        row["is_alike"] = all(student == teacher for student, teacher in pairs)
        row["choices"] = [
            {"student": names[student], "teacher": names[teacher], "ticks": ticks}
            for (student, teacher), ticks in pairs.items()
        ]
    if divergence := _first_divergence(plan.trajectory, rows):
        tick = int((taught != chosen).argmax())
        explanation = Explanation(loaded, fight.inputs(tick, tick + 1))
        divergence |= explanation.features(reference) | {
            "tick": tick,
            "level": _level(names[taught[tick]], names[chosen[tick]]),
            "teacher": names[taught[tick]],
            "student": names[chosen[tick]],
            "confidence": explanation.summary()["confidence"],
            "teachers_chance": round(float(explanation.probabilities[taught[tick]]), 4),
        }
    alone = Simulation(loaded, [FightSpec(plan.trajectory.seed, plan.trajectory.settings)]).play()
    outcome = outcome_for(alone.side, alone.winners[0])
    return {"steps": rows, "divergence": divergence, "alone": outcome}


def compare_with_language_model(generate: GenerateReply, trajectory: Trajectory) -> Json:
    """Compare each step with the model's reply, by the similarity that SRL rewards.

    A step is alike only if every field is.
    """
    rows = _planner_steps(trajectory)
    for row, step in zip(rows, trajectory.steps, strict=True):
        reply = generate(step.prompt)
        taught, chosen = find_action(step.reply) or {}, find_action(reply)
        differences = list(_differences(taught, chosen)) if chosen else []
        row |= {
            "student": _step(reply) if chosen else {"reply": reply},
            "similarity": action_similarity(chosen, taught) if chosen else 0,
            "is_alike": bool(chosen) and not differences,
            "differences": differences,
        }
    if divergence := _first_divergence(trajectory, rows):
        fields = [d["field"] for d in rows[divergence["step"]]["differences"]]
        named = (level for field, level in _LEVEL_OF_FIELD.items() if field in fields)
        divergence["level"] = next(named, f"field {fields[0]}" if fields else "form of the reply")
    return {"steps": rows, "divergence": divergence}


def _planner_steps(trajectory: Trajectory) -> list[Json]:
    """Return the planner's steps as it wrote them, which are the same beside every student."""
    return [{"teacher": _step(step.reply)} for step in trajectory.steps]


def _step(reply: str) -> Json:
    action = find_action(reply) or {}
    params = action["params"] if isinstance(action.get("params"), dict) else {}
    names = action.get("type"), params.get("tactic"), params.get("execution")
    otherwise = params.get("otherwise")
    return {
        "action": "/".join(map(str, filter(None, names))),
        "otherwise": str(otherwise) if otherwise and otherwise != names[-1] else None,
        "thought": split_thought(reply).thought,
    }


def _differences(taught: Action, chosen: Action, above: str = "") -> Iterator[Json]:
    """Yield each field that differs, with both values as JSON. One that is absent is None."""
    for name in taught | chosen:
        if all(isinstance(action.get(name), dict) for action in (taught, chosen)):
            yield from _differences(taught[name], chosen[name], f"{above}{name}.")
            continue
        teacher, student = (
            json.dumps(action[name], sort_keys=True, ensure_ascii=False) if name in action else None
            for action in (taught, chosen)
        )
        if teacher != student:
            yield {"field": f"{above}{name}", "teacher": teacher, "student": student}


def _level(teacher: str, student: str) -> str:
    upper = zip(("intent", "tactic"), teacher.split("/")[:-1], student.split("/"), strict=False)
    return next((name for name, taught, chosen in upper if taught != chosen), "execution")


def _first_divergence(trajectory: Trajectory, rows: list[Json]) -> Json | None:
    for number, (row, step) in enumerate(zip(rows, trajectory.steps, strict=True)):
        if not row["is_alike"]:
            return {"step": number, "prompt": step.prompt}
    return None
