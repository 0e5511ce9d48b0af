"""Tries one environment before a run starts: its spaces, its masks, and whether it is usable."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from tiltyard.core.errors import BadInput, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import ActionLayout, ObservationLayout, Spaces
from tiltyard.envs import atari, wrappers
from tiltyard.envs.batch import (
    WRAPPED_RETURN,
    EnvBatch,
    InfoTally,
    SerialBatch,
    VectorBatch,
    wrap_env_errors,
)
from tiltyard.envs.episode_infos import EpisodeInfos, info_metric_names
from tiltyard.envs.lessons import LessonTracker, declared_lessons, lesson_metrics
from tiltyard.envs.multi_agent import Seats, TurnBasedGame, read_seats
from tiltyard.envs.parallel import ParallelBatch
from tiltyard.envs.source import BuiltIn, EnvConfig, EnvRegistry, EnvSource, MadeEnv, find_source
from tiltyard.envs.watchdog import watchdog

OPENING_SECONDS = 300.0  # A simulator that steps quickly may still start slowly.
_EXTRA_TURNS = 1000  # Some agents may move many times before another's first turn shows its mask.
_OLD_GYM = (
    "It follows the old Gym interface. Subclass gymnasium.Env, let reset(*, seed=None, "
    "options=None) return (observation, info), and let step return "
    "(observation, reward, terminated, truncated, info)."
)
# An old Gym class fails thus in `gymnasium.make`, and inside the wrappers that it adds.
_SIGNS_OF_OLD_GYM = ("inherit from the gymnasium.Env", "(expected 5, got 4)")


@dataclass(frozen=True)
class Environment:
    """An environment that has been tried, and that any process can open a batch of."""

    source: EnvSource
    spaces: Spaces
    timeout: float | None = None
    agents: int | None = None  # that may be in it, if it is PettingZoo's
    stack_size: int = 1  # frames in an observation, where it is a stack of the last few
    metrics: Mapping[str, str] = field(default_factory=dict)  # from the keys of `info`
    lessons: tuple[str, ...] = ()
    normalisers: tuple[wrappers.Normaliser, ...] = ()  # the kinds of Normalize wrapper that it has
    flattened_fields: tuple[str, ...] = ()  # in the order in which a wrapper has joined them
    is_metered: bool = False  # A wrapper may change its rewards.
    cautions: tuple[str, ...] = ()  # warnings for the user
    seats: Seats | None = None  # If it is PettingZoo's, `spaces` are those of the first of these.
    info_means: tuple[str, ...] = ()  # These keys of `info` are averaged over each episode.
    info_sums: tuple[str, ...] = ()
    most_envs: int | None = None  # One batch can have no more.
    evaluation: "Environment | None" = None  # if `eval.env` makes that another

    @property
    def evaluated(self) -> "Environment":
        """The environment that a run which trains in this one is evaluated in."""
        return self.evaluation or self

    @property
    def metric_names(self) -> list[str]:
        """The names of the metrics that are known before any episode has ended."""
        return [*self.metrics.values(), *self._own_metrics]

    @property
    def _own_metrics(self) -> list[str]:
        infos = info_metric_names(self.info_means, self.info_sums)
        return [*lesson_metrics(self.lessons), *[WRAPPED_RETURN] * self.is_metered, *infos]

    def info_tally(self) -> InfoTally:
        """Return an empty tally of the numbers in its `info`."""
        return InfoTally({**self.metrics, **{name: name for name in self._own_metrics}})

    def episode_infos(self, rows: int) -> EpisodeInfos | None:
        """Return empty totals for so many episodes, if the run asks for any."""
        is_asked = self.info_means or self.info_sums
        return EpisodeInfos(self.info_means, self.info_sums, rows) if is_asked else None

    def open(self, count: int, first_index: int, **extra: Any) -> EnvBatch:
        """Make a batch of `count` environments, which are numbered from `first_index`."""
        single_agent = VectorBatch if self.source.is_vector else SerialBatch
        kind = ParallelBatch if self.agents else single_agent
        with wrap_env_errors(), watchdog.limit(self.timeout and max(self.timeout, OPENING_SECONDS)):
            batch = kind(self.source, self.spaces, count, first_index, **extra)
        batch.timeout = self.timeout
        batch.wrapped_returns = np.zeros(batch.rows) if self.is_metered else None
        batch.infos = self.info_tally()
        batch.episode_infos = self.episode_infos(batch.rows)
        if self.lessons:
            envs = getattr(batch, "envs", [batch.first])
            batch.lesson_tracker = LessonTracker(self.lessons, envs, count)
        return batch


def probe(
    config: EnvConfig,
    index: int,
    registry: EnvRegistry | None = None,
    timeout: float | None = None,
    prepare: Callable[[EnvSource], EnvSource] = lambda source: source,
    *,
    keeps_normalisers: bool = False,
) -> Environment:
    """Make one environment, take a step in it, and return what that shows.

    `prepare` may change the source first. Raises `BadInput` if the environment cannot be used.
    """
    with wrap_user_errors("environment"), ExitStack() as opened:
        try:
            source = prepare(find_source(config, registry))
            source = replace(source, keeps_normalisers=keeps_normalisers)
            made = source.make_vector(1, index) if source.is_vector else source.make_one(index)
            opened.callback(getattr(made.env, "close", lambda: None))
            environment = _examine(made, source, timeout)
            return replace(environment, info_means=config.info_mean, info_sums=config.info_sum)
        except gymnasium.error.DependencyNotInstalled as error:
            raise BadInput(f"{config.id} needs a package that is missing: {error}") from None
        except (TypeError, ValueError) as error:
            if any(sign in str(error) for sign in _SIGNS_OF_OLD_GYM):
                raise BadInput(f"{config.id} cannot be used. {_OLD_GYM}") from None
            raise


def _examine(made: MadeEnv, source: EnvSource, timeout: float | None) -> Environment:
    env, seats, stack_size = made.env, None, 1
    with watchdog.limit(timeout):
        if wrappers.is_pettingzoo(env):
            seats = _probe_game(env, source.name)
            spaces = seats.spaces[0]
        else:
            spaces, stack_size = _probe_single(env, source)
            disabled = () if source.keeps_normalisers else made.normalisers
            wrappers.check_outer_wrappers(env, disabled, partial(_play_once, env, source, spaces))
    if isinstance(bare := getattr(env, "unwrapped", env), BuiltIn):
        # A wrapper that changes a space takes the meaning out of it.
        is_plain = _read_spaces(bare, source).to_json() == _read_spaces(env, source).to_json()
        spaces = replace(spaces, outline=bare.outline if is_plain else None)
    return Environment(
        source,
        spaces,
        timeout,
        len(seats.agents) if seats else None,
        stack_size,
        metrics=bare.metrics if isinstance(bare, BuiltIn) else {},
        lessons=declared_lessons(env, source.is_vector),
        normalisers=tuple(made.normalisers),
        flattened_fields=tuple(wrappers.flattened_fields(env)),
        is_metered=made.meter is not None,
        cautions=(*source.cautions(), *atari.cautions(env)),
        seats=seats,
        most_envs=bare.most_envs if isinstance(bare, BuiltIn) else None,
    )


def _probe_single(env: Any, source: EnvSource) -> tuple[Spaces, int]:
    """Return its spaces and its `stack_size`."""
    if isinstance(env, gymnasium.vector.VectorEnv) and not source.is_vector:
        raise BadInput(f"{source.name} makes a vector environment, so it must take num_envs.")
    _refuse_old_gym(env, source.name)
    spaces = _read_spaces(env, source)
    method = wrappers.vector_mask_method(env) if source.is_vector else wrappers.mask_method(env)

    observation, info = _unpack(env.reset(seed=0), 2, f"{source.name}'s reset")
    watchdog.note_progress()
    layout = spaces.observation
    first = _features(source, spaces, observation) if layout.images else None
    first_mask = wrappers.find_mask(observation, info, method) if spaces.action.choices else None
    decoded = _first_action(source, spaces, first_mask)
    observation, *_, info = _unpack(env.step(decoded), 5, f"{source.name}'s step")
    masked = first_mask is not None or wrappers.find_mask(observation, info) is not None
    spaces = replace(spaces, masked=masked and bool(spaces.action.choices))
    if first is None:
        return spaces, 1
    second = _features(source, spaces, observation)
    return spaces, min(image.stack_size(first, second) for image in layout.images)


def _play_once(env: Any, source: EnvSource, spaces: Spaces) -> tuple[Array, Any]:
    """Return the features and the reward of an episode's first step."""
    method = wrappers.vector_mask_method(env) if source.is_vector else wrappers.mask_method(env)
    observation, info = env.reset(seed=0)
    mask = wrappers.find_mask(observation, info, method) if spaces.masked else None
    observation, reward, *_ = env.step(_first_action(source, spaces, mask))
    return _features(source, spaces, observation), reward


def _first_action(source: EnvSource, spaces: Spaces, mask: Any) -> Any:
    action, layout = _first_allowed(spaces.action, mask), spaces.action
    return layout.decode_batch(action) if source.is_vector else layout.decode(action)[0]


def _features(source: EnvSource, spaces: Spaces, observation: Any) -> Array:
    if source.is_vector:
        return np.asarray(spaces.observation.encode_batch(observation, 1)[0])
    features = np.empty(spaces.observation.size, np.float32)
    spaces.observation.encode(observation, features)
    return features


def _probe_game(env: Any, name: str) -> Seats:
    """Return its seats, once the first moves have shown which agents have masks."""
    seats, masked = read_seats(env, name), set[str]()
    _refuse_old_gym(env, name)
    spaces_of = dict(zip(seats.agents, seats.spaces, strict=True))

    def first_action(agent: Any, observation: Any, info: Any) -> Any:
        watchdog.note_progress()
        if str(agent) not in spaces_of:
            raise BadInput(f"{name} has an agent {agent}, which possible_agents lacks.")
        layout = spaces_of[str(agent)].action
        mask = wrappers.find_mask(observation, info) if layout.choices else None
        if mask is not None:
            masked.add(str(agent))
        return layout.decode(_first_allowed(layout, mask))[0]

    if seats.takes_turns:
        game = TurnBasedGame(env, None, name)
        turns, unseen = game.reset(0), set(seats.agents)
        for _ in range(len(unseen) + _EXTRA_TURNS):
            if not unseen or (turn := next((each for each in turns if each.moves), None)) is None:
                break
            unseen.discard(str(turn.agent))
            turns = game.step({turn.agent: first_action(*turn[:3])})
    else:
        seen, infos = _unpack(env.reset(seed=0), 2, f"{name}'s reset")
        actions = {one: first_action(one, seen.get(one), infos.get(one)) for one in env.agents}
        _unpack(env.step(actions), 5, f"{name}'s step")
    return seats.with_masks(masked)


def _read_spaces(env: Any, source: EnvSource) -> Spaces:
    prefix = "single_" if source.is_vector else ""
    names = [f"{prefix}observation_space", f"{prefix}action_space"]
    for name in names:
        if getattr(env, name, None) is None:
            raise BadInput(f"{source.name} made a {type(env).__name__}, which has no {name}.")
    return Spaces(ObservationLayout(getattr(env, names[0])), ActionLayout(getattr(env, names[1])))


def _refuse_old_gym(env: Any, name: str) -> None:
    reset = getattr(getattr(env, "unwrapped", env), "reset", None)
    if reset is None:
        raise BadInput(f"{name} made a {type(env).__name__}, not an environment.")
    parameters = inspect.signature(reset).parameters.values()
    if not any(arg.name == "seed" or arg.kind is arg.VAR_KEYWORD for arg in parameters):
        raise BadInput(f"{name}'s reset takes no seed. {_OLD_GYM}")


def _unpack(answer: Any, length: int, call: str) -> tuple[Any, ...]:
    if not isinstance(answer, tuple) or len(answer) != length:
        raise BadInput(f"{call} does not return {length} values. {_OLD_GYM}")
    return answer


def _first_allowed(layout: ActionLayout, mask: Any) -> Array:
    action = np.zeros((1, layout.width), np.float32)
    if mask is not None:
        single = mask[0] if isinstance(mask, np.ndarray) and mask.dtype == object else mask
        allowed = np.split(layout.encode_masks(single, 1)[0], np.cumsum(layout.choices)[:-1])
        action[0, : len(allowed)] = [options.argmax() for options in allowed]
    return action
