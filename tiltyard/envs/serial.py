"""A batch of ordinary environments, stepped one after another."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.envs.batch import EnvBatch, Outcome
from tiltyard.envs.masks import find_mask, mask_method
from tiltyard.envs.own_rewards import Meter, metered_step
from tiltyard.envs.source import EnvSource
from tiltyard.envs.watchdog import watchdog


class SerialBatch(EnvBatch):
    """Unlike Gymnasium's SyncVectorEnv it never merges `info`, which is slow and may be ragged."""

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
                watchdog.pat()
            self._opened = opened.pop_all()
        self.first = self.envs[0]
        self._mask_methods = [mask_method(env) for env in self.envs]
        self._infos: dict[int, Any] = {}

    def _reset(self, first_seed: int) -> None:
        self._clear_view()
        for row, env in enumerate(self.envs):
            self._see(row, *env.reset(seed=first_seed + row))

    def _step(self, actions: Array, playing: Array | None) -> Outcome:
        self._copy_view()
        rewards, own_rewards = np.zeros((2, self.count))
        terminated, truncated = np.zeros((2, self.count), bool)
        valid = np.ones(self.count, bool) if playing is None else playing.copy()
        decoded = self.spaces.action.decode(actions)
        for row in np.flatnonzero(valid).tolist():
            answer, own = metered_step(self.envs[row], self._meters[row], decoded[row])
            observation, reward, *flags, self._infos[row] = answer
            rewards[row : row + 1] = reward  # a slice also takes an array of one
            own_rewards[row : row + 1] = own
            terminated[row], truncated[row] = flags
            self._see(row, observation, self._infos[row])

        ended = np.flatnonzero(terminated | truncated)
        endings = self._vacate(ended)
        restarted = ended if self.restarts else ended[:0]
        for row in restarted.tolist():
            self._see(row, *self.envs[row].reset())
        rows = ended, restarted, ended
        return Outcome(rewards, terminated, truncated, valid, *rows, *endings, own_rewards, ended)

    def _last_info(self, row: int) -> Any:
        return self._infos.get(row)

    def _clear_view(self) -> None:
        self.observations = np.zeros((self.rows, self.spaces.observation.size), np.float32)
        if self.spaces.masked:
            self.masks = np.ones((self.rows, self.spaces.action.options), bool)

    def _copy_view(self) -> None:
        self.observations = self.observations.copy()
        self.masks = None if self.masks is None else self.masks.copy()

    def _vacate(self, ended: Array) -> tuple[Array, Array | None]:
        """Returns the last observations and masks of the episodes that ended."""
        self.tally_infos(ended)  # now, as a reset may clear the very dict that the step returned
        if self.masks is None:
            return self.observations[ended], None
        masks, self.masks[ended] = self.masks[ended], True
        return self.observations[ended], masks

    def _see(self, row: int, observation: Any, info: Any) -> None:
        watchdog.pat()
        try:
            self.spaces.observation.encode(observation, self.observations[row])
        except BadInput as error:
            raise BadInput(f"{self._called(row)}: {error}") from None
        if self.masks is not None:
            mask = find_mask(observation, info, self._mask_methods[row])
            self.masks[row] = True if mask is None else self.spaces.action.encode_masks(mask, 1)[0]
        elif info:
            self._refuse_late_mask(row, observation, info)

    def _close(self) -> None:
        self._opened.close()
