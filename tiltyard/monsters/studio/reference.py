"""What a monster is used to: fights like those it trained on, and the examples it was taught."""

from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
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
from tiltyard.monsters.playtest.loading import LoadedMonster
from tiltyard.monsters.playtest.recordings import FightInfo, Recording, Tick, as_states
from tiltyard.monsters.playtest.simulation import Simulation
from tiltyard.monsters.policy.fight_batch import FightBatch
from tiltyard.monsters.policy.game_spec import GameSpec, Scenario
from tiltyard.monsters.policy.moves import MalformedStep, Moves
from tiltyard.monsters.policy.planner_dataset import CARD, PlannerDataset
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.studio.fights import ReplayedFight, replay_memories
from tiltyard.monsters.teachers.trajectories import FILE, Trajectory
from tiltyard.tasks.solutions import split_thought
from tiltyard.tasks.step_rewards import find_action

FIGHTS = 128
_BACKGROUND = 64
MOST_PLANS = 100


class ReplayedPlan(NamedTuple):
    made: Trajectory
    recording: Recording
    starts: list[int]  # the tick of each step, and then the end


class _Example(NamedTuple):
    recording: Recording
    tick: int
    plan: int | None = None  # its place among the planner's fights
    thought: str | None = None


class ReferenceData:
    def __init__(self, loaded: LoadedMonster) -> None:
        self.loaded, self._plans = loaded, dict[Path, tuple[object, list[ReplayedPlan]]]()
        self.stage, self._data = (self._stage_with(name) for name in (FILE, CARD))

    def _stage_with(self, name: str) -> Path | None:
        found = self.loaded.pipeline and sorted(self.loaded.pipeline.glob(f"*/{name}"))
        return found[0].parent if found else None

    @cached_property
    def fights(self) -> list[ReplayedFight]:
        """On training's own seeds and scenarios."""
        first, loaded = seeds.first_training_seed(0, 0), self.loaded
        simulation = Simulation(
            loaded, loaded.setup.fight_specs(range(first, first + FIGHTS)), recorded=True
        )
        fights = [ReplayedFight(loaded.monster, one) for one in simulation.play().recordings]
        replay_memories(fights)
        return fights

    def plans(self, stage: Path) -> list[ReplayedPlan]:
        """Return the planner's fights, which are played again whenever their file has changed."""
        file = stage / FILE
        stamp = file.is_file() and (file.stat().st_size, file.stat().st_mtime_ns)
        if stage not in self._plans or self._plans[stage][0] != stamp:
            self._plans[stage] = stamp, replay_plans(self.loaded, stage)
        return self._plans[stage][1]

    @cached_property
    def no_fights_reason(self) -> str | None:
        """Why it has no fights, if it has none."""
        try:
            _ = self.fights
        except BadInput as error:
            return str(error)
        return None

    @cached_property
    def fractional(self) -> set[str]:
        """The features that are not always whole numbers in its fights, as flags and counts are."""
        ticks = (
            [] if self.no_fights_reason else [t for one in self.fights for t in one.recording.ticks]
        )
        return self.loaded.layout.fractional(as_states(ticks, self.loaded.monster))

    @cached_property
    def ranges(self) -> Array:
        """[2, features], of those that the game gives."""
        widths = [len(self.loaded.monster.encoder.own_names)]
        own, entity = np.hsplit(np.array(self.loaded.monster.described["ranges"]), widths)
        slot = np.hstack([[[0], [1]], entity])  # with `present`
        return np.hstack([np.tile(slot, SLOTS), own]).astype(np.float32)

    @cached_property
    def background(self) -> Array:
        """[rows, features]: usual states, or without its game any within the ranges."""
        rng, monster = np.random.default_rng(0), self.loaded.monster
        if self.no_fights_reason:
            found = np.zeros((_BACKGROUND, len(monster.outline.features)), np.float32)
            given = rng.uniform(self.ranges[0], self.ranges[1], (_BACKGROUND, self.ranges.shape[1]))
            found[:, : given.shape[1]] = given
            slots = monster.encoder.slots(found)
            slots[:, :, 0] = slots[:, :, 0].round() * bool(monster.encoder.entity_names)
            return found
        found = np.concatenate([one.inputs().decide(monster).features for one in self.fights])
        return rng.choice(found, _BACKGROUND)

    @cached_property
    def _examples(self) -> tuple[list[_Example], Array]:
        """PPO keeps no example, so a monster with no teacher has those of its own fights."""
        examples = self._taught() or [
            _Example(one.recording, tick)
            for one in self.fights
            for tick in range(len(one.recording.ticks))
        ]
        return examples, self._scaled([one.recording.ticks[one.tick] for one in examples])

    def _taught(self) -> list[_Example]:
        if not (self.stage and self._data):
            return []
        try:
            plans = self.plans(self.stage)
            steps = PlannerDataset(str(self._data)).steps("train")
        except BadInput:
            return []
        kept = {(one.prompt, one.steps[0]) for one in steps}
        return [
            _Example(plan.recording, start, number, split_thought(step.reply).thought)
            for number, plan in enumerate(plans)
            for step, start in zip(plan.made.steps, plan.starts, strict=False)
            if (step.prompt, split_thought(step.reply)) in kept
        ]

    def _scaled(self, ticks: list[Tick]) -> Array:
        states = as_states(ticks, self.loaded.monster)
        return self._in_ranges(self.loaded.monster.encoder.encode(*states[:3]).features)

    def _in_ranges(self, features: Array) -> Array:
        return np.asarray(features[..., : self.ranges.shape[1]] / np.ptp(self.ranges, axis=0))

    def nearest(self, features: Array, count: int) -> list[dict[str, Any]]:
        """Each from another fight. A distance is in whole ranges of features."""
        if self.no_fights_reason:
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
                    "action": self.loaded.actions[recording.ticks[tick].action],
                    "outcome": recording.outcome,
                    "seed": recording.info.seed,
                    "plan": plan,
                    "tick": tick,
                    "thought": thought,
                }
        return list(found.values())


def read_plans(stage: Path) -> list[Trajectory]:
    """The first of those that are the planner's own best."""
    try:
        with (stage / FILE).open("rb") as file:
            whole = (line for line in file if line.endswith(b"\n") and line.strip())
            made = map(Trajectory.model_validate_json, whole)
            return list(islice((one for one in made if one.steps and not one.variant), MOST_PLANS))
    except (OSError, ValidationError):
        raise BadInput(f"{stage.name}/{FILE} is damaged or missing.") from None


def replay_plans(loaded: LoadedMonster, stage: Path) -> list[ReplayedPlan]:
    made, setup = read_plans(stage), loaded.setup
    if not made or (made[0].game, made[0].species) != (setup.declaration.name, setup.species):
        raise BadInput(f"{stage.name} has no plans for the {setup.species}.")
    kept = stage / "rules.yaml"
    terms = MatchConfig(setup.side_name, RuleFile.read(kept) if kept.is_file() else None)
    seen = setup.declaration, setup.side, setup.observer.outline
    world = GameSpec(setup.source, terms, *seen, setup.species, made[0].family, {}, None)
    moves = Moves(setup.side, world.outline)
    with wrap_user_errors("game"), closing(_RecordedFights(world, moves, made)) as fights:
        starts = [[0] for _ in made]
        for number in range(max(len(one.steps) for one in made)):
            rows = [row for row, one in enumerate(made) if number < len(one.steps)]
            try:
                steps = [
                    moves.read(find_action(made[row].steps[number].reply) or {}) for row in rows
                ]
            except MalformedStep as error:
                raise BadInput(f"A plan does not fit this game. {error}") from None
            fights.play(np.array(rows), *np.array(steps).T)
            for row in rows:
                starts[row].append(len(fights.recordings[row].ticks))
        for recording, winner in zip(fights.recordings, fights.match.game.outcome(), strict=True):
            recording.outcome = outcome_for(fights.match.side, winner)
    plans = list(map(ReplayedPlan, made, fights.recordings, starts))
    for one in plans:
        if one.made.won != (one.recording.outcome == "won") or 0 in np.diff(one.starts):
            raise BadInput(f"The game or the species has changed since {stage.name} was planned.")
    return plans


class _RecordedFights(FightBatch):
    def __init__(self, world: GameSpec, moves: Moves, made: Sequence[Trajectory]) -> None:
        super().__init__(world, moves, len(made))
        self.begin([Scenario(one.scenario, one.seed, one.settings) for one in made])
        self.recordings = [
            Recording(
                FightInfo(
                    note=f"The planner, in {one.scenario}.",
                    forced=True,
                    seed=one.seed,
                    settings=one.settings,
                    scenery=list(self.match.game.scenery(row)),
                )
            )
            for row, one in enumerate(made)
        ]

    def tick(self, actions: Array, waiting: Array) -> None:
        (own, entities, counts), legal = self.match.raw_state
        theirs = np.split(entities, counts.cumsum())
        for row in np.flatnonzero(~waiting).tolist():
            seen = own[row], theirs[row].ravel(), legal[row]
            self.recordings[row].ticks.append(Tick(*seen, int(actions[row])))
        super().tick(actions, waiting)
