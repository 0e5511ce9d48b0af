"""Your own environment: a walk to a goal on a grid, with Dict observations and an action mask.

python examples/own_environment.py
tiltyard train examples/own_environment.yaml
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import tiltyard

MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])


class GridWalk(gymnasium.Env):
    """Reaching the goal pays 1, and each step costs 0.01."""

    def __init__(self, size: int = 6) -> None:
        self.size = size
        square = spaces.Box(0, size - 1, (2,), np.int64)
        self.observation_space = spaces.Dict({"walker": square, "goal": square})
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        squares = self.np_random.choice(self.size**2, 2, replace=False)
        self.walker, self.goal = np.transpose(np.divmod(squares, self.size))
        self.steps = 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self.walker = self.walker + MOVES[action]
        self.steps += 1
        arrived = bool((self.walker == self.goal).all())
        out_of_time = self.steps >= 4 * self.size
        return self.observe(), arrived - 0.01, arrived, out_of_time, {}

    def observe(self) -> dict:
        return {"walker": self.walker, "goal": self.goal}

    def action_masks(self) -> np.ndarray:
        """No move leaves the grid. Tiltyard finds this method by its name."""
        squares = self.walker + MOVES
        return ((squares >= 0) & (squares < self.size)).all(axis=1)


if __name__ == "__main__":
    run = tiltyard.train("ppo", {"env.id": GridWalk, "eval.every": 2, "stop.return": 0.9})

    agent, env = tiltyard.load(run), GridWalk()
    observation, _ = env.reset(seed=1)
    print("From", env.walker, "to", env.goal, "the first move is", end=" ")
    print(MOVES[agent.act(observation, env.action_masks())])
