"""From a config to the roles of a run. What can be refused is refused here, before any start."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from tiltyard.actors.collector import Collector
from tiltyard.actors.command import Command
from tiltyard.actors.evaluator import Evaluator
from tiltyard.core import seeds
from tiltyard.core.errors import BadInput, raising_failures
from tiltyard.core.payloads import Weights
from tiltyard.core.runs.checkpoints import Checkpoint
from tiltyard.core.runs.folder import RunFolder
from tiltyard.core.spaces import Spaces
from tiltyard.envs.probe import Environment, probe
from tiltyard.learner.learner import Learner
from tiltyard.loop.backend import Role
from tiltyard.loop.config import RunConfig
from tiltyard.policies.blueprint import Blueprint, check_weights

_THREADED_FROM = 200_000  # parameters; below that, threads cost more in waking than they save


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    environment: Environment
    blueprint: Blueprint
    device: str
    learner_threads: int
    weights: Weights | None  # to start from
    state: Mapping[str, Any]  # of the checkpoint to resume

    @classmethod
    def make(cls, config: RunConfig, resumed: Checkpoint | None) -> Self:
        environment = probe(config.env, index=evaluation_envs(config).stop)
        blueprint = Blueprint.of(config.policy, environment.spaces)
        network = _tried_network(blueprint)
        start = resumed or _initial_checkpoint(config)
        if start is not None:
            source = "the checkpoint" if resumed else f"init={config.init}"
            trained_by = start.config["policy"]["name"]
            source += "" if trained_by == config.policy.name else f", a {trained_by} run,"
            check_fit(start, environment.spaces, network, source)
        return cls(
            config,
            environment,
            blueprint,
            _choose_device(config, blueprint, network),
            _choose_threads(config, network),
            start.weights if start else None,
            resumed.state if resumed else {},
        )

    @property
    def goal(self) -> float | None:
        goal = self.config.stop.goal
        return self.environment.source.goal if goal is None else goal

    @property
    def most_steps_per_update(self) -> int:
        return self.config.env.count * self.config.collect.steps

    @property
    def first_update(self) -> int:
        return int(self.state["learner"]["version"]) if self.state else 0

    def learner(self) -> Role:
        state = self.state.get("learner", {})
        build = partial(Learner, self.blueprint, self.device, self.config.seed, self.weights, state)
        gpus = int(self.device == "cuda")
        return Role("learner", build, self._seed("learner"), self.learner_threads, gpus)

    def command(self) -> Role:
        policy, state = type(self.blueprint.policy), self.state.get("command", {})
        return Role(
            "command", partial(Command, policy, self.config.policy, state), self._seed("command")
        )

    def evaluator(self) -> Role:
        return evaluator_role(self.config, self.environment, self.blueprint)

    def collectors(self) -> list[Role]:
        count, actors = self.config.env.count, self.config.collect.actors
        bounds = [count * place // actors for place in range(actors + 1)]
        return [self._collector(range(*share)) for share in pairwise(bounds)]

    def _collector(self, envs: range) -> Role:
        steps, seed = self.config.collect.steps, self.config.seed
        build = partial(
            Collector, self.environment, self.blueprint, envs, steps, seed, self.first_update
        )
        return Role("collector", build, self._seed("collector", envs[0]), cancellable=True)

    def _seed(self, role: str, place: int = 0) -> int:
        return int(
            seeds.generator(self.config.seed, role, place, self.first_update).integers(2**32)
        )


def evaluation_envs(config: RunConfig) -> range:
    """Their indices follow those of the training environments."""
    return range(config.env.count, config.env.count + min(config.eval.episodes, config.env.count))


def evaluator_role(config: RunConfig, environment: Environment, blueprint: Blueprint) -> Role:
    build = partial(
        Evaluator, environment, blueprint, evaluation_envs(config), config.eval, config.seed
    )
    return Role("evaluator", build, seeds.first_evaluation_seed(config.seed), cancellable=True)


def check_fit(checkpoint: Checkpoint, spaces: Spaces, network: nn.Module, source: str) -> None:
    trained_on = Spaces.from_json(checkpoint.spaces)
    if not trained_on.fits(spaces):
        raise BadInput(f"The weights of {source} take {trained_on}; this environment has {spaces}.")
    check_weights(network, checkpoint.weights, source)


def _tried_network(blueprint: Blueprint) -> nn.Module:
    """Acts once, so that a model of the wrong shape is refused now and not in a worker."""
    with raising_failures("model"), torch.no_grad():
        mode = blueprint.eval_mode()
        mode.act(np.zeros((2, mode.spaces.observation.size), np.float32), None)
    network: nn.Module = mode.network
    return network


def _initial_checkpoint(config: RunConfig) -> Checkpoint | None:
    return RunFolder.existing(config.init).checkpoints.choose("best") if config.init else None


def _choose_device(config: RunConfig, blueprint: Blueprint, network: nn.Module) -> str:
    device = config.learner.device
    if device == "auto":
        return (
            "cpu"
            if blueprint.policy.prefers_cpu(network) or not torch.cuda.is_available()
            else "cuda"
        )
    if device == "cuda" and not torch.cuda.is_available():
        raise BadInput("learner.device=cuda, but torch finds no GPU here. Use cpu or auto.")
    return device


def _choose_threads(config: RunConfig, network: nn.Module) -> int:
    if config.learner.threads:
        return config.learner.threads
    if sum(parameter.numel() for parameter in network.parameters()) < _THREADED_FROM:
        return 1
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    collecting = config.collect.actors if config.collect.max_lag else 0
    return max(1, min(8, cores - collecting))
