"""A batch of ordinary environments, stepped one after another."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.core.watchdog import watchdog
from tiltyard.envs.batch import EnvBatch, Outcome
from tiltyard.envs.masks import find_mask, mask_method
from tiltyard.envs.source import Env, EnvSource


class SerialBatch(EnvBatch):
    """Unlike Gymnasium's SyncVectorEnv it never merges `info`, which is slow and may be ragged."""

    def __init__(
        self, source: EnvSource, spaces: Spaces, count: int, first_index: int, **extra: Any
    ) -> None:
        super().__init__(source.name, spaces, count, first_index)
        self.envs: list[Env] = []
        with ExitStack() as opened:
            for index in range(first_index, first_index + count):
                self.envs.append(source.make_one(index, **extra))
                opened.callback(getattr(self.envs[-1], "close", lambda: None))
                watchdog.pat()
            self._opened = opened.pop_all()
        self._mask_methods = [mask_method(env) for env in self.envs]

    def _reset(self, first_seed: int) -> None:
        self.observations = np.empty((self.count, self.spaces.observation.size), np.float32)
        if self.spaces.masked:
            self.masks = np.empty((self.count, self.spaces.action.options), bool)
        for slot, env in enumerate(self.envs):
            self._see(slot, *env.reset(seed=first_seed + slot))

    def _step(self, actions: Array, playing: Array | None) -> Outcome:
        self.observations = self.observations.copy()
        self.masks = None if self.masks is None else self.masks.copy()
        rewards = np.zeros(self.count)
        terminated, truncated = np.zeros((2, self.count), bool)
        valid = np.ones(self.count, bool) if playing is None else playing.copy()
        decoded = self.spaces.action.decode(actions)
        for slot in np.flatnonzero(valid).tolist():
            observation, reward, *flags, info = self.envs[slot].step(decoded[slot])
            rewards[slot : slot + 1] = reward  # a slice also takes an array of one
            terminated[slot], truncated[slot] = flags
            self._see(slot, observation, info)

        ended = np.flatnonzero(terminated | truncated)
        endings = self.observations[ended], None if self.masks is None else self.masks[ended]
        for slot in ended.tolist():
            self._see(slot, *self.envs[slot].reset())
        return Outcome(rewards, terminated, truncated, valid, ended, ended, *endings)

    def _see(self, slot: int, observation: Any, info: Any) -> None:
        watchdog.pat()
        try:
            self.spaces.observation.encode(observation, self.observations[slot])
        except BadInput as error:
            raise BadInput(
                f"Environment {self.first_index + slot} of {self.name}: {error}"
            ) from None
        if self.masks is not None:
            mask = find_mask(observation, info, self._mask_methods[slot])
            self.masks[slot] = True if mask is None else self.spaces.action.encode_masks(mask, 1)[0]

    def _close(self) -> None:
        self._opened.close()
