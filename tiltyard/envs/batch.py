"""Many environments behind one interface of flat arrays: stepped in turn, or as a vector."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode

from tiltyard.core.errors import ActorLost, BadInput, RunFailed, wrap_user_errors
from tiltyard.core.payloads import Array, Route, Tally
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.layouts import MASK_KEY
from tiltyard.envs.atari import Lives
from tiltyard.envs.episode_infos import EpisodeInfos, finite_number
from tiltyard.envs.lessons import LessonTracker
from tiltyard.envs.source import BuiltIn, EnvSource
from tiltyard.envs.watchdog import GRACE_SECONDS, watchdog
from tiltyard.envs.wrappers import (
    Meter,
    find_mask,
    layers_of,
    mask_method,
    metered_step,
    vector_mask_method,
)

WRAPPED_RETURN = "wrapped_return"  # the metric of what the outermost wrapper pays

MOST_NAMES, MOST_DEPTH, LONGEST_NAME = 100, 4, 100  # of the metrics that come from `info`
_MOST_ENTRIES = 1000  # that are looked at in one info


class StepResult(NamedTuple):
    """The result of one step of every environment. N counts rows, of which each agent has one."""

    rewards: Array  # [N] to learn from. One in a row that is not `valid` is for an agent that left.
    terminated: Array  # [N] bool
    truncated: Array  # [N] bool
    valid: Array  # [N] bool: False where the step only reset the environment, or nobody acted
    ended: Array  # [endings]: the rows whose episode ended, in order
    restarted: Array  # those whose next observation is the first of an episode
    over: Array  # the environments in which no agent is left
    ending_observations: Array  # [endings, features]
    ending_masks: Array | None  # [endings, options]
    own_rewards: Array  # [N] before any wrapper changed them: what returns are counted from
    settled: Array  # the rows whose episode has ended, and can be paid no more


class StepObserver(Protocol):
    """Something that is shown all that happens in a batch."""

    def on_reset(self, rows: int) -> None:
        """Take note that all of the batch's rows begin anew."""

    def on_step(
        self, seen: Array, masks: Array | None, actions: Array, result: StepResult, counted: Array
    ) -> None:
        """Take note of what was seen and done. Only the `counted` rows are being played."""


class EnvironmentRaised(ActorLost):
    """An environment raised an exception. The message has its traceback."""


def wrap_env_errors() -> AbstractContextManager[None]:
    """Turn an exception into a loss, since a simulator that fails once may well work again."""
    return wrap_user_errors("environment", EnvironmentRaised)


class EnvBatch(ABC):
    """Environments that are stepped together, with checks on all that they return.

    `observations` and `masks` are what to act on next. Each step makes them anew.
    """

    observations: Array
    masks: Array | None = None
    timeout: float | None = None  # seconds without progress
    seats = 1  # rows for each environment
    restarts = True  # If false, an ended episode may stay ended, as an evaluation wants.
    first: Any  # the first environment itself, or the vector environment
    lesson_tracker: LessonTracker | None = None  # if it declares lessons
    observer: StepObserver | None = None
    wrapped_returns: Array | None = None  # so far, if a wrapper may change the rewards
    episode_infos: EpisodeInfos | None = None  # if the run asks for means or sums of `info`

    def __init__(self, name: str, spaces: Spaces, count: int, first_index: int) -> None:
        self.name = name
        self.spaces = spaces
        self.count = count
        self.first_index = first_index
        self.infos = InfoTally({})

    @property
    def rows(self) -> int:
        """The number of agents in all its environments together."""
        return self.count * self.seats

    def reset(self, first_seed: int) -> None:
        """Begin new episodes. Environment i takes the seed `first_seed + i`."""
        with wrap_env_errors(), self._watched():
            self._reset(first_seed)
        if self.observer:
            self.observer.on_reset(self.rows)
        if self.lesson_tracker:
            self.lesson_tracker.begin(slice(None))
        if self.wrapped_returns is not None:
            self.wrapped_returns[:] = 0
        if self.episode_infos:
            self.episode_infos.clear()
        self._check_current()

    def step(self, actions: Array, playing: Array | None = None) -> StepResult:
        """Take one action in each row. Environments that are not `playing` may be skipped."""
        before = self.observations, self.masks
        if totals := self.episode_infos:
            totals.awaited[:] = True if playing is None else playing.repeat(self.seats)
        with wrap_env_errors(), self._watched():
            result = self._step(actions, playing)
        if totals:  # `tally_infos` has added the steps that ended an episode.
            self._add_infos(totals, totals.awaited & result.valid)
            totals.awaited[:] = False
        if self.observer:
            counted = np.ones(self.count, bool) if playing is None else playing
            self.observer.on_step(*before, actions, result, counted.repeat(self.seats))
        if self.lesson_tracker:
            self.lesson_tracker.begin(result.restarted if self.seats == 1 else result.over)
        if self.wrapped_returns is not None:
            self._tally_wrapped(self.wrapped_returns, result, playing)
        return self._check_result(result)

    def _add_infos(self, totals: EpisodeInfos, rows: Array) -> None:
        for row in np.flatnonzero(rows).tolist():
            totals.add_awaited(row, self._last_info(row))

    def _tally_wrapped(self, returns: Array, result: StepResult, playing: Array | None) -> None:
        returns += result.rewards
        for row in result.settled.tolist():
            if playing is None or playing[row // self.seats]:
                self.infos.add_named({WRAPPED_RETURN: returns[row]})
            returns[row] = 0

    def tally_infos(self, rows: Array) -> None:
        """Count these rows' last infos as metrics. `step` does so for episodes that end."""
        for row in rows.tolist():
            self.infos.add(info := self._last_info(row))
            if self.episode_infos:
                self.episode_infos.add_awaited(row, info)
                self.infos.add_named(self.episode_infos.finish(row))
            if self.lesson_tracker:
                self.infos.add_named(self.lesson_tracker.episode_metrics(row // self.seats, info))

    def render(self) -> Any:
        """Return a picture of the first environment."""
        return self.first.render()

    def route(self) -> Route | None:
        """Return the first environment's route so far, if it records one."""
        bare = getattr(self.first, "unwrapped", None)
        return bare.route() if isinstance(bare, BuiltIn) else None

    def rest(self) -> None:
        """Tell Tiltyard's own environments that they will not be stepped for a while."""
        if isinstance(getattr(self.first, "unwrapped", None), BuiltIn):
            for env in getattr(self, "envs", [self.first]):
                env.unwrapped.rest()

    def close(self) -> None:
        """Close every environment, within the time limit."""
        with self._watched():
            self._close()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            with watchdog.limit(self.timeout):
                yield
        except ActorLost:
            self.timeout = min(self.timeout or 0, GRACE_SECONDS)  # `close` may wait on that step.
            raise

    @abstractmethod
    def _reset(self, first_seed: int) -> None: ...

    @abstractmethod
    def _step(self, actions: Array, playing: Array | None) -> StepResult: ...

    @abstractmethod
    def _last_info(self, row: int) -> Any: ...

    @abstractmethod
    def _close(self) -> None: ...

    def _check_current(self) -> None:
        self._check_observations(self.observations, np.arange(self.rows))
        if self.masks is not None:
            for env in np.flatnonzero(self.spaces.action.dead_ends(self.masks)).tolist():
                raise self._fault(env, "an action mask that allows no action")

    def _check_result(self, result: StepResult) -> StepResult:
        self._check_current()
        self._check_rewards(result.rewards)
        if result.own_rewards is not result.rewards:
            self._check_rewards(result.own_rewards)
        if len(result.ended):
            self._check_observations(result.ending_observations, result.ended)
            if result.ending_masks is not None:
                # An episode may well end with no move left, and nothing acts on it.
                result.ending_masks[self.spaces.action.dead_ends(result.ending_masks)] = True
        return result

    def _check_rewards(self, rewards: Array) -> None:
        if not np.isfinite(rewards).all():
            env = np.flatnonzero(~np.isfinite(rewards))[0]
            raise self._fault(env, f"a reward that is no finite number ({rewards[env]})")

    def _check_observations(self, observations: Array, envs: Array) -> None:
        if not np.isfinite(observations).all():
            row, feature = np.argwhere(~np.isfinite(observations))[0]
            field = self.spaces.observation.field_at(feature)
            raise self._fault(envs[row], f"{observations[row, feature]} in its {field}")

    def _refuse_late_mask(self, row: int, observation: Any, info: Any) -> None:
        """The policy has been built without masks, and would go on to take forbidden actions."""
        if self.spaces.action.choices and find_mask(observation, info) is not None:
            raise BadInput(
                f"{self._label(row)} gave an action mask, but none at its first reset or step. "
                "Give one there too, even if it allows every action."
            )

    def _fault(self, row: int, what: str) -> RunFailed:
        return RunFailed(f"{self._label(row)} gave {what}.")

    def _label(self, row: int) -> str:
        return f"Environment {self.first_index + row} of {self.name}"


class SerialBatch(EnvBatch):
    """A batch of ordinary environments, which are stepped one after another.

    Unlike Gymnasium's SyncVectorEnv it never merges `info`, which is slow and may be ragged.
    """

    def __init__(
        self, source: EnvSource, spaces: Spaces, count: int, first_index: int, **extra: Any
    ) -> None:
        super().__init__(source.name, spaces, count, first_index)
        self.envs: list[Any] = []
        self._meters: list[Meter | None] = []
        with ExitStack() as opened:
            for index in range(first_index, first_index + count):
                made = source.make_one(index, **extra)
                opened.callback(getattr(made.env, "close", lambda: None))
                self.envs.append(made.env)
                self._meters.append(made.meter)
                watchdog.note_progress()
            self._opened = opened.pop_all()
        self.first = self.envs[0]
        self._mask_methods = [mask_method(env) for env in self.envs]
        self._infos: dict[int, Any] = {}

    def _reset(self, first_seed: int) -> None:
        self._clear_current()
        for row, env in enumerate(self.envs):
            self._observe(row, *env.reset(seed=first_seed + row))

    def _step(self, actions: Array, playing: Array | None) -> StepResult:
        self._copy_current()
        rewards, own_rewards = np.zeros((2, self.count))
        terminated, truncated = np.zeros((2, self.count), bool)
        valid = np.ones(self.count, bool) if playing is None else playing.copy()
        decoded = self.spaces.action.decode(actions)
        for row in np.flatnonzero(valid).tolist():
            answer, own = metered_step(self.envs[row], self._meters[row], decoded[row])
            observation, reward, *flags, self._infos[row] = answer
            rewards[row : row + 1] = reward  # A slice also takes an array of one.
            own_rewards[row : row + 1] = own
            terminated[row], truncated[row] = flags
            self._observe(row, observation, self._infos[row])

        ended = np.flatnonzero(terminated | truncated)
        endings = self._end_episodes(ended)
        restarted = ended if self.restarts else ended[:0]
        for row in restarted.tolist():
            self._observe(row, *self.envs[row].reset())
        rows = ended, restarted, ended
        return StepResult(
            rewards, terminated, truncated, valid, *rows, *endings, own_rewards, ended
        )

    def _last_info(self, row: int) -> Any:
        return self._infos.get(row)

    def _clear_current(self) -> None:
        self.observations = np.zeros((self.rows, self.spaces.observation.size), np.float32)
        if self.spaces.masked:
            self.masks = np.ones((self.rows, self.spaces.action.options), bool)

    def _copy_current(self) -> None:
        self.observations = self.observations.copy()
        self.masks = None if self.masks is None else self.masks.copy()

    def _end_episodes(self, ended: Array) -> tuple[Array, Array | None]:
        """Return the last observations and masks of the episodes that ended."""
        self.tally_infos(ended)  # A reset may clear the very dict that the step returned.
        if self.masks is None:
            return self.observations[ended], None
        masks, self.masks[ended] = self.masks[ended], True
        return self.observations[ended], masks

    def _observe(self, row: int, observation: Any, info: Any) -> None:
        watchdog.note_progress()
        try:
            self.spaces.observation.encode(observation, self.observations[row])
        except BadInput as error:
            raise BadInput(f"{self._label(row)}: {error}") from None
        if self.masks is not None:
            mask = find_mask(observation, info, self._mask_methods[row])
            self.masks[row] = True if mask is None else self.spaces.action.encode_masks(mask, 1)[0]
        elif info:
            self._refuse_late_mask(row, observation, info)

    def _close(self) -> None:
        self._opened.close()


class VectorBatch(EnvBatch):
    """A Gymnasium vector environment as a batch, in any of its autoreset modes."""

    def __init__(
        self, source: EnvSource, spaces: Spaces, count: int, first_index: int, **extra: Any
    ) -> None:
        super().__init__(source.name, spaces, count, first_index)
        made = source.make_vector(count, first_index, **extra)
        self._env = self.first = made.env
        self._meter = made.meter
        self._mask_method = vector_mask_method(self._env) if spaces.masked else None
        # Gymnasium's own vector classes share `metadata` between instances: the attribute is surer.
        declared = self._env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(self._env.unwrapped, "autoreset_mode", declared))
        self._valid = np.ones(count, bool)
        self._info: Any = {}
        self._lives = next((it for it in layers_of(self._env) if isinstance(it, Lives)), None)

    def _reset(self, first_seed: int) -> None:
        self._valid = np.ones(self.count, bool)
        self._observe(*self._env.reset(seed=first_seed))

    def _step(self, actions: Array, playing: Array | None) -> StepResult:
        decoded = self.spaces.action.decode_batch(actions)
        (observations, paid, *flags, info), own = metered_step(self._env, self._meter, decoded)
        terminated, truncated = (np.array(flag, bool) for flag in flags)
        done, valid = terminated | truncated, self._valid
        ended = restarted = done.nonzero()[0]
        self._observe(observations, info)
        self._info = info
        if (info or self.episode_infos) and len(ended):
            self.tally_infos(ended if playing is None else ended[playing[ended]])
        endings = self.observations[ended], None if self.masks is None else self.masks[ended]

        if self._mode is AutoresetMode.NEXT_STEP:
            self._valid, restarted = ~done, (~valid).nonzero()[0]
            if self.masks is not None:
                self.masks[ended] = True  # The next action is ignored, but one must be drawn.
        elif self._mode is AutoresetMode.SAME_STEP:
            self._read_endings(info, ended, *endings)
        elif len(ended):
            self._reset_ended(done)
        rewards = self._where_valid(valid, paid)
        own_rewards = rewards if own is paid else self._where_valid(valid, own)
        rows = ended, restarted, ended
        result = StepResult(
            rewards, terminated, truncated, valid, *rows, *endings, own_rewards, ended
        )
        if self.restarts and self._lives and self._lives.is_episodic and self._lives.lost.any():
            return self._with_lives_ended(result, self._lives.lost & ~done)
        return result

    def _with_lives_ended(self, result: StepResult, lost: Array) -> StepResult:
        """A lost life ends an episode for learning alone. The game and its return go on."""
        terminated = result.terminated | lost
        ended = np.flatnonzero(terminated | result.truncated)
        observations, games = self.observations[ended], ~lost[ended]
        observations[games] = result.ending_observations
        masks = None if self.masks is None else self.masks[ended]
        if masks is not None:
            masks[games] = result.ending_masks
        return result._replace(
            terminated=terminated, ended=ended, ending_observations=observations, ending_masks=masks
        )

    def _add_infos(self, totals: EpisodeInfos, rows: Array) -> None:
        totals.add_vector(rows, self._info)

    def _where_valid(self, valid: Array, rewards: Any) -> Array:
        return np.where(valid, np.asarray(rewards, float).reshape(self.count), 0)

    def _last_info(self, row: int) -> Any:
        info = info_of_env(self._info, row, self.count)
        has_restarted = self._mode is AutoresetMode.SAME_STEP and info.get("final_obs") is not None
        return info.get("final_info") if has_restarted else info

    def render(self) -> Any:
        pictures: Any = self._env.render()
        return None if pictures is None else pictures[0]

    def _observe(self, observations: Any, info: Any) -> None:
        self.observations = self.spaces.observation.encode_batch(observations, self.count)
        if self.spaces.masked:
            self.masks = self._read_masks(observations, info, self._mask_method)
        elif info:
            self._refuse_late_mask(0, observations, info)

    def _read_masks(self, observations: Any, info: Any, method: Any = None) -> Array:
        offered = find_mask(observations, info, method)
        masks = np.ones((self.count, self.spaces.action.options), bool)
        if offered is None:
            return masks
        every = masks[:, 0]
        has_mask = info.get(f"_{MASK_KEY}", every) if offered is info.get(MASK_KEY) else every
        if isinstance(offered, np.ndarray) and offered.dtype == object:  # one mask for each
            for env in np.flatnonzero(has_mask):
                masks[env] = self.spaces.action.encode_masks(offered[env], 1)[0]
        else:
            masks[has_mask] = self.spaces.action.encode_masks(offered, self.count)[has_mask]
        return masks

    def _read_endings(
        self, info: Any, ended: Array, observations: Array, masks: Array | None
    ) -> None:
        for row, env in enumerate(ended):
            final = info["final_obs"][env]
            self.spaces.observation.encode(final, observations[row])
            if masks is None:
                continue
            if (inside := find_mask(final, None)) is not None:
                masks[row] = self.spaces.action.encode_masks(inside, 1)[0]
            else:
                masks[row] = self._read_masks(None, info.get("final_info", {}))[env]

    def _reset_ended(self, done: Array) -> None:
        masks = self.masks
        self._observe(*self._env.reset(options={"reset_mask": done.copy()}))
        if masks is not None and self.masks is not None:
            self.masks[~done] = masks[~done]  # A partial reset says nothing of the others.

    def _close(self) -> None:
        self._env.close()


class InfoTally:
    """The means of the numbers in `info`. A name that has been seen stays, even with no value."""

    def __init__(self, declared: Mapping[str, str]) -> None:
        """`declared` leads from keys of `info` to the metrics of a built-in environment."""
        self._declared = declared
        self._names = dict.fromkeys(declared.values())
        self._tally = Tally(self._names)

    def add(self, info: Any) -> None:
        """Count the numbers in one info, under `info/KEY` unless a name is declared for the key."""
        for key, value in islice(_entries(info, "", MOST_DEPTH), _MOST_ENTRIES):
            name = self._declared.get(key, f"info/{key}")
            has_room = name in self._names or len(self._names) < MOST_NAMES
            if (
                has_room
                and len(key) <= LONGEST_NAME
                and (number := finite_number(value)) is not None
            ):
                self._names[name] = None
                self._tally.add({name: number})

    def add_named(self, values: Mapping[str, Any]) -> None:
        """Count values under exactly these names."""
        self._tally.add({name: finite_number(value) for name, value in values.items()})

    def take(self) -> Tally:
        """Return what has been counted, and start again."""
        tally, self._tally = self._tally, Tally(self._names)
        return tally


def _entries(info: Any, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in info.items() if isinstance(info, Mapping) and depth else ():
        if isinstance(value, Mapping):
            yield from _entries(value, f"{prefix}{key}/", depth - 1)
        elif key != MASK_KEY and str(key).isprintable():
            yield f"{prefix}{key}", value


def info_of_env(info: Mapping[Any, Any], env: int, count: int) -> dict[Any, Any]:
    """Return one environment's part of a vector info, where `_key` says which ones gave `key`."""
    part: dict[Any, Any] = {}
    for key, values in info.items():
        if str(key).startswith("_") or (f"_{key}" in info and not info[f"_{key}"][env]):
            continue
        if isinstance(values, Mapping):
            part[key] = info_of_env(values, env, count)
        elif isinstance(values, list | tuple) or np.ndim(values):
            part[key] = values[env] if len(values) == count else None
        else:
            part[key] = values
    return part
