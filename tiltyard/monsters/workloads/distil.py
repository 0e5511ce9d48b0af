"""`distil`: a small policy learns a game from a language model that sits beside each collector."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tiltyard.actors.evaluator import EVAL_METRICS
from tiltyard.core.errors import BadInput
from tiltyard.core.schedules import Counters
from tiltyard.envs.probe import Environment
from tiltyard.loop.backend import Role
from tiltyard.monsters.game.spec import GameSpec
from tiltyard.monsters.policy import roles
from tiltyard.monsters.policy.distil import DistilConfig
from tiltyard.monsters.workloads.control import GameWorkload
from tiltyard.monsters.workloads.text import GameLanguageModel, GameTextRun, GameTextWorkload
from tiltyard.policies.blueprint import Blueprint
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.networks.models import parameter_count
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.tasks.step_rewards import find_action
from tiltyard.workloads.base import GPUProbe, Machine
from tiltyard.workloads.control.plan import ControlPlan
from tiltyard.workloads.control.workload import ControlEstimate
from tiltyard.workloads.estimate import GPU_FROM_PARAMETERS, Estimate
from tiltyard.workloads.text.placement import collector_gpu_blueprint
from tiltyard.workloads.text.workload import TextEstimate


class DistilWorkload(GameWorkload):
    """A student that plays the full game alone, since that is all that its teacher knows."""

    def plan(self, resumed: Checkpoint | None, machine: Machine) -> ControlPlan:
        config, folder = self.config, self._teacher_folder()
        if lore := folder.kept("lore"):  # It tells the teacher what is in character.
            config = config.changed("env", kwargs={"lore": str(lore)} | config.env.kwargs)
        plan = GameWorkload(config).plan(resumed, machine)
        evaluation = replace(plan.environment.evaluated, lessons=())
        environment = replace(plan.environment, lessons=(), evaluation=evaluation)
        teacher, saved = self._open_teacher(folder, environment)
        blueprint, resources, notes = _place_teacher(plan, teacher, machine.probe_gpu)
        weights = teacher.spec.prepare_weights(saved.weights, f"policy.teacher={folder.location}")
        changes: dict[str, Any] = {
            "notes": (*plan.notes, *notes),
            "environment": environment,
            "curriculum": None,
            "evaluation_names": [*EVAL_METRICS, "similarity", *evaluation.metric_names],
            "training_names": environment.metric_names,
        }
        return _DistilPlan(
            **vars(plan) | changes,
            teacher=roles.DistilTeacher(teacher.task, teacher.spec.chat, blueprint, weights),
            collector_resources=resources,
            held_out=_held_out_steps(teacher, folder),
        )

    def estimate(self, earlier: Sequence[Estimate], *, reads_init: bool) -> ControlEstimate:
        estimate = super().estimate(earlier, reads_init=reads_init)
        if taught := [each for each in earlier if isinstance(each, TextEstimate)]:
            models = taught[-1].models
        else:
            folder = self._teacher_folder()
            models = [_teacher_workload(folder.read_config(), folder).model_size()]
        return replace(estimate, models=models, metrics=[*estimate.metrics, "similarity"])

    def _evaluation_environment(
        self, environment: Environment, baseline: str | None
    ) -> Environment:
        return super()._evaluation_environment(replace(environment, lessons=()), baseline)

    def _evaluator(
        self, environment: Environment, blueprint: Blueprint, baseline: str | None
    ) -> Role:
        role = super()._evaluator(environment, blueprint, baseline)
        if baseline:
            return role
        try:
            folder = self._teacher_folder()
            teacher, _ = self._open_teacher(folder, environment)
            return _with_similarity(role, _held_out_steps(teacher, folder))
        except BadInput:  # A student outlives its teacher's folder, and needs no extra.
            return _with_similarity(role, None)

    def _teacher_folder(self) -> RunFolder:
        assert isinstance(self.config.policy, DistilConfig)
        return RunFolder.existing(self.config.policy.teacher)

    def _open_teacher(
        self, folder: RunFolder, environment: Environment
    ) -> tuple[GameLanguageModel, Checkpoint]:
        """Set the teacher in the student's game, whatever game it was trained in."""
        _require_teacher(folder.read_config(), folder)
        saved = folder.checkpoints.choose("best")
        config = _teacher_workload(saved.config, folder).config
        config = config.changed("eval", episodes=self.config.eval.episodes)
        return GameLanguageModel.of(config, GameSpec.of(environment.source)), saved


def _require_teacher(config: Mapping[str, Any], folder: RunFolder) -> None:
    if not {"env", "task"} <= config.keys():
        raise BadInput(
            "A student is distilled from the run of a language model that plays its game, and "
            f"policy.teacher={folder.location} is none."
        )


def _teacher_workload(config: dict[str, Any], folder: RunFolder) -> GameTextWorkload:
    _require_teacher(config, folder)
    return GameTextWorkload(GameTextRun.build(approved_config(config, folder)))


def _held_out_steps(teacher: GameLanguageModel, folder: RunFolder) -> roles.HeldOutSteps | None:
    """Return the planner's held-out steps, or None if its data is gone or of another game."""
    data = folder.beside(teacher.config.task.data)
    if not (steps := teacher.held_out_if_any(data)):
        return None
    with closing(teacher.task.open()) as task:
        fights, is_alike = task.restore(steps)
        features, masks = fights.features[is_alike], fights.masks[is_alike]
    if not is_alike.any():
        return None
    moves = task.prompter.moves
    texts = (step.steps[0].text for step, same in zip(steps, is_alike, strict=True) if same)
    chosen = np.array([moves.read(find_action(text) or {})[0] for text in texts])
    return roles.HeldOutSteps(features, masks, moves.actions(chosen, masks))


def _place_teacher(
    plan: ControlPlan, model: GameLanguageModel, probe_gpu: GPUProbe
) -> tuple[TextBlueprint, Mapping[str, float], tuple[str, ...]]:
    """Return the teacher on its device, what each collector reserves for it, and any warning.

    Unless `collect.gpus` says otherwise, the collectors divide the spare GPUs.
    """
    collect, learner = plan.config.collect, plan.config.learner
    sizing = model.spec, model.usual_length, probe_gpu
    if collect.gpus and (probe_gpu or torch.cuda.is_available()):
        return collector_gpu_blueprint(collect, *sizing), collect.reserved, ()
    taken = learner.count if probe_gpu and plan.device == "cuda" else 0
    if not torch.cuda.is_available():
        why = "This machine has no GPU. On a cluster that has one, give collect.gpus=1."
    elif learner.device == "cpu":
        why = "That follows from learner.device=cpu. For a GPU, give collect.gpus=1."
    elif (spare := torch.cuda.device_count() - taken) < 1:
        why = "The learners have every GPU. Give learner.device=auto, so that they take none."
    else:
        share = 10_000 // math.ceil(collect.actors / spare) / 10_000  # as finely as Ray counts
        sharing = collect.model_copy(update={"gpus": share})
        try:
            return collector_gpu_blueprint(sharing, *sizing), sharing.reserved, ()
        except BadInput as error:
            why = str(error)
    blueprint = model.spec.blueprint("cpu", model.usual_length, training=False)
    is_large = parameter_count(model.spec.model) >= GPU_FROM_PARAMETERS
    is_surprising = is_large or collect.gpus or torch.cuda.is_available()
    notes = (f"The teacher runs on the CPU. {why}",) if is_surprising else ()
    return blueprint, collect.reserved, notes


@dataclass(frozen=True, kw_only=True)
class _DistilPlan(ControlPlan):
    teacher: roles.DistilTeacher
    collector_resources: Mapping[str, float]
    held_out: roles.HeldOutSteps | None

    def collector(self, place: int, counters: Counters) -> Role:
        role = super().collector(place, counters)
        assert isinstance(role.build, partial)
        build = partial(roles.DistilCollector, self.teacher, *role.build.args)
        return replace(role, build=build, resources=self.collector_resources)

    def evaluator(self) -> Role:
        return _with_similarity(super().evaluator(), self.held_out)


def _with_similarity(evaluator: Role, held_out: roles.HeldOutSteps | None) -> Role:
    assert isinstance(evaluator.build, partial)
    return replace(evaluator, build=partial(roles.DistilEvaluator, held_out, *evaluator.build.args))
