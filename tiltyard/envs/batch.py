"""Many environments behind one interface that takes and gives flat arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tiltyard.core.errors import Lost, RunFailed
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.core.watchdog import GRACE_SECONDS, watchdog


class Outcome(NamedTuple):
    """Of one step of every environment."""

    rewards: Array  # [N]
    terminated: Array  # [N] bool
    truncated: Array  # [N] bool
    valid: Array  # [N] bool: False where the step only reset the environment
    ended: Array  # [endings]: the environments whose episode ended, in order
    restarted: Array  # those whose next observation is the first of an episode
    ending_observations: Array  # [endings, features]
    ending_masks: Array | None  # [endings, options]


class EnvBatch(ABC):
    """`observations` and `masks` are what to act on next. Each step makes them anew."""

    observations: Array
    masks: Array | None = None
    timeout: float | None = None  # seconds without progress

    def __init__(self, name: str, spaces: Spaces, count: int, first_index: int) -> None:
        self.name = name
        self.spaces = spaces
        self.count = count
        self.first_index = first_index

    def reset(self, first_seed: int) -> None:
        with self._watched():
            self._reset(first_seed)
        self._check_view()

    def step(self, actions: Array, playing: Array | None = None) -> Outcome:
        """Ended episodes start again. Environments that are not `playing` may be skipped."""
        with self._watched():
            outcome = self._step(actions, playing)
        return self._checked(outcome)

    def close(self) -> None:
        with self._watched():
            self._close()

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            with watchdog.limit(self.timeout):
                yield
        except Lost:
            self.timeout = min(self.timeout or 0, GRACE_SECONDS)  # `close` may wait on that step
            raise

    @abstractmethod
    def _reset(self, first_seed: int) -> None: ...

    @abstractmethod
    def _step(self, actions: Array, playing: Array | None) -> Outcome: ...

    @abstractmethod
    def _close(self) -> None: ...

    def _check_view(self) -> None:
        self._check_observations(self.observations, np.arange(self.count))
        if self.masks is not None:
            for env in np.flatnonzero(self.spaces.action.dead_ends(self.masks)).tolist():
                raise self._fault(env, "an action mask that allows no action")

    def _checked(self, outcome: Outcome) -> Outcome:
        self._check_view()
        if not np.isfinite(outcome.rewards).all():
            env = np.flatnonzero(~np.isfinite(outcome.rewards))[0]
            raise self._fault(env, f"a reward that is no finite number ({outcome.rewards[env]})")
        if len(outcome.ended):
            self._check_observations(outcome.ending_observations, outcome.ended)
            if outcome.ending_masks is not None:
                # An episode may well end with no move left, and nothing acts on it.
                outcome.ending_masks[self.spaces.action.dead_ends(outcome.ending_masks)] = True
        return outcome

    def _check_observations(self, observations: Array, envs: Array) -> None:
        if not np.isfinite(observations).all():
            row, feature = np.argwhere(~np.isfinite(observations))[0]
            field = self.spaces.observation.field_at(feature)
            raise self._fault(envs[row], f"{observations[row, feature]} in its {field}")

    def _fault(self, env: int, what: str) -> RunFailed:
        return RunFailed(f"Environment {self.first_index + env} of {self.name} gave {what}.")
