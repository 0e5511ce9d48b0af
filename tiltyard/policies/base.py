"""What a policy is: a config, a model, and four small modes. Each process builds only its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np
import torch
from pydantic import Field, JsonValue
from torch import nn

from tiltyard.core.config import Section
from tiltyard.core.payloads import Array, Ending, Metrics, Segment, Settings, Transitions
from tiltyard.core.schedules import Counters, Range, value_at
from tiltyard.core.spaces import Spaces
from tiltyard.policies.team import ALONE, Team


class PolicyConfig(Section):
    name: str = "ppo"
    model: str | None = None
    model_kwargs: dict[str, JsonValue] = Field(default_factory=dict)

    # Keys that stored state depends on, so that a resume cannot change them.
    fixed: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def range_of(cls, name: str) -> Range | None:
        """None for a key that is not of a type that can be a setting."""
        marks = cls.model_fields[name].metadata if name in cls.model_fields else []
        return next((mark for mark in marks if isinstance(mark, Range)), None)


class ReplayConfig(PolicyConfig):
    """A policy with this config is off-policy: its learn mode is handed a `Replay`."""

    gamma: float = Field(0.99, ge=0, le=1)
    minibatch: int = Field(64, ge=1, le=2**20)
    replay_size: int = Field(100_000, ge=1)
    replay_ratio: float = Field(0.25, gt=0, le=1000)  # minibatches for each step collected
    warmup_steps: int = Field(1000, ge=0)
    n_step: int = Field(1, ge=1, le=100)
    priority_alpha: float = Field(0, ge=0, le=1)  # 0 draws uniformly
    ignore_done: bool = False  # bootstrap through terminal states too

    # The stored transitions were made with these.
    fixed: ClassVar[tuple[str, ...]] = ("gamma", "n_step", "ignore_done")


class Replay(Protocol):
    newest: Segment  # what this update added

    def minibatches(self, beta: float = 1.0) -> Iterator[Transitions]:
        """As many as `replay_ratio` has earned; none in the warm-up."""

    def prioritise(self, batch: Transitions, errors: Array) -> None: ...


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


Config = TypeVar("Config", bound=PolicyConfig)
Network = TypeVar("Network", bound=nn.Module)


class Mode(Generic[Config, Network]):
    """Subclasses prepare what they need in `setup`."""

    # The config's keys that the command actor sends each time, and that `tiltyard set` may change.
    settings: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        network: Network,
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
        pass

    def tensor(self, array: Array) -> torch.Tensor:
        """A copy on this mode's device, which a model may change in place."""
        return torch.tensor(array, device=self.device)


class LearnMode(Mode[Config, Network], ABC):
    monitored: ClassVar[tuple[str, ...]] = ("loss",)  # null until `update` gives them
    shares_work: ClassVar[bool] = False  # whether it uses `team`, as `learner.count` needs
    takes_packed: ClassVar[bool] = False  # segments with images as bytes, which it unpacks itself

    def __init__(self, *given: Any, team: Team = ALONE) -> None:
        self.team = team
        super().__init__(*given)

    @abstractmethod
    def update(self, data: Any, settings: Settings) -> Mapping[str, float | None]:
        """One whole update, from a list of fresh `Segment`s or from a `Replay`."""

    def saved(self) -> Mapping[str, Stateful]:
        """What a resume needs beside the network: optimisers, target networks, counts."""
        return {}


class CollectMode(Mode[Config, Network], ABC):
    @abstractmethod
    def act(
        self, observations: Array, masks: Array | None, settings: Settings
    ) -> tuple[Array, Mapping[str, Array]]:
        """Exploring actions [N, action width], and columns to record beside them."""

    def reset(self, envs: Array) -> None:
        """These environments begin an episode at the next `act`: forget what was kept of them."""


class EvalMode(Mode[Config, Network], ABC):
    @abstractmethod
    def act(self, observations: Array, masks: Array | None) -> Array:
        """Deterministic actions [N, action width]."""

    def reset(self) -> None:
        """Every environment begins an episode."""

    def forget(self, rows: Array) -> None:
        """These alone begin one, as an agent does that joins a game."""


class CommandMode(Generic[Config]):
    """By default each setting follows the number or schedule of its name in the config."""

    ending: Ending | None = None  # set by `observe`, to end the run

    def __init__(self, config: Config, names: Sequence[str]) -> None:
        self.config = config
        self._numbers = {name: number for name, number in config if name in names}
        self.memory: dict[str, Any] = {}  # plain values; kept in checkpoints

    def observe(self, metrics: Metrics) -> None:
        """Once after each update, with its `steps` and what the other modes monitored."""

    def decide(self, counters: Counters) -> dict[str, float]:
        return {name: value_at(number, counters) for name, number in self._numbers.items()}


class Algorithm(ABC):
    """Ties the parts of one algorithm together, for control or for text."""

    config_type: ClassVar[type[PolicyConfig]]
    learn_mode: ClassVar[Any]
    collect_mode: ClassVar[Any]
    eval_mode: ClassVar[Any]
    command_mode: ClassVar[type[CommandMode[Any]]] = CommandMode

    @classmethod
    def settings(cls) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*cls.learn_mode.settings, *cls.collect_mode.settings]))


class Policy(Algorithm, Generic[Config]):
    """An algorithm that acts in an environment."""

    learn_mode: ClassVar[type[LearnMode[Any, Any]]]
    collect_mode: ClassVar[type[CollectMode[Any, Any]]]
    eval_mode: ClassVar[type[EvalMode[Any, Any]]]

    def __init__(self, config: Config, spaces: Spaces) -> None:
        """Raises `BadInput` for spaces that the algorithm cannot serve."""
        self.config = config
        self.spaces = spaces

    @abstractmethod
    def default_model(self) -> nn.Module: ...

    def network(self, model: nn.Module) -> nn.Module:
        """The model with whatever else acting needs. Its state is what is broadcast and saved."""
        return model

    def prefers_cpu(self, network: nn.Module) -> bool:
        """For `learner.device=auto`."""
        return False
