"""What a run will need of a rented machine, and for how long, judged before it starts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

from tiltyard.core.errors import BadInput
from tiltyard.loop.config import RunConfig, StageConfig
from tiltyard.loop.stopping import Epoch
from tiltyard.runs.folder import RunFolder

RAY_BYTES = 2 * 2**30  # with the driver, the command actor and the evaluator
PROCESS_BYTES = 300 * 2**20  # an actor that has imported torch
GPU_FROM_PARAMETERS = 50_000_000  # A smaller model is not worth a GPU.
_FLOPS = {"cpu": 1e11, "cuda": 2e13}  # a guess, for a whole CPU and for each GPU


@dataclass(frozen=True)
class Demand:
    """What a run needs of each of its hosts. Memory is in bytes."""

    memory: float
    cpus: float = 0  # that it reserves
    gpus: int = 0
    gpu_memory: float = 0  # on each
    busy_cpus: float = 1  # that it can use


class Host(NamedTuple):
    """A kind of machine that is being considered for a run."""

    cpus: int
    gpus: int
    is_named: bool  # The user chose it, so its GPUs are meant to be used.


class Duration(NamedTuple):
    """How long a run will take, and how that is known."""

    seconds: float  # infinite where only a goal ends it
    basis: str  # measured, guessed or limit


class ModelSize(Protocol):
    """A large model that a run loads."""

    @property
    def parameters(self) -> int:
        """The number of its parameters."""

    @property
    def tokens(self) -> int:
        """The length of a long prompt with its completion."""

    def weight_bytes(self, device: str) -> int:
        """Return the size of its weights on that device."""

    def min_bytes(self, device: str, *, training: bool, backbones: int = 1) -> float:
        """Return the least memory in which it can work."""


@dataclass(frozen=True, kw_only=True)
class Estimate(ABC):
    """The needs of one stage. Memory is estimated just as a run does before it refuses to start."""

    config: StageConfig
    models: Sequence[ModelSize] = ()  # its own, or its teachers
    metrics: Sequence[str] = ()  # that its evaluation gives
    rules_version: str | None = None
    side_files: Mapping[str, str] = field(default_factory=dict)  # by key, read though not named

    @abstractmethod
    def is_as_fast_as(self, stored: Mapping[str, Any]) -> bool:
        """Return whether a run with the config `stored` did the same work with the same model."""

    @abstractmethod
    def duration(self, gpus: int, like: RunFolder | None) -> Duration:
        """Return how long it will take, at the speed of the run `like` or else at a guessed one."""

    def training_demand(self, hosts: int, host: Host) -> Demand:
        """Return what it needs of each of so many hosts."""
        return Demand(RAY_BYTES)

    def evaluation_demand(self, host: Host) -> Demand:
        """Return what evaluating its result needs, in one process."""
        return Demand(RAY_BYTES)

    def spread(self, gpus: int) -> tuple[Self, dict[str, int]]:
        """Return the estimate with its work spread over so many GPUs, and the keys that do it."""
        return self, {}

    @property
    def parallel_roles(self) -> int:
        """The most hosts that it has work for."""
        return 1

    @property
    def has_end(self) -> bool:
        """Whether a limit or a goal will end it."""
        return True

    def _uses_gpu(self, host: Host) -> bool:
        if host.is_named:
            return bool(host.gpus and self.models)
        return any(model.parameters >= GPU_FROM_PARAMETERS for model in self.models)

    def _inference_demand(self, processes: int, *, on_gpu: bool) -> Demand:
        """Return the demand of processes that each hold all the models and train none."""
        device = "cuda" if on_gpu else "cpu"
        held = sum(model.min_bytes(device, training=False) for model in self.models)
        in_host = sum(model.weight_bytes(device) for model in self.models) if on_gpu else held
        memory = RAY_BYTES + processes * (PROCESS_BYTES + in_host)
        return Demand(memory, gpus=int(on_gpu), gpu_memory=held * on_gpu)

    def _forward_seconds(self, gpus: int) -> float:
        """Guess two operations for each weight and token, on half of the longest sequence."""
        flops = gpus * _FLOPS["cuda"] or _FLOPS["cpu"]
        return sum(model.parameters * model.tokens for model in self.models) / flops


@dataclass(frozen=True, kw_only=True)
class TrainingEstimate(Estimate):
    """The needs of a stage that runs on the loop."""

    config: RunConfig
    epoch: Epoch | None = None

    @abstractmethod
    def _guess_step_seconds(self, gpus: int) -> float: ...

    def _asked_steps(self, stored: Mapping[str, Any]) -> int:
        return int(stored["collect"]["steps"])

    def is_as_fast_as(self, stored: Mapping[str, Any]) -> bool:
        return _speed_keys(stored) == _speed_keys(self.config.to_values())

    def duration(self, gpus: int, like: RunFolder | None) -> Duration:
        if self.config.stop.epochs and not self.epoch:
            raise BadInput(
                "This stage's data is yet to be made. Give stop.updates, not stop.epochs."
            )
        stop, status = self.config.stop.in_steps(self.epoch), like.read_status() if like else {}
        basis = "measured" if like else "guessed"
        each = status["seconds"] / status["steps"] if like else self._guess_step_seconds(gpus)
        by_updates = (stop.updates or math.inf) * self._steps_per_update(like)
        limits = [
            Duration(min(stop.steps or math.inf, by_updates) * each, basis),
            Duration(stop.seconds or math.inf, "limit"),
        ]
        reached_goal = like and status["reason"] == "reached stop.return"
        if like and reached_goal and like.read_config()["stop"]["return"] == stop.goal:
            limits.append(Duration(status["seconds"], basis))
        return min(limits)

    def _steps_per_update(self, like: RunFolder | None) -> float:
        """Refills and several agents make the steps more than the keys say, as `like` shows."""
        if like is None:
            return self.config.steps_per_update or 64
        status, asked = like.read_status(), self._asked_steps(like.read_config())
        scale = (self.config.steps_per_update or asked) / asked
        return float(status["steps"] / status["update"] * scale)

    def _roles_per_host(self, hosts: int) -> tuple[int, int]:
        """Return the collectors and the learners on each host."""
        config = self.config
        return math.ceil(config.collect.actors / hosts), math.ceil(config.learner.count / hosts)

    @property
    def parallel_roles(self) -> int:
        return max(self.config.collect.actors, self.config.learner.count)

    @property
    def has_end(self) -> bool:
        return any(self.config.stop.model_dump().values()) or self.config.stop.goal is not None


def _speed_keys(stored: Mapping[str, Any]) -> tuple[object, ...]:
    policy = stored.get("policy", {})
    model = str(policy.get("model")).rpartition("/")[2]  # Its folder may have moved.
    return policy.get("name"), model, (stored.get("env") or {}).get("id")
