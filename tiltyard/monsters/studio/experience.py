"""What a monster is used to: fights like those it trained on, and the examples it was taught."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.policy.planner_dataset import CARD, PlannerDataset
from tiltyard.monsters.studio.fights import Fight, follow
from tiltyard.monsters.studio.plans import Plan, replay_plans
from tiltyard.monsters.studio.recordings import Recording, Tick, as_states
from tiltyard.monsters.studio.sparring import Sparring
from tiltyard.monsters.studio.subject import Subject
from tiltyard.monsters.teachers.trajectories import FILE
from tiltyard.tasks.solutions import split_thought

FIGHTS = 128
_BACKGROUND = 64


class Example(NamedTuple):
    recording: Recording
    tick: int
    plan: int | None = None  # its place among the planner's fights
    thought: str | None = None


class Experience:
    def __init__(self, subject: Subject) -> None:
        self.subject, self._plans = subject, dict[Path, tuple[object, list[Plan]]]()
        self.stage, self._data = (self._stage_with(name) for name in (FILE, CARD))

    def _stage_with(self, name: str) -> Path | None:
        found = self.subject.pipeline and sorted(self.subject.pipeline.glob(f"*/{name}"))
        return found[0].parent if found else None

    @cached_property
    def fights(self) -> list[Fight]:
        """On training's own seeds and scenarios."""
        first, subject = seeds.first_training_seed(0, 0), self.subject
        played = Sparring(subject, subject.field.bouts(range(first, first + FIGHTS)), recorded=True)
        fights = [Fight(subject.monster, one) for one in played.play().recordings]
        follow(fights)
        return fights

    def plans(self, stage: Path) -> list[Plan]:
        """Return the planner's fights, which are played again whenever their file has changed."""
        file = stage / FILE
        stamp = file.is_file() and (file.stat().st_size, file.stat().st_mtime_ns)
        if stage not in self._plans or self._plans[stage][0] != stamp:
            self._plans[stage] = stamp, replay_plans(self.subject, stage)
        return self._plans[stage][1]

    @cached_property
    def absence(self) -> str | None:
        """Why it has no fights, if it has none."""
        try:
            _ = self.fights
        except BadInput as error:
            return str(error)
        return None

    @cached_property
    def fractional(self) -> set[str]:
        """The features that are not always whole numbers in its fights, as flags and counts are."""
        ticks = [] if self.absence else [t for one in self.fights for t in one.recording.ticks]
        return self.subject.atlas.fractional(as_states(ticks, self.subject.monster))

    @cached_property
    def ranges(self) -> Array:
        """[2, features], of those that the game gives."""
        widths = [len(self.subject.monster.encoder.own_names)]
        own, entity = np.hsplit(np.array(self.subject.monster.described["ranges"]), widths)
        slot = np.hstack([[[0], [1]], entity])  # with `present`
        return np.hstack([np.tile(slot, SLOTS), own]).astype(np.float32)

    @cached_property
    def background(self) -> Array:
        """[rows, features]: usual states, or without its game any within the ranges."""
        rng, monster = np.random.default_rng(0), self.subject.monster
        if self.absence:
            found = np.zeros((_BACKGROUND, len(monster.outline.features)), np.float32)
            given = rng.uniform(self.ranges[0], self.ranges[1], (_BACKGROUND, self.ranges.shape[1]))
            found[:, : given.shape[1]] = given
            slots = monster.encoder.slots(found)
            slots[:, :, 0] = slots[:, :, 0].round() * bool(monster.encoder.entity_names)
            return found
        found = np.concatenate([one.moments().decided(monster).features for one in self.fights])
        return rng.choice(found, _BACKGROUND)

    @cached_property
    def _examples(self) -> tuple[list[Example], Array]:
        """PPO keeps no example, so a monster with no teacher has those of its own fights."""
        examples = self._taught() or [
            Example(one.recording, tick)
            for one in self.fights
            for tick in range(len(one.recording.ticks))
        ]
        return examples, self._scaled([one.recording.ticks[one.tick] for one in examples])

    def _taught(self) -> list[Example]:
        if not (self.stage and self._data):
            return []
        try:
            plans = self.plans(self.stage)
            steps = PlannerDataset(str(self._data)).steps("train")
        except BadInput:
            return []
        kept = {(one.prompt, one.steps[0]) for one in steps}
        return [
            Example(plan.recording, start, number, split_thought(step.reply).thought)
            for number, plan in enumerate(plans)
            for step, start in zip(plan.made.steps, plan.starts, strict=False)
            if (step.prompt, split_thought(step.reply)) in kept
        ]

    def _scaled(self, ticks: list[Tick]) -> Array:
        states = as_states(ticks, self.subject.monster)
        return self._in_ranges(self.subject.monster.encoder.encode(*states[:3]).features)

    def _in_ranges(self, features: Array) -> Array:
        return np.asarray(features[..., : self.ranges.shape[1]] / np.ptp(self.ranges, axis=0))

    def nearest(self, features: Array, count: int) -> list[dict[str, Any]]:
        """Each from another fight. A distance is in whole ranges of features."""
        if self.absence:
            return []
        examples, states = self._examples
        distances = np.linalg.norm(states - self._in_ranges(features), axis=1)
        found: dict[int, dict[str, Any]] = {}
        for place in distances.argsort(kind="stable").tolist():
            if len(found) == count:
                break
            recording, tick, plan, thought = examples[place]
            if id(recording) not in found:
                found[id(recording)] = {
                    "source": "own" if plan is None else "planner",
                    "distance": round(float(distances[place]), 4),
                    "action": self.subject.actions[recording.ticks[tick].action],
                    "outcome": recording.outcome,
                    "seed": recording.facts.seed,
                    "plan": plan,
                    "tick": tick,
                    "thought": thought,
                }
        return list(found.values())
