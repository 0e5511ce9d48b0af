"""The plan of `distil`: a run in a game, with a language model beside each collector."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from tiltyard.actors.evaluator import EVAL_METRICS
from tiltyard.core.errors import BadInput
from tiltyard.core.schedules import Counters
from tiltyard.envs.probe import Environment
from tiltyard.loop.backend import Role
from tiltyard.loop.config import ControlRun, GameTextRun, RunConfig
from tiltyard.loop.plan import FarGPU
from tiltyard.monsters.pipeline.game_plan import Pupil
from tiltyard.monsters.policy.distil import DistilConfig
from tiltyard.monsters.policy.distil_roles import (
    DistilCollector,
    DistilEvaluator,
    DistilTeacher,
    HeldOutSteps,
)
from tiltyard.monsters.policy.game_spec import GameSpec
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.networks.mlp import parameter_count
from tiltyard.runs.approval_gate import approved_config
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.tasks.step_rewards import find_action
from tiltyard.workloads.control.plan import ControlPlan
from tiltyard.workloads.text.sizing import on_collectors_gpus

_WORTH_A_GPU = 50_000_000  # parameters
_ASIDE = "A student is distilled from the run of a language model that plays its game"


@dataclass(frozen=True)
class Teacher:
    pupil: Pupil
    saved: Checkpoint
    folder: RunFolder

    @classmethod
    def of(cls, config: ControlRun, environment: Environment) -> Self:
        """It is told of the student's game, whatever it was trained in."""
        assert isinstance(config.policy, DistilConfig)
        folder = RunFolder.existing(config.policy.teacher)
        if not {"env", "task"} <= folder.read_config().keys():
            raise BadInput(f"{_ASIDE}, and policy.teacher={folder.location} is none.")
        saved = folder.checkpoints.choose("best")
        own = RunConfig.build(approved_config(saved.config, folder))
        assert isinstance(own, GameTextRun)
        own = own.changed("eval", episodes=config.eval.episodes)
        return cls(Pupil.of(own, GameSpec.of(environment.source)), saved, folder)

    def tutor(self, blueprint: TextBlueprint) -> DistilTeacher:
        outline, source = self.pupil.outline, f"policy.teacher={self.folder.location}"
        weights = outline.prepare_weights(self.saved.weights, source)
        return DistilTeacher(self.pupil.task, outline.chat, blueprint, weights)

    def moments(self) -> HeldOutSteps | None:
        """None where its data is gone, or is of another game."""
        data = self.folder.beside(self.pupil.config.task.data)
        if not (steps := self.pupil.held_out_if_any(data)):
            return None
        with closing(self.pupil.task.open()) as task:
            fights, is_alike = task.restore(steps)
            features, masks = fights.features[is_alike], fights.masks[is_alike]
        if not is_alike.any():
            return None
        moves = task.prompter.moves
        texts = (step.steps[0].text for step, same in zip(steps, is_alike, strict=True) if same)
        chosen = np.array([moves.read(find_action(text) or {})[0] for text in texts])
        return HeldOutSteps(features, masks, moves.actions(chosen, masks))


def moments_if_any(config: ControlRun, environment: Environment) -> HeldOutSteps | None:
    """A student outlives its teacher's folder, and needs no extra to be evaluated."""
    try:
        return Teacher.of(config, environment).moments()
    except BadInput:
        return None


def with_teachers_lore(config: ControlRun) -> ControlRun:
    """Without it, the teacher would not be told what is in character."""
    assert isinstance(config.policy, DistilConfig)
    kept = RunFolder.existing(config.policy.teacher).kept("lore")
    return config.changed("env", kwargs={"lore": str(kept)} | config.env.kwargs) if kept else config


@dataclass(frozen=True)
class _Placement:
    """Where the teacher runs, what each collector reserves, and what the user is told of it."""

    blueprint: TextBlueprint
    resources: Mapping[str, float]
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, plan: ControlPlan, pupil: Pupil, far_gpu: FarGPU) -> Self:
        """Unless `collect.gpus` says, the collectors divide this machine's spare GPUs."""
        collect, learner = plan.config.collect, plan.config.learner
        given = pupil.outline, pupil.usual_length, far_gpu
        if collect.gpus and (far_gpu or torch.cuda.is_available()):
            return cls(on_collectors_gpus(collect, *given), collect.reserved)
        taken = learner.count if far_gpu and plan.device == "cuda" else 0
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
                return cls(on_collectors_gpus(sharing, *given), sharing.reserved)
            except BadInput as error:
                why = str(error)
        blueprint = pupil.outline.blueprint("cpu", pupil.usual_length, training=False)
        is_large = parameter_count(pupil.outline.model) >= _WORTH_A_GPU
        is_news = is_large or collect.gpus or torch.cuda.is_available()
        notes = (f"The teacher runs on the CPU. {why}",) if is_news else ()
        return cls(blueprint, collect.reserved, notes)


@dataclass(frozen=True, kw_only=True)
class DistilPlan(ControlPlan):
    tutor: DistilTeacher
    collector_resources: Mapping[str, float]
    moments: HeldOutSteps | None

    @classmethod
    def around(cls, plan: ControlPlan, far_gpu: FarGPU = None) -> Self:
        """It plays the full game alone, since that is all that its teacher knows."""
        environment = replace(plan.environment, lessons=())
        teacher = Teacher.of(plan.config, environment)
        placement = _Placement.of(plan, teacher.pupil, far_gpu)
        own: dict[str, Any] = {
            "notes": (*plan.notes, *placement.notes),
            "collector_resources": placement.resources,
            "environment": environment,
            "curriculum": None,
            "evaluation_names": [*EVAL_METRICS, "similarity", *environment.metric_names],
        }
        tutor = teacher.tutor(placement.blueprint)
        return cls(**vars(plan) | own, tutor=tutor, moments=teacher.moments())

    def collector(self, place: int, counters: Counters) -> Role:
        role = super().collector(place, counters)
        assert isinstance(role.build, partial)
        build = partial(DistilCollector, self.tutor, *role.build.args)
        return replace(role, build=build, resources=self.collector_resources)

    def evaluator(self) -> Role:
        return tutored(super().evaluator(), self.moments)


def tutored(evaluator: Role, moments: HeldOutSteps | None) -> Role:
    assert isinstance(evaluator.build, partial)
    return replace(evaluator, build=partial(DistilEvaluator, moments, *evaluator.build.args))
