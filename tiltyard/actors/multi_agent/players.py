"""Who plays each agent of a game: a policy that learns, a frozen one, a script, or random play."""

import inspect
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array, Settings, Weights, named_part
from tiltyard.core.schedules import Counters
from tiltyard.core.spaces import Spaces
from tiltyard.envs.wrappers import find_mask
from tiltyard.policies.base import CollectMode, EvalMode
from tiltyard.policies.blueprint import Blueprint, write_weights
from tiltyard.policies.networks.distributions import most_likely

RANDOM = "random"
SCRIPT_PARAMETERS = ("action_mask", "agent", "info", "rng")  # It may ask for these by name.
_LONG_AFTER = Counters(2**60, 2**60, progress=1.0)


@dataclass(frozen=True, eq=False)
class PlayerSpec:
    """All that a role needs to build one player. With no blueprint or script, it is random."""

    name: str
    spaces: Spaces
    blueprint: Blueprint | None = None
    frozen_weights: Weights | None = None
    script: Callable[..., Any] | None = None

    @property
    def learns(self) -> bool:
        """Whether the learner trains it."""
        return self.blueprint is not None and self.frozen_weights is None

    def build(self, rng: np.random.Generator, *, explores: bool) -> "Player":
        """Build the player. A policy that `explores` acts by its collect mode."""
        if self.script:
            return ScriptPlayer(self, rng)
        return PolicyPlayer(self, rng, explores) if self.blueprint else RandomPlayer(self, rng)


@dataclass(frozen=True)
class Lineup:
    """The player in each seat, and the opponents that may take their places."""

    seats: tuple[PlayerSpec, ...]
    # Against an opponent, the run's policies keep the seats of one side at a time.
    sides: tuple[frozenset[int], ...] = ()
    # These have a player for each seat that some side leaves to them.
    opponents: Mapping[str, Mapping[int, PlayerSpec]] = field(default_factory=dict)

    @property
    def learners(self) -> dict[str, PlayerSpec]:
        """The policies that learn, by name."""
        return {spec.name: spec for spec in self.seats if spec.learns}

    def weights_of(self, name: str, weights: Weights) -> Weights:
        """Return one learning policy's part of the learner's weights."""
        return weights if len(self.learners) == 1 else named_part(name, weights)


class View(NamedTuple):
    """What an agent sees when it is to move, as the game gave it and as a network takes it."""

    row: int  # It is the same for all of one agent's turns in one environment.
    agent: Any
    observation: Any
    info: Any
    features: Array
    mask: Array | None


class Choices(NamedTuple):
    """A player's actions for some views."""

    actions: list[Any]  # in the game's own form
    rows: Array | None = None  # as a policy chose them
    columns: Mapping[str, Array] = {}


class Player(ABC):
    """A chooser of moves, for any number of agents at once."""

    def __init__(self, spec: PlayerSpec, rng: np.random.Generator) -> None:
        self.spec = spec
        self._rng = rng

    @abstractmethod
    def act(self, views: Sequence[View]) -> Choices:
        """Return an action for each view."""

    def forget(self, row: int) -> None:  # noqa: B027 - most players keep nothing
        """Drop what was kept of an agent whose episode has ended."""


class RandomPlayer(Player):
    """A player that takes each allowed action with equal probability."""

    def act(self, views: Sequence[View]) -> Choices:
        layout = self.spec.spaces.action
        rows = most_likely(
            layout, self._rng.uniform(-1, 1, (len(views), layout.size)), _masks(views)
        )
        return Choices(layout.decode(rows), rows)


class ScriptPlayer(Player):
    """A player that calls a user's function with each observation."""

    def __init__(self, spec: PlayerSpec, rng: np.random.Generator) -> None:
        super().__init__(spec, rng)
        assert spec.script
        self._script, self._asked = spec.script, script_parameters(spec.script, spec.name)

    def act(self, views: Sequence[View]) -> Choices:
        with wrap_user_errors(f"script {self.spec.name}"):
            return Choices([self._choose(view) for view in views])

    def _choose(self, view: View) -> Any:
        values = find_mask(view.observation, view.info), view.agent, view.info, self._rng
        offered = dict(zip(SCRIPT_PARAMETERS, values, strict=True))
        action = self._script(view.observation, **{name: offered[name] for name in self._asked})
        space: Any = self.spec.spaces.action.space
        is_one_choice = hasattr(space, "start") and not space.shape
        if action is None or (is_one_choice and not space.contains(action)):
            fault = f"which is not in {space}"
        elif is_one_choice and view.mask is not None and not view.mask[action - space.start]:
            fault = "which its action mask forbids"
        else:
            return action
        raise BadInput(
            f"The script {self.spec.name} chose {reprlib.repr(action)} for {view.agent}, {fault}."
        )


def script_parameters(script: Callable[..., Any], name: str) -> list[str]:
    """Return those of `SCRIPT_PARAMETERS` that a script takes, or refuse one that needs more."""
    try:
        if isinstance(script, type):
            raise TypeError("it is a class")
        signature = inspect.signature(script)
        asked = [each for each in list(signature.parameters)[1:] if each in SCRIPT_PARAMETERS]
        signature.bind(None, **dict.fromkeys(asked))
    except (TypeError, ValueError) as error:
        raise BadInput(
            f"The script {name} should be a function of the observation, and may also take "
            f"{', '.join(SCRIPT_PARAMETERS)}: {error}."
        ) from None
    return asked


class PolicyPlayer(Player):
    """A player that acts by a policy's collect mode or its eval mode.

    A mode with a memory expects the same rows at each call, but here agents move when they are
    asked. So each agent then has a mode of its own, around the one network.
    """

    def __init__(self, spec: PlayerSpec, rng: np.random.Generator, explores: bool) -> None:
        super().__init__(spec, rng)
        assert spec.blueprint
        policy, self._explores = spec.blueprint.policy, explores
        self._network: Any = spec.blueprint.network()
        kind: Any = policy.collect_mode if explores else policy.eval_mode
        self._remembers = kind.reset not in (CollectMode.reset, EvalMode.reset)
        if self._remembers:  # A kernel would take the parameters into one mode's own buffer.
            vars(self._network)["compiled"] = False
        self._new_mode = partial(kind, policy.config, policy.spaces, self._network, rng)
        self._modes: dict[int | None, Any] = {} if self._remembers else {None: self._new_mode()}
        self.settings: Settings = {}
        if spec.frozen_weights is not None:  # It explores as little as its schedules ever do.
            self.load(spec.frozen_weights)
            command = policy.command_mode(policy.config, policy.settings())
            self.settings = command.decide(_LONG_AFTER)

    def load(self, weights: Weights) -> None:
        """Play with these weights from now on."""
        write_weights(self._network, weights)

    def act(self, views: Sequence[View]) -> Choices:
        if self._remembers:
            answers, recorded = zip(*(self._act(view.row, [view]) for view in views), strict=True)
            rows = np.concatenate(answers)
            columns = {key: np.concatenate([each[key] for each in recorded]) for key in recorded[0]}
        else:
            rows, columns = self._act(None, views)
        return Choices(self.spec.spaces.action.decode(rows), rows, columns)

    def _act(self, row: int | None, views: Sequence[View]) -> tuple[Array, dict[str, Array]]:
        if row not in self._modes:
            self._modes[row] = self._new_mode()
        mode, seen = self._modes[row], (np.array([view.features for view in views]), _masks(views))
        rows, columns = mode.act(*seen, self.settings) if self._explores else (mode.act(*seen), {})
        if rows.shape != (wanted := (len(views), self.spec.spaces.action.width)):
            raise BadInput(
                f"The policy {self.spec.name} gave actions shaped {rows.shape}, not {wanted}."
            )
        # These are copied in case the mode reuses its arrays.
        return rows.copy(), {name: np.array(column) for name, column in columns.items()}

    def forget(self, row: int) -> None:
        self._modes.pop(row, None)


def _masks(views: Sequence[View]) -> Array | None:
    return None if views[0].mask is None else np.array([view.mask for view in views])
