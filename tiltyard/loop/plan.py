"""A plan is what a workload hands to the loop: the roles to start, and their first state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Protocol, Self

from tiltyard.actors.command import CommandActor, CommandSpec, Curriculum, RunLimits
from tiltyard.core import seeds
from tiltyard.core.payloads import Weights
from tiltyard.core.schedules import Counters
from tiltyard.learner.health import HealthChecks
from tiltyard.learner.learner import Learner, LearnerBlueprint
from tiltyard.loop.backend import Role
from tiltyard.loop.config import RunConfig
from tiltyard.loop.self_play import SelfPlayConfig
from tiltyard.loop.stopping import Epoch, StopConfig
from tiltyard.policies.registry import policy_of
from tiltyard.policies.team import Team
from tiltyard.runs.checkpoints import Checkpoint


class Port(Protocol):
    """Where outside programs join a run, such as editors. The run waits for them without limit."""

    stall_advice: str  # This replaces the plan's.

    def take_messages(self) -> list[str]:
        """Return what the user has been told of those programs since the last call."""


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """All that the loop knows of a run. Each workload has a subclass."""

    config: RunConfig  # This is the config as the run stores it.
    blueprint: LearnerBlueprint  # Each role builds its own mode from this.
    device: str = "cpu"
    learner_threads: int = 1
    kind_of_weights: object  # A stage can take over from another if theirs are equal.
    weights: Weights | None  # The learner starts from these.
    # Checkpoints hold these beside the learner's weights, but no role is sent them again.
    kept_weights: Weights = field(default_factory=dict)
    state: Mapping[str, Any]  # This comes from the checkpoint that is resumed.

    subject: str  # This names the environment or the data in a few words.
    spaces: dict[str, Any] = field(default_factory=dict)  # Checkpoints store this.
    goal: float | None = None  # This return counts as solved.
    max_steps_per_update: int
    evaluation_names: list[str]
    training_names: Sequence[str] = ()  # Collectors add these metrics under train/.
    progress_metric: str = "mean_return"  # The progress line shows this one of those under train/.
    notes: tuple[str, ...] = ()  # The user is warned of these as the run begins.
    events: tuple[tuple[str, str], ...] = ()  # Each is a kind and a message, to log then too.
    curriculum: Callable[[Mapping[str, Any]], Curriculum] | None = None  # It takes its state.
    self_play: SelfPlayConfig | None = None  # If given, collectors take a `PoolDraw` too.
    fixed_opponents: int = 0  # If the environment has so many of its own, they take one as well.
    files: Mapping[str, str] = field(default_factory=dict)  # The run keeps these texts.
    samples_mb: float | None = None  # The run keeps so much of what its envelopes carry as text.
    port: Port | None = None
    is_local: bool = False
    shared: bool = False  # If so, the learners' processes hold the collectors and the evaluator.

    step_noun: ClassVar[str] = "step"  # The terminal calls each of the run's steps this.
    health_checks: ClassVar[HealthChecks] = {}
    stall_advice: ClassVar[str] = "A smaller collect.steps gives updates sooner."
    alert_advice: ClassVar[Mapping[str, str]] = {}  # This replaces the command mode's, by name.
    has_info_metrics: ClassVar[bool] = False  # If so, the run may find more metrics as it goes.

    @abstractmethod
    def collector(self, index: int, counters: Counters, /) -> Role:
        """Return a collector that begins at `counters`, with new episodes or problems."""

    @abstractmethod
    def evaluator(self) -> Role:
        """Return the evaluator's role."""

    def in_use(self) -> AbstractContextManager[None]:
        """Return a context that outlasts the roles, and then frees what they left elsewhere."""
        return nullcontext()

    def collectors(self) -> list[Role]:
        """Return the collectors that the run starts with."""
        indices = range(self.config.collect.actors)
        return [self.collector(index, self.first_counters) for index in indices]

    def learners(self) -> list[Role]:
        """Return the learners. They share one seed, since all draw the same minibatches."""
        arguments = self.device, self.config.seed, self.weights, self.state.get("learner", {})
        build = partial(self._learner_maker(), *arguments)
        seed = self.role_seed("learner", self.first_counters)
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

    def _learner_maker(self) -> partial[Any]:
        return partial(Learner, self.blueprint)

    @property
    def learner_count(self) -> int:
        """The number of learners. A local run has one, which makes the same updates as several."""
        return 1 if self.is_local else self.config.learner.count

    @property
    def epoch(self) -> Epoch | None:
        """The size of one pass over the run's data set, if it has one."""
        return None

    @cached_property
    def stop(self) -> StopConfig:
        """The run's limits, with `stop.epochs` counted in steps."""
        return self.config.stop.in_steps(self.epoch)

    def command(self) -> Role:
        """Return the command actor's role."""
        state = self.state.get("command", {})
        limits = RunLimits(self.stop.steps, self.stop.updates, self.stop.seconds)
        build = partial(CommandActor, self._command_spec(), state, self.curriculum, limits)
        return Role("command", build, self.role_seed("command", self.first_counters))

    def _command_spec(self) -> CommandSpec:
        return CommandSpec.of(policy_of(self.config.policy), self.config.policy, self.alert_advice)

    def roles(self) -> list[Role]:
        """Return every role of the run."""
        return [*self.learners(), self.command(), *self.collectors(), self.evaluator()]

    def scores_as(self, saved: Checkpoint) -> bool:
        """Return whether the checkpoint's score can be compared with those of this run."""
        keys = self.config.scoring_keys
        return keys(saved.config) == keys(self.config.to_values())

    def resumed(self, checkpoint: Checkpoint) -> Self:
        """Return this plan with the weights and the state of `checkpoint`."""
        return replace(self, weights=checkpoint.weights, state=checkpoint.state)

    @property
    def first_counters(self) -> Counters:
        """The counters at which the run starts or resumes."""
        return Counters(**self.state["command"]["counters"]) if self.state else Counters()

    @property
    def first_update(self) -> int:
        """The number of updates that were made before this start."""
        return self.first_counters.updates

    def role_seed(self, role: str, counters: Counters, index: int = 0) -> int:
        """Return the seed of a role that starts at `counters`."""
        return int(seeds.generator(self.config.seed, role, index, counters.updates).integers(2**32))
