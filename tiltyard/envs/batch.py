"""Many environments behind one interface that takes and gives flat arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.errors import ActorLost, BadInput, RunFailed, wrap_user_errors
from tiltyard.core.payloads import Array
from tiltyard.core.routes import Route
from tiltyard.core.spaces import Spaces
from tiltyard.envs.built_in import BuiltIn
from tiltyard.envs.infos import InfoTally
from tiltyard.envs.lessons import Timetable
from tiltyard.envs.masks import find_mask
from tiltyard.envs.watchdog import GRACE_SECONDS, watchdog

WRAPPED_RETURN = "wrapped_return"  # the metric of what the outermost wrapper pays


class Outcome(NamedTuple):
    """Of one step of every environment. N counts rows: an environment has one for each agent."""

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


class EnvironmentRaised(ActorLost):
    """An environment raised an exception. The message has its traceback."""


def losing_environment() -> AbstractContextManager[None]:
    """Turn an exception into a loss, since a simulator that fails once may well work again."""
    return wrap_user_errors("environment", EnvironmentRaised)


class EnvBatch(ABC):
    """`observations` and `masks` are what to act on next. Each step makes them anew."""

    observations: Array
    masks: Array | None = None
    timeout: float | None = None  # seconds without progress
    seats = 1  # rows for each environment
    restarts = True  # otherwise an ended episode may stay ended, as an evaluation wants
    first: Any  # the first environment itself, or the vector environment
    timetable: Timetable | None = None  # if it declares lessons
    wrapped_returns: Array | None = None  # so far, if a wrapper may change the rewards

    def __init__(self, name: str, spaces: Spaces, count: int, first_index: int) -> None:
        self.name = name
        self.spaces = spaces
        self.count = count
        self.first_index = first_index
        self.infos = InfoTally({})

    @property
    def rows(self) -> int:
        return self.count * self.seats

    def reset(self, first_seed: int) -> None:
        with losing_environment(), self._watched():
            self._reset(first_seed)
        if self.timetable:
            self.timetable.begin(slice(None))
        if self.wrapped_returns is not None:
            self.wrapped_returns[:] = 0
        self._check_view()

    def step(self, actions: Array, playing: Array | None = None) -> Outcome:
        """Environments that are not `playing` may be skipped, and their infos are."""
        with losing_environment(), self._watched():
            outcome = self._step(actions, playing)
        if self.timetable:
            self.timetable.begin(outcome.restarted if self.seats == 1 else outcome.over)
        if self.wrapped_returns is not None:
            self._tally_wrapped(self.wrapped_returns, outcome, playing)
        return self._checked(outcome)

    def _tally_wrapped(self, returns: Array, outcome: Outcome, playing: Array | None) -> None:
        returns += outcome.rewards
        for row in outcome.settled.tolist():
            if playing is None or playing[row // self.seats]:
                self.infos.add_named({WRAPPED_RETURN: returns[row]})
            returns[row] = 0

    def tally_infos(self, rows: Array) -> None:
        """Those of the last step. `step` does this for the episodes that end."""
        for row in rows.tolist():
            self.infos.add(info := self._last_info(row))
            if self.timetable:
                self.infos.add_named(self.timetable.marks(row // self.seats, info))

    def render(self) -> Any:
        """A picture of the first environment."""
        return self.first.render()

    def route(self) -> Route | None:
        bare = getattr(self.first, "unwrapped", None)
        return bare.route() if isinstance(bare, BuiltIn) else None

    def close(self) -> None:
        with self._watched():
            self._close()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            with watchdog.limit(self.timeout):
                yield
        except ActorLost:
            self.timeout = min(self.timeout or 0, GRACE_SECONDS)  # `close` may wait on that step
            raise

    @abstractmethod
    def _reset(self, first_seed: int) -> None: ...

    @abstractmethod
    def _step(self, actions: Array, playing: Array | None) -> Outcome: ...

    @abstractmethod
    def _last_info(self, row: int) -> Any: ...

    @abstractmethod
    def _close(self) -> None: ...

    def _check_view(self) -> None:
        self._check_observations(self.observations, np.arange(self.rows))
        if self.masks is not None:
            for env in np.flatnonzero(self.spaces.action.dead_ends(self.masks)).tolist():
                raise self._fault(env, "an action mask that allows no action")

    def _checked(self, outcome: Outcome) -> Outcome:
        self._check_view()
        self._check_rewards(outcome.rewards)
        if outcome.own_rewards is not outcome.rewards:
            self._check_rewards(outcome.own_rewards)
        if len(outcome.ended):
            self._check_observations(outcome.ending_observations, outcome.ended)
            if outcome.ending_masks is not None:
                # An episode may well end with no move left, and nothing acts on it.
                outcome.ending_masks[self.spaces.action.dead_ends(outcome.ending_masks)] = True
        return outcome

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
                f"{self._called(row)} gave an action mask, but none at its first reset or step. "
                "Give one there too, even if it allows every action."
            )

    def _fault(self, row: int, what: str) -> RunFailed:
        return RunFailed(f"{self._called(row)} gave {what}.")

    def _called(self, row: int) -> str:
        return f"Environment {self.first_index + row} of {self.name}"
