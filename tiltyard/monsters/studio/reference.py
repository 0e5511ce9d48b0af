"""The fights and training examples that a monster's decisions are compared with."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from tiltyard.core import seeds
from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.game_setup import outcome_for
from tiltyard.monsters.game.match import MatchConfig
from tiltyard.monsters.game.outline import SLOTS
from tiltyard.monsters.game.spec import GameSpec, Scenario
from tiltyard.monsters.playtest.recordings import FightInfo, Recording, Tick, as_states
from tiltyard.monsters.playtest.simulation import LoadedMonster, Simulation
from tiltyard.monsters.policy.game_task import CARD, PlannerDataset
from tiltyard.monsters.policy.moves import MalformedStep, Moves
from tiltyard.monsters.policy.verifier import FightBatch
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.studio.fights import ReplayedFight, replay_memories
from tiltyard.monsters.studio.folder import file_stamp
from tiltyard.monsters.teachers.trajectories import FILE, Trajectory
from tiltyard.tasks.solutions import split_thought
from tiltyard.tasks.step_rewards import find_action

_FIGHTS = 128
_BACKGROUND = 64
_MAX_PLANS = 100


class ReplayedPlan(NamedTuple):
    """One of the planner's fights, played again so that it has every tick."""

    trajectory: Trajectory
    recording: Recording
    starts: list[int]  # the tick of each step, and then the end


class _Example(NamedTuple):
    recording: Recording
    tick: int
    plan: int | None = None  # its index among the planner's fights
    thought: str | None = None


class ReferenceData:
    """What is usual for one monster: fights like those in training, and the plans it was taught."""

    def __init__(self, loaded: LoadedMonster) -> None:
        self.loaded = loaded
        self._replay = lru_cache(16)(lambda stage, _stamp: replay_plans(loaded, stage))
        self.stage, self._data = self._find_stage(FILE), self._find_stage(CARD)

    def _find_stage(self, name: str) -> Path | None:
        files = self.loaded.pipeline and sorted(self.loaded.pipeline.glob(f"*/{name}"))
        return files[0].parent if files else None

    @cached_property
    def fights(self) -> list[ReplayedFight]:
        """The monster's fights on training's own seeds and scenarios."""
        first, loaded = seeds.first_training_seed(0, 0), self.loaded
        specs = loaded.setup.fight_specs(range(first, first + _FIGHTS))
        recordings = Simulation(loaded, specs, recorded=True).play().recordings
        fights = [ReplayedFight(loaded.monster, recording) for recording in recordings]
        replay_memories(fights)
        return fights

    def plans(self, stage: Path) -> list[ReplayedPlan]:
        """Return the planner's fights, which are played again whenever their file has changed."""
        return self._replay(stage, file_stamp(stage / FILE))

    @cached_property
    def no_fights_reason(self) -> str | None:
        """Why the monster cannot play its fights, or None if it can."""
        try:
            _ = self.fights
        except BadInput as error:
            return str(error)
        return None

    @cached_property
    def fractional(self) -> set[str]:
        """The features that are not always whole numbers in its fights, as flags and counts are."""
        ticks = [] if self.no_fights_reason else [t for f in self.fights for t in f.recording.ticks]
        return self.loaded.layout.fractional(as_states(ticks, self.loaded.monster))

    @cached_property
    def ranges(self) -> Array:
        """The declared range of each feature that the game gives, as [2, features]."""
        widths = [len(self.loaded.monster.encoder.own_names)]
        own, entity = np.hsplit(np.array(self.loaded.monster.described["ranges"]), widths)
        slot = np.hstack([[[0], [1]], entity])  # with `present`
        return np.hstack([np.tile(slot, SLOTS), own]).astype(np.float32)

    @cached_property
    def background(self) -> Array:
        """Usual states as [rows, features]. With no game, they are drawn within the ranges."""
        rng, monster = np.random.default_rng(0), self.loaded.monster
        if self.no_fights_reason:
            states = np.zeros((_BACKGROUND, len(monster.outline.features)), np.float32)
            drawn = rng.uniform(self.ranges[0], self.ranges[1], (_BACKGROUND, self.ranges.shape[1]))
            states[:, : drawn.shape[1]] = drawn
            slots = monster.encoder.slots(states)
            slots[:, :, 0] = slots[:, :, 0].round() * bool(monster.encoder.entity_names)
            return states
        states = np.concatenate([fight.inputs().decide(monster).features for fight in self.fights])
        return rng.choice(states, _BACKGROUND)

    @cached_property
    def _examples(self) -> tuple[list[_Example], Array]:
        """The examples and their states. PPO keeps none, so its monster's own fights serve."""
        examples = self._taught_examples() or [
            _Example(fight.recording, tick)
            for fight in self.fights
            for tick in range(len(fight.recording.ticks))
        ]
        states = as_states([e.recording.ticks[e.tick] for e in examples], self.loaded.monster)
        return examples, self._in_ranges(self.loaded.monster.encoder.encode(*states[:3]).features)

    def _taught_examples(self) -> list[_Example]:
        if not (self.stage and self._data):
            return []
        try:
            plans = self.plans(self.stage)
            steps = PlannerDataset(str(self._data)).steps("train")
        except BadInput:
            return []
        kept = {(step.prompt, step.steps[0]) for step in steps}
        return [
            _Example(plan.recording, start, number, split_thought(step.reply).thought)
            for number, plan in enumerate(plans)
            for step, start in zip(plan.trajectory.steps, plan.starts, strict=False)
            if (step.prompt, split_thought(step.reply)) in kept
        ]

    def _in_ranges(self, features: Array) -> Array:
        return np.asarray(features[..., : self.ranges.shape[1]] / np.ptp(self.ranges, axis=0))

    def nearest(self, features: Array, count: int) -> list[dict[str, Any]]:
        """Return the nearest examples, each from another fight. Distance is in feature ranges."""
        if self.no_fights_reason:
            return []
        examples, states = self._examples
        distances = np.linalg.norm(states - self._in_ranges(features), axis=1)
        by_fight: dict[Recording, dict[str, Any]] = {}
        for index in distances.argsort(kind="stable").tolist():
            if len(by_fight) == count:
                break
            recording, tick, plan, thought = examples[index]
            if recording not in by_fight:
                by_fight[recording] = {
                    "source": "own" if plan is None else "planner",
                    "distance": round(float(distances[index]), 4),
                    "action": self.loaded.actions[recording.ticks[tick].action],
                    "outcome": recording.outcome,
                    "seed": recording.info.seed,
                    "plan": plan,
                    "tick": tick,
                    "thought": thought,
                }
        return list(by_fight.values())


def read_plans(stage: Path) -> list[Trajectory]:
    """Return the first of a stage's trajectories that are the planner's best, and not variants."""
    try:
        with (stage / FILE).open("rb") as file:
            whole = (line for line in file if line.endswith(b"\n") and line.strip())
            trajectories = map(Trajectory.model_validate_json, whole)
            return list(islice((t for t in trajectories if t.steps and not t.variant), _MAX_PLANS))
    except (OSError, ValidationError):
        raise BadInput(f"{stage.name}/{FILE} is damaged or missing.") from None


def replay_plans(loaded: LoadedMonster, stage: Path) -> list[ReplayedPlan]:
    """Play a stage's plans again in the monster's game, and check that they end as they did."""
    trajectories, setup = read_plans(stage), loaded.setup
    expected = setup.declaration.name, setup.species
    if not trajectories or (trajectories[0].game, trajectories[0].species) != expected:
        raise BadInput(f"{stage.name} has no plans for the {setup.species}.")
    kept = stage / "rules.yaml"
    match_config = MatchConfig(setup.side_name, RuleFile.read(kept) if kept.is_file() else None)
    spec = replace(setup, match_config=match_config)
    moves = Moves(setup.side, spec.outline)
    with wrap_user_errors("game"), closing(_RecordedFights(spec, moves, trajectories)) as fights:
        starts = [[0] for _ in trajectories]
        for number in range(max(len(t.steps) for t in trajectories)):
            rows = [row for row, t in enumerate(trajectories) if number < len(t.steps)]
            try:
                replies = (trajectories[row].steps[number].reply for row in rows)
                steps = [moves.read(find_action(reply) or {}) for reply in replies]
            except MalformedStep as error:
                raise BadInput(f"A plan does not fit this game. {error}") from None
            fights.play(np.array(rows), *np.array(steps).T)
            for row in rows:
                starts[row].append(len(fights.recordings[row].ticks))
        for recording, winner in zip(fights.recordings, fights.match.game.outcome(), strict=True):
            recording.outcome = outcome_for(fights.match.side, winner)
    plans = list(map(ReplayedPlan, trajectories, fights.recordings, starts))
    for plan in plans:
        if plan.trajectory.won != (plan.recording.outcome == "won") or 0 in np.diff(plan.starts):
            raise BadInput(f"The game or the species has changed since {stage.name} was planned.")
    return plans


class _RecordedFights(FightBatch):
    def __init__(self, spec: GameSpec, moves: Moves, trajectories: Sequence[Trajectory]) -> None:
        super().__init__(spec, moves, len(trajectories))
        self.begin([Scenario(t.scenario, t.seed, t.settings) for t in trajectories])
        self.recordings: list[Recording] = []
        for row, plan in enumerate(trajectories):
            scenery, note = list(self.match.game.scenery(row)), f"The planner, in {plan.scenario}."
            info = FightInfo(seed=plan.seed, settings=plan.settings, scenery=scenery)
            self.recordings.append(Recording(info).with_info(note=note, forced=True))

    def tick(self, actions: Array, waiting: Array) -> None:
        (own, entities, counts), legal = self.match.raw_state
        theirs = np.split(entities, counts.cumsum())
        for row in np.flatnonzero(~waiting).tolist():
            seen = own[row], theirs[row].ravel(), legal[row]
            self.recordings[row].ticks.append(Tick(*seen, int(actions[row])))
        super().tick(actions, waiting)
