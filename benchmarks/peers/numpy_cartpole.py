"""Gymnasium's NumPy vector CartPole, behind Stable-Baselines3's interface."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn


class NumpyCartPole(VecEnv):
    def __init__(self, count: int, seed: int) -> None:
        self._envs = CartPoleVectorEnv(count)
        self._seed = seed
        super().__init__(count, self._envs.single_observation_space, self._envs.single_action_space)

    def reset(self) -> np.ndarray:
        return self._envs.reset(seed=self._seed)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, _ = self._envs.step(self._actions)
        done = terminated | truncated
        infos = [{}] * self.num_envs  # only read, so one will do for all
        for index in np.flatnonzero(done):
            length = int(self._envs.steps[index])
            infos[index] = {
                "episode": {"r": length, "l": length},
                "terminal_observation": observations[index].copy(),
                "TimeLimit.truncated": not terminated[index],
            }
        observations[done] = self._restart(done)
        return observations, rewards, done, infos

    def _restart(self, done: np.ndarray) -> np.ndarray:
        """Gymnasium would spend the next step on this, and SB3 would train on that step."""
        envs = self._envs
        states = envs.np_random.uniform(envs.low, envs.high, (done.sum(), 4))
        envs.state[:, done] = states.T
        envs.steps[done] = 0
        envs.prev_done[:] = False
        return states

    def close(self) -> None:
        self._envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._envs, attr_name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError

    def env_method(self, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError
