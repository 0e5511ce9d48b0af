"""A Gymnasium vector environment as a batch, whichever way it resets."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.actions import MASK_KEY
from tiltyard.envs.batch import EnvBatch, Outcome
from tiltyard.envs.infos import one_of
from tiltyard.envs.masks import find_mask, vector_mask_method
from tiltyard.envs.own_rewards import metered_step
from tiltyard.envs.source import EnvSource


class VectorBatch(EnvBatch):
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

    def _reset(self, first_seed: int) -> None:
        self._valid = np.ones(self.count, bool)
        self._see(*self._env.reset(seed=first_seed))

    def _step(self, actions: Array, playing: Array | None) -> Outcome:
        decoded = self.spaces.action.decode_batch(actions)
        (observations, paid, *flags, info), own = metered_step(self._env, self._meter, decoded)
        terminated, truncated = (np.array(flag, bool) for flag in flags)
        done, valid = terminated | truncated, self._valid
        ended = restarted = done.nonzero()[0]
        self._see(observations, info)
        self._info = info
        if info and len(ended):
            self.tally_infos(ended if playing is None else ended[playing[ended]])
        endings = self.observations[ended], None if self.masks is None else self.masks[ended]

        if self._mode is AutoresetMode.NEXT_STEP:
            self._valid, restarted = ~done, (~valid).nonzero()[0]
            if self.masks is not None:
                self.masks[ended] = True  # the next action is ignored, but one must be drawn
        elif self._mode is AutoresetMode.SAME_STEP:
            self._read_endings(info, ended, *endings)
        elif len(ended):
            self._reset_ended(done)
        rewards = self._where_valid(valid, paid)
        own_rewards = rewards if own is paid else self._where_valid(valid, own)
        rows = ended, restarted, ended
        return Outcome(rewards, terminated, truncated, valid, *rows, *endings, own_rewards, ended)

    def _where_valid(self, valid: Array, rewards: Any) -> Array:
        return np.where(valid, np.asarray(rewards, float).reshape(self.count), 0)

    def _last_info(self, row: int) -> Any:
        info = one_of(self._info, row, self.count)
        has_restarted = self._mode is AutoresetMode.SAME_STEP and info.get("final_obs") is not None
        return info.get("final_info") if has_restarted else info

    def render(self) -> Any:
        pictures: Any = self._env.render()
        return None if pictures is None else pictures[0]

    def _see(self, observations: Any, info: Any) -> None:
        self.observations = self.spaces.observation.encode_batch(observations, self.count)
        if self.spaces.masked:
            self.masks = self._read_masks(observations, info, self._mask_method)
        elif info:
            self._refuse_late_mask(0, observations, info)

    def _read_masks(self, observations: Any, info: Any, method: Any = None) -> Array:
        found = find_mask(observations, info, method)
        masks = np.ones((self.count, self.spaces.action.options), bool)
        if found is None:
            return masks
        given = (
            info.get(f"_{MASK_KEY}", masks[:, 0]) if found is info.get(MASK_KEY) else masks[:, 0]
        )
        if isinstance(found, np.ndarray) and found.dtype == object:  # one mask for each
            for env in np.flatnonzero(given):
                masks[env] = self.spaces.action.encode_masks(found[env], 1)[0]
        else:
            masks[given] = self.spaces.action.encode_masks(found, self.count)[given]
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
        self._see(*self._env.reset(options={"reset_mask": done.copy()}))
        if masks is not None and self.masks is not None:
            self.masks[~done] = masks[~done]  # a partial reset tells nothing of the others

    def _close(self) -> None:
        self._env.close()
