"""The environment and model of `bench-custom`: PPO as most users bring it.

The benchmark's peers import this file too, so it needs nothing from Tiltyard at run time.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

if TYPE_CHECKING:
    from tiltyard.core.spaces import Spaces

Observation = dict[str, NDArray[np.float32]]

STEP_CPU_SECONDS = 0.001
EPISODE_STEPS = 64
MOVES = np.array([[0.1, 0], [-0.1, 0], [0, 0.1], [0, -0.1]], dtype=np.float32)
GOAL_RADIUS = 0.15
WIDTH = 256


class BusyEnv(gym.Env[Observation, np.int64]):
    """Walk to a goal on a square. A step earns the distance it gains, and arriving earns 1."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Dict(
            goal=gym.spaces.Box(-1, 1, (2,)), position=gym.spaces.Box(-1, 1, (2,))
        )
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._goal, self._position = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        _compute_for(STEP_CPU_SECONDS)
        before = self._distance()
        self._position = np.clip(self._position + MOVES[action], -1, 1)
        self._steps += 1
        after = self._distance()
        arrived = after < GOAL_RADIUS
        return self._observe(), before - after + arrived, arrived, self._steps >= EPISODE_STEPS, {}

    def _distance(self) -> float:
        return float(np.linalg.norm(self._goal - self._position))

    def _observe(self) -> Observation:
        return {"goal": self._goal.copy(), "position": self._position.copy()}


def _compute_for(seconds: float) -> None:
    # CPU time, not the wall clock: environments that share a core must not share their cost.
    deadline = time.thread_time() + seconds
    while time.thread_time() < deadline:
        pass


class WideModel(nn.Module):
    """Separate 256 x 256 tanh networks for the policy and the value."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.policy = _tanh_network(spaces.observation.size, spaces.action.size)
        self.value = _tanh_network(spaces.observation.size, 1)

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Features [B, size] to logits [B, actions] and values [B]."""
        return self.policy(features), self.value(features).squeeze(-1)


def _tanh_network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, WIDTH),
        nn.Tanh(),
        nn.Linear(WIDTH, WIDTH),
        nn.Tanh(),
        nn.Linear(WIDTH, outputs),
    )
