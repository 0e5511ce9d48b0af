"""From a config to the roles of a run. What can be refused is refused here, before any start."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch

from tiltyard.actors.command import Command
from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Weights
from tiltyard.core.runs.checkpoints import Checkpoint
from tiltyard.core.runs.folder import RunFolder
from tiltyard.learner.health import Signs
from tiltyard.learner.learner import Learner
from tiltyard.loop.backend import Role
from tiltyard.loop.bridge import NO_BRIDGE, Bridge
from tiltyard.loop.config import RunConfig
from tiltyard.policies.blueprint import Blueprint
from tiltyard.policies.registry import find_policy
from tiltyard.policies.text.blueprint import TextBlueprint

_THREADED_FROM = 200_000  # parameters; below that, threads cost more in waking than they save


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """All that the loop knows of what is being learned."""

    config: RunConfig  # as the run stores it
    blueprint: Blueprint | TextBlueprint
    device: str
    learner_threads: int
    kind_of_weights: object  # equal where one stage can take over from another
    weights: Weights | None  # to start from
    state: Mapping[str, Any]  # of the checkpoint to resume

    subject: str  # the environment or the data, in a few words
    spaces: dict[str, Any]  # for checkpoints
    goal: float | None
    most_steps_per_update: int
    evaluation_names: list[str]
    notes: tuple[str, ...] = ()  # for the user, as the run begins

    signs: ClassVar[Signs]
    stall_advice: ClassVar[str]

    @abstractmethod
    def collectors(self) -> list[Role]: ...

    @abstractmethod
    def evaluator(self) -> Role: ...

    def learner(self) -> Role:
        state = self.state.get("learner", {})
        build = partial(Learner, self.blueprint, self.device, self.config.seed, self.weights, state)
        gpus = int(self.device == "cuda")
        return Role("learner", build, self._seed("learner"), self.learner_threads, gpus)

    def command(self) -> Role:
        config, state = self.config.policy, self.state.get("command", {})
        build = partial(Command, find_policy(config.name), config, state)
        return Role("command", build, self._seed("command"))

    @property
    def first_update(self) -> int:
        return int(self.state["learner"]["version"]) if self.state else 0

    def _seed(self, role: str, place: int = 0) -> int:
        return int(
            seeds.generator(self.config.seed, role, place, self.first_update).integers(2**32)
        )


def starting_point(
    config: RunConfig, resumed: Checkpoint | None, bridge: Bridge = NO_BRIDGE
) -> tuple[Checkpoint | None, str]:
    """And what messages call it."""
    if resumed or not config.init:
        return resumed, "the checkpoint"
    if imported := bridge.read_checkpoint(config.init):
        return imported, f"init={config.init}"
    start = RunFolder.existing(config.init).checkpoints.choose("best")
    trained_by = start.config["policy"]["name"]
    if ("task" in start.config) != hasattr(config, "task"):
        raise BadInput(
            f"init={config.init} is a {trained_by} run, which has another kind of model."
        )
    other = "" if trained_by == config.policy.name else f", a {trained_by} run,"
    return start, f"init={config.init}{other}"


def choose_device(config: RunConfig, *, prefers_cpu: bool = False) -> str:
    device = config.learner.device
    if device == "auto":
        return "cpu" if prefers_cpu or not torch.cuda.is_available() else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        raise BadInput("learner.device=cuda, but torch finds no GPU here. Use cpu or auto.")
    return device


def choose_threads(config: RunConfig, network: torch.nn.Module, *, busy_cores: int) -> int:
    if config.learner.threads:
        return config.learner.threads
    if sum(parameter.numel() for parameter in network.parameters()) < _THREADED_FROM:
        return 1
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, min(8, cores - busy_cores))
