"""The plan of a run in an environment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from tiltyard.actors.collector import Collector
from tiltyard.actors.curriculum import Curriculum
from tiltyard.actors.evaluator import EVAL_METRICS, Evaluator
from tiltyard.core import seeds
from tiltyard.core.errors import wrap_user_errors
from tiltyard.core.schedules import Counters
from tiltyard.core.threads import cap_threads
from tiltyard.envs.probe import Environment
from tiltyard.learner.health import CONTROL_CHECKS
from tiltyard.loop.backend import Role
from tiltyard.loop.config import ControlRun
from tiltyard.loop.plan import (
    FarGPU,
    Plan,
    check_learners,
    choose_device,
    choose_threads,
    starting_point,
)
from tiltyard.monsters.policy.tree_ppo import TreePPO
from tiltyard.policies.base import ReplayConfig
from tiltyard.policies.blueprint import Blueprint, check_weights, shapes_of
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.control.bridge import Bridge
from tiltyard.workloads.control.fitting import (
    count_returns_alike,
    find_environment,
    stored_spaces,
    with_wrappers_normalisers,
)


@dataclass(frozen=True, kw_only=True)
class ControlPlan(Plan):
    config: ControlRun
    blueprint: Blueprint
    environment: Environment

    signs = CONTROL_CHECKS
    stall_advice = (
        "An environment that hangs is replaced after collect.timeout; if it is only slow, a "
        "smaller collect.steps gives updates sooner."
    )

    @classmethod
    def make(
        cls, config: ControlRun, resumed: Checkpoint | None, bridge: Bridge, far_gpu: FarGPU = None
    ) -> Self:
        start, source = starting_point(config, resumed, bridge)
        environment = find_environment(config, bridge, start, source)
        config = with_wrappers_normalisers(
            config, environment, start, is_resumed=resumed is not None
        )
        blueprint = Blueprint.of(config.policy, environment.spaces, bridge.adapt_model)
        check_learners(config, blueprint.policy.learn_mode)
        network = _tried_network(blueprint)
        if start is not None:
            check_weights(network, start.weights, source)
        module = config.env.module or environment.source.registered_by
        collecting = config.collect.actors if config.collect.max_lag else 0
        rules, lessons = environment.rules, environment.lessons
        curriculum = partial(Curriculum, config.curriculum, lessons, config.env.count)
        rows = config.env.count * (environment.agents or 1)
        spaces = stored_spaces(environment)
        return cls(
            config=config.changed("env", module=module).noting(environment.files, rules),
            blueprint=blueprint,
            environment=environment,
            device=choose_device(
                config, prefers_cpu=blueprint.policy.prefers_cpu(network), far_gpu=far_gpu
            ),
            learner_threads=choose_threads(config, network, busy_cores=collecting),
            kind_of_weights=(shapes_of(network), environment.spaces.meanings()),
            weights=start.weights if start else None,
            state=_state_to_go_on_from(resumed, spaces) if resumed else {},
            subject=config.env.id,
            spaces=spaces,
            goal=environment.source.goal if config.stop.goal is None else config.stop.goal,
            most_steps_per_update=rows * config.collect.steps,
            evaluation_names=[*EVAL_METRICS, *environment.metric_names],
            notes=tuple(_notes(config, environment, blueprint)),
            curriculum=curriculum if lessons and config.curriculum.enabled else None,
            rules=rules,
            files=environment.files | ({"rules": rules.text} if rules else {}),
        )

    def evaluator(self) -> Role:
        return evaluator_role(self.config, self.environment, self.blueprint)

    def collector(self, place: int, counters: Counters) -> Role:
        count, collect = self.config.env.count, self.config.collect
        envs = range(count * place // collect.actors, count * (place + 1) // collect.actors)
        given = self.environment, self.blueprint, envs, collect.steps, self.config.seed
        return Role(
            "collector",
            partial(Collector, *given, counters.updates),
            self._seed("collector", counters, envs[0]),
            threads=cap_threads(max(1, int(collect.cpus))),
            cancellable=True,
            resources=collect.reserved,
            number=place + 1,
        )


def _state_to_go_on_from(resumed: Checkpoint, spaces: Mapping[str, Any]) -> Mapping[str, Any]:
    """Leave out the recent returns if they were counted in another way."""
    if count_returns_alike(resumed.spaces, spaces):
        return resumed.state
    return {**resumed.state, "command": resumed.state["command"] | {"returns": [], "lengths": []}}


def evaluator_role(config: ControlRun, environment: Environment, blueprint: Blueprint) -> Role:
    build = partial(
        Evaluator, environment, blueprint, config.evaluation_envs, config.eval, config.seed
    )
    return Role("evaluator", build, seeds.first_evaluation_seed(config.seed), cancellable=True)


def _notes(config: ControlRun, environment: Environment, blueprint: Blueprint) -> Iterator[str]:
    yield from environment.source.cautions()
    for kind in environment.normalisers if environment.source.keeps_normalisers else ():
        yield (
            f"These weights learned behind {kind.name}, whose statistics were not saved with "
            "them, so it gathers them anew. A run from new weights keeps them in its checkpoints."
        )
    if (rules := environment.rules) and rules.seal.signer and not rules.seal.is_intact:
        yield f"{rules.document.source} has been changed since it was signed."
    has_soft_rules = rules and not all(rule.is_hard for rule in rules.rules)
    if has_soft_rules and not isinstance(blueprint.policy, TreePPO):
        yield (
            "Soft rules steer only ppo's default model, on a game's own features and actions. "
            "This policy has to learn them from their penalties."
        )
    if isinstance(policy := config.policy, ReplayConfig):
        each = config.env.count * (environment.agents or 1) * config.collect.steps
        if config.stop.sure_updates(Counters(), each) * each <= policy.warmup_steps:
            yield (
                f"This run ends within policy.warmup_steps={policy.warmup_steps:,}, so it learns "
                "nothing. Raise its limit, or lower that key."
            )
    if config.policy.model in (None, "lstm"):
        for name in environment.spaces.observation.images_but_for_their_type():
            yield f"The {name} gets no convolutions: only a uint8 Box up to 255 is an image."


def _tried_network(blueprint: Blueprint) -> nn.Module:
    """Acts once, so that a model of the wrong shape is refused now and not in a worker."""
    with wrap_user_errors("model"), torch.no_grad():
        mode = blueprint.eval_mode()
        mode.act(np.zeros((2, mode.spaces.observation.size), np.float32), None)
    network: nn.Module = mode.network
    return network
