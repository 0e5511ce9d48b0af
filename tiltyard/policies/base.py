"""What a policy is: a config, a model, and four small modes. Each process builds only its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, ClassVar, Generic, Protocol, TypeVar, get_args

import numpy as np
import torch
from pydantic import Field, JsonValue
from torch import Tensor, nn

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array, Segment, Settings, Transitions
from tiltyard.core.schedules import Range
from tiltyard.core.spaces import Spaces
from tiltyard.policies.command_modes import CommandMode
from tiltyard.policies.team import ALONE, Team


class PolicyConfig(Section):
    """The `policy.*` keys that every algorithm has, and the base of each one's own."""

    name: str = "ppo"
    model: str | None = None
    model_kwargs: dict[str, JsonValue] = Field(default_factory=dict)

    workload: ClassVar[str] = "control"  # the kind of run, by its name in a workload's manifest
    run_keys: ClassVar[tuple[str, ...]] = ()  # It reads these top-level keys, and others do not.
    # Stored state depends on these keys, so a resume cannot change them.
    fixed: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def range_of(cls, name: str) -> Range | None:
        """Return the range of the key `name`, or None if its type cannot be a setting."""
        if (field := cls.model_fields.get(name)) is None:
            return None
        # In a type such as `NonNegative | None`, the range is on a member of the union.
        members = (getattr(kind, "__metadata__", ()) for kind in get_args(field.annotation))
        marks = chain(field.metadata, *members)
        return next((mark for mark in marks if isinstance(mark, Range)), None)


class ReplayConfig(PolicyConfig):
    """The config of an off-policy algorithm, whose learn mode is handed a `Replay`."""

    gamma: float = Field(0.99, ge=0, le=1)
    minibatch: int = Field(64, ge=1, le=2**20)
    replay_size: int = Field(100_000, ge=1)
    replay_ratio: float = Field(0.25, gt=0, le=1000)  # minibatches per collected step
    warmup_steps: int = Field(1000, ge=0)
    n_step: int = Field(1, ge=1, le=100)
    priority_alpha: float = Field(0, ge=0, le=1)  # At 0, sampling is uniform.
    ignore_done: bool = False  # If so, terminal states are bootstrapped too.

    # The stored transitions were made with these.
    fixed: ClassVar[tuple[str, ...]] = ("gamma", "n_step", "ignore_done")


class Replay(Protocol):
    """The replay buffer, as an off-policy learn mode sees it."""

    newest: Segment  # This is the segment that the present update added.

    def minibatches(self, beta: float = 1.0) -> Iterator[Transitions]:
        """Yield as many minibatches as `replay_ratio` has earned, and none in the warm-up."""

    def prioritise(self, batch: Transitions, errors: Array) -> None:
        """Set the priorities of the batch's transitions from their TD errors."""


class Stateful(Protocol):
    """Anything that a checkpoint can save and restore in torch's manner."""

    def state_dict(self) -> Mapping[str, Any]:
        """Return the state as nested dicts of tensors, arrays and plain values."""

    def load_state_dict(self, state: Any, /) -> Any:
        """Restore what `state_dict` returned."""


_Config = TypeVar("_Config", bound=PolicyConfig)
_Network = TypeVar("_Network", bound=nn.Module)


class Mode(Generic[_Config, _Network]):
    """The base of the modes that hold a network: learn, collect and eval."""

    # The command actor sends these config keys each time, and `tiltyard set` may change them.
    settings: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        config: _Config,
        spaces: Spaces,
        network: _Network,
        rng: np.random.Generator,
        device: str = "cpu",
    ) -> None:
        self.config = config
        self.spaces = spaces
        self.network = network
        self.rng = rng
        self.device = device
        self.setup()

    def setup(self) -> None:
        """Prepare whatever the mode needs. It is called once, as the mode is built."""

    def tensor(self, array: Array) -> torch.Tensor:
        """Return a copy on this mode's device, which a model may change in place."""
        return torch.tensor(array, device=self.device)


class LearnMode(Mode[_Config, _Network], ABC):
    """The learner's part of a policy, which updates the network."""

    monitored: ClassVar[tuple[str, ...]] = ("loss",)  # Each is null until `update` gives it.
    shares_work: ClassVar[bool] = False  # If so, it uses `team`, as `learner.count` needs.
    takes_packed: ClassVar[bool] = False  # If so, it gets images as bytes, and unpacks them itself.

    def __init__(self, *arguments: Any, team: Team = ALONE) -> None:
        self.team = team
        super().__init__(*arguments)

    @abstractmethod
    def update(self, data: Any, settings: Settings) -> Mapping[str, float | None]:
        """Make one whole update from a list of `Segment`s or a `Replay`, and return metrics."""

    def saved(self) -> Mapping[str, Stateful]:
        """Return what a resume needs beside the network, such as optimisers and targets."""
        return {}


class CollectMode(Mode[_Config, _Network], ABC):
    """A collector's part of a policy, which explores."""

    @abstractmethod
    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        """Return exploring actions [N, action width], and columns to record beside them."""

    def reset(self, envs: Array) -> None:
        """Forget what was kept of these environments, which begin an episode at the next `act`."""


class EvalMode(Mode[_Config, _Network], ABC):
    """The part of a policy that plays without exploring, in evaluation and once it is loaded.

    Only `act` is required. `sample`, `values` and `probabilities` serve a loaded `Agent`.
    """

    @abstractmethod
    def act(self, observations: Array, masks: Array | None) -> Array:
        """Return deterministic actions [N, action width]."""

    def sample(self, observations: Array, masks: Array | None) -> Array:
        """Return actions [N, action width] that are drawn from the policy, as a step like `act`."""
        raise self._lacks("sample", "draw actions")

    def values(self, observations: Array, masks: Array | None) -> Array:
        """Return the expected discounted returns [N], in the rewards' own units. Keep no state."""
        raise self._lacks("values", "estimate values")

    def probabilities(self, observations: Array, masks: Array | None) -> Array:
        """Return how likely `sample` is to take each option, [N, options]. Keep no state."""
        raise self._lacks("probabilities", "give probabilities")

    def _lacks(self, method: str, deed: str) -> BadInput:
        return BadInput(
            f"The policy {self.config.name} cannot {deed}: its eval mode, {type(self).__name__}, "
            f"has no method {method}(observations, masks)."
        )

    def use_kernels(self) -> None:
        """Take any fast path. The evaluator calls this, since nobody else is given its network."""

    def reset(self) -> None:
        """Forget what was kept of every environment, since all begin an episode."""

    def forget(self, rows: Array) -> None:
        """Forget what was kept of these rows alone, as when an agent joins a game."""


class TraceableEvalMode(EvalMode[_Config, _Network]):
    """An eval mode that can also act in torch operations alone, for ONNX and for a server's GPU."""

    memory_size = 0  # This is the width of the state that it carries from step to step.

    @abstractmethod
    def act_in_torch(
        self, features: Tensor, masks: Tensor | None, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the actions that `act` would, and the next memory, on the device of `features`."""


class Algorithm(ABC):
    """The config type and the four modes of one algorithm, for control or for text."""

    config_type: ClassVar[type[PolicyConfig]]
    learn_mode: ClassVar[Any]
    collect_mode: ClassVar[Any]
    eval_mode: ClassVar[Any]
    command_mode: ClassVar[type[CommandMode[Any]]] = CommandMode

    @classmethod
    def settings(cls) -> tuple[str, ...]:
        """Return the names of the learn mode's and the collect mode's settings."""
        return tuple(dict.fromkeys([*cls.learn_mode.settings, *cls.collect_mode.settings]))


class Policy(Algorithm, Generic[_Config]):
    """An algorithm that acts in an environment."""

    learn_mode: ClassVar[type[LearnMode[Any, Any]]]
    collect_mode: ClassVar[type[CollectMode[Any, Any]]]
    eval_mode: ClassVar[type[EvalMode[Any, Any]]]

    def __init__(self, config: _Config, spaces: Spaces) -> None:
        """Keep the arguments. A subclass raises `BadInput` for spaces that it cannot serve."""
        self.config = config
        self.spaces = spaces

    @abstractmethod
    def default_model(self) -> nn.Module:
        """Return the model to use when `policy.model` names none."""

    def network(self, model: nn.Module) -> nn.Module:
        """Wrap the model with what else acting needs. The result's state is broadcast and saved."""
        return model

    def prefers_cpu(self, network: nn.Module) -> bool:
        """Return whether `learner.device=auto` should use the CPU even if there is a GPU."""
        return False
