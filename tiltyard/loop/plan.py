"""From a config to the roles of a run. What can be refused is refused here, before any start."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch

from tiltyard.actors.command import CommandActor, CommandSpec, RunLimits
from tiltyard.actors.curriculum import Curriculum
from tiltyard.core import seeds
from tiltyard.core.errors import BadInput
from tiltyard.core.machine import core_count
from tiltyard.core.payloads import Weights
from tiltyard.core.schedules import Counters
from tiltyard.core.threads import requested_threads
from tiltyard.learner.health import HealthChecks
from tiltyard.learner.learner import Learner
from tiltyard.loop.backend import Role
from tiltyard.loop.config import RunConfig, scoring_of
from tiltyard.monsters.rules.file import RuleFile
from tiltyard.policies.blueprint import Blueprint
from tiltyard.policies.gpu import GPU
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.networks.mlp import parameter_count
from tiltyard.policies.registry import find_policy
from tiltyard.policies.team import Team
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.workloads.control.bridge import NO_BRIDGE, Bridge
from tiltyard.workloads.control.fitting import count_returns_alike

# Measures a GPU that Ray would give to a role that reserves such a share. It is None where the
# roles run in this process, or where there can be no GPU.
FarGPU = Callable[[float], GPU] | None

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
    curriculum: Callable[[Mapping[str, Any]], Curriculum] | None = None  # from its saved state
    rules: RuleFile | None = None
    files: Mapping[str, str] = field(default_factory=dict)  # texts to keep, by name
    is_local: bool = False
    shared: bool = False  # the learners' processes hold the collectors and the evaluator

    signs: ClassVar[HealthChecks]
    stall_advice: ClassVar[str]

    @abstractmethod
    def collector(self, place: int, counters: Counters) -> Role:
        """One that begins at `counters`, with episodes or problems that are new there."""

    @abstractmethod
    def evaluator(self) -> Role: ...

    def collectors(self) -> list[Role]:
        places = range(self.config.collect.actors)
        return [self.collector(place, self.first_counters) for place in places]

    def learners(self) -> list[Role]:
        """They have one seed, since all draw the same minibatches."""
        given = self.blueprint, self.device, self.config.seed, self.weights
        build = partial(Learner, *given, self.state.get("learner", {}))
        seed = self._seed("learner", self.first_counters)
        return [
            Role(
                "learner",
                partial(build, Team(rank, self.learner_count)),
                seed,
                self.learner_threads,
                resources={"GPU": 1} if self.device == "cuda" else {},
                number=rank + 1 if self.learner_count > 1 else None,
            )
            for rank in range(self.learner_count)
        ]

    @property
    def learner_count(self) -> int:
        """One process cannot wait for itself, and one learner makes the same updates."""
        return 1 if self.is_local else self.config.learner.count

    def command(self) -> Role:
        config = self.config.policy
        state = self.state.get("command", {})
        stop = self.config.stop
        limits = RunLimits(stop.steps, stop.updates, stop.seconds)
        build = partial(
            CommandActor,
            CommandSpec.of(find_policy(config.name), config),
            state,
            self.curriculum,
            limits,
        )
        return Role("command", build, self._seed("command", self.first_counters))

    def roles(self) -> list[Role]:
        return [*self.learners(), self.command(), *self.collectors(), self.evaluator()]

    def scores_as(self, saved: Checkpoint) -> bool:
        """Return whether the checkpoint's score can be compared with those of this run."""
        is_same_task = scoring_of(saved.config) == scoring_of(self.config.to_values())
        return is_same_task and count_returns_alike(saved.spaces, self.spaces)

    def resumed(self, checkpoint: Checkpoint) -> Self:
        return replace(self, weights=checkpoint.weights, state=checkpoint.state)

    @property
    def first_counters(self) -> Counters:
        return Counters(**self.state["command"]["counters"]) if self.state else Counters()

    @property
    def first_update(self) -> int:
        return self.first_counters.updates

    def _seed(self, role: str, counters: Counters, place: int = 0) -> int:
        return int(seeds.generator(self.config.seed, role, place, counters.updates).integers(2**32))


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


def check_learners(config: RunConfig, learn_mode: Any) -> None:
    if config.learner.count > getattr(config.policy, "minibatch", config.learner.count):
        raise BadInput(f"learner.count={config.learner.count} is more than policy.minibatch.")
    if config.learner.count > 1 and not learn_mode.shares_work:
        raise BadInput(
            f"learner.count={config.learner.count}, but the learn mode of {config.policy.name} "
            "does not share its work among learners. Give 1."
        )


def choose_device(config: RunConfig, *, prefers_cpu: bool = False, far_gpu: FarGPU = None) -> str:
    """`auto` looks at this machine alone, so that it never makes a cluster rent a GPU."""
    device = config.learner.device
    if device == "auto":
        return "cpu" if prefers_cpu or not torch.cuda.is_available() else "cuda"
    if device == "cuda" and not (far_gpu or torch.cuda.is_available()):
        raise BadInput("learner.device=cuda, but torch finds no GPU here. Use cpu or auto.")
    return device


def choose_threads(config: RunConfig, network: torch.nn.Module, *, busy_cores: int) -> int:
    if config.learner.threads:
        return config.learner.threads
    if parameter_count(network) < _THREADED_FROM:
        return 1
    return requested_threads() or max(
        1, min(8, (core_count() - busy_cores) // config.learner.count)
    )
