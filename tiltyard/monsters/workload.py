"""The evaluation of a monster's bundle, and of its stages that are no control policy."""

import os
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

from tiltyard.actors.evaluator import EVAL_METRICS, Evaluation
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Broadcast, Weights
from tiltyard.loop.backend import Role
from tiltyard.loop.config import GameTextRun
from tiltyard.loop.local import Globals, LocalBackend, call_once
from tiltyard.loop.plan import choose_threads
from tiltyard.loop.stopping import StopSignals
from tiltyard.monsters.bundles.game_setup import evaluate_monster
from tiltyard.monsters.bundles.origin import Origin
from tiltyard.monsters.pipeline.config import GenerateRun
from tiltyard.monsters.pipeline.game_plan import Pupil
from tiltyard.monsters.pipeline.generating import Generation, has_planned
from tiltyard.monsters.pipeline.planners import Planners
from tiltyard.monsters.policy.game_evaluator import GameEvaluator
from tiltyard.monsters.policy.planner_dataset import read_card
from tiltyard.monsters.runtime.bundle import Bundle
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys
from tiltyard.training.opening import stored_values, with_its_own_files
from tiltyard.workloads.text.workload import device_for


def evaluate_function(folder: RunFolder, changes: Keys) -> Evaluation:
    """The planner plays again. A data set has the scores of its held-out fights."""
    values = stored_values(folder.read_config(), folder, changes)
    if "curate" in values:
        for key in changes.keys() - {"eval.episodes"}:
            raise BadInput(f"{folder.location} is a data set, and {key} changes nothing in it.")
        scores = read_card(str(folder.location))["held_out_scores"]
    else:
        if not has_planned(folder):
            raise BadInput(f"{folder.location} has planned nothing yet.")
        config = with_its_own_files(GenerateRun.build(values), folder.location, changes)
        generation = Generation.of(config, folder)
        with closing(LocalBackend()) as backend:
            planners = Planners(backend, generation.roles(local=True), StopSignals())
            scores = generation.evaluate(
                planners, generation.instinct(folder), config.eval.episodes
            )
    return _as_evaluation(scores)


def evaluate_in_game(config: GameTextRun, weights: Weights | None, source: str) -> Evaluation:
    """With no weights, the untouched model. With its data gone, there is no similarity."""
    pupil = Pupil.of(config)
    pupil.task.prompter.spec.require_restoring()
    outline = pupil.outline
    steps = pupil.held_out_if_any(config.task.data)
    broadcast = None if weights is None else Broadcast(0, outline.prepare_weights(weights, source))
    blueprint = outline.blueprint(device_for(config), pupil.usual_length, training=False)
    build = partial(
        GameEvaluator, pupil.task, steps, outline.chat, blueprint, config.eval, config.seed
    )
    threads = choose_threads(config, outline.model, busy_cores=0)
    evaluation: Evaluation = call_once(Role("evaluator", build, 0, threads), "evaluate", broadcast)
    return evaluation


def evaluate_bundle(path: str | os.PathLike[str], changes: Keys) -> Evaluation:
    """The runtime plays, by the bundle's own rules."""
    if "rules.file" in changes:
        raise BadInput("A bundle plays by its own rules. `tiltyard bundle update` gives it others.")
    bundle = Bundle.read(path)
    with Globals().in_use():
        origin = Origin.of(bundle, changes)
        seeds = origin.seeds(2)
        if fights := changes.get("eval.episodes"):
            seeds = range(seeds.start, seeds.start + fights)
        return _as_evaluation(evaluate_monster(Monster.of(bundle), origin.setup, seeds))


def _as_evaluation(scores: Mapping[str, Any]) -> Evaluation:
    details = {name: value for name, value in scores.items() if name not in EVAL_METRICS}
    return Evaluation(*(scores.get(name, 0) for name in EVAL_METRICS), details=details)
