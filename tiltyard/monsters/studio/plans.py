"""A planner's fights, played again so that they can be looked at tick by tick."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.field import outcome_for
from tiltyard.monsters.game.match import MatchConfig
from tiltyard.monsters.policy.fight_batch import FightBatch
from tiltyard.monsters.policy.game_spec import GameSpec, Scenario
from tiltyard.monsters.policy.moves import MalformedStep, Moves
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.monsters.studio.recordings import Facts, Recording, Tick
from tiltyard.monsters.studio.subject import Subject
from tiltyard.monsters.teachers.trajectories import FILE, Trajectory
from tiltyard.tasks.similarity import find_action

MOST_PLANS = 100


class Plan(NamedTuple):
    made: Trajectory
    recording: Recording
    starts: list[int]  # the tick of each step, and then the end


def read_plans(stage: Path) -> list[Trajectory]:
    """The first of those that are the planner's own best."""
    try:
        with (stage / FILE).open("rb") as file:
            whole = (line for line in file if line.endswith(b"\n") and line.strip())
            made = map(Trajectory.model_validate_json, whole)
            return list(islice((one for one in made if one.steps and not one.variant), MOST_PLANS))
    except (OSError, ValidationError):
        raise BadInput(f"{stage.name}/{FILE} is damaged or missing.") from None


def replay_plans(subject: Subject, stage: Path) -> list[Plan]:
    made, field = read_plans(stage), subject.field
    if not made or (made[0].game, made[0].species) != (field.declaration.name, field.species):
        raise BadInput(f"{stage.name} has no plans for the {field.species}.")
    kept = stage / "rules.yaml"
    terms = MatchConfig(field.side_name, RuleFile.read(kept) if kept.is_file() else None)
    seen = field.declaration, field.side, field.observer.outline
    world = GameSpec(field.source, terms, *seen, field.species, made[0].family, {}, None)
    moves = Moves(field.side, world.outline)
    with wrap_user_errors("game"), closing(_Filmed(world, moves, made)) as fights:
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
    plans = list(map(Plan, made, fights.recordings, starts))
    for one in plans:
        if one.made.won != (one.recording.outcome == "won") or 0 in np.diff(one.starts):
            raise BadInput(f"The game or the species has changed since {stage.name} was planned.")
    return plans


class _Filmed(FightBatch):
    def __init__(self, world: GameSpec, moves: Moves, made: Sequence[Trajectory]) -> None:
        super().__init__(world, moves, len(made))
        self.begin([Scenario(one.scenario, one.seed, one.settings) for one in made])
        self.recordings = [
            Recording(
                Facts(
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
