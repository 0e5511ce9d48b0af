"""Tiny environments with images, something to remember, and several agents."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Spot(gymnasium.Env):
    """A bright spot on noise. Saying which half it is in pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(8, 8, 3), length=10):
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        reward = float(np.all(action == self.side))
        return self.observe(), reward, False, self.count == self.length, {}

    def observe(self):
        picture = self.np_random.integers(0, 40, self.observation_space.shape, np.uint8)
        row, column = self.np_random.integers(np.array(picture.shape[:2]) // 2) * 2
        picture[row : row + 2, column : column + 2] = 255
        self.side = int(column >= picture.shape[1] / 2)
        return picture


class Cockpit(Spot):
    """An image between other fields, and a continuous action."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self):
        super().__init__((7, 7, 3))
        fields = {"gear": spaces.Discrete(3), "screen": self.observation_space}
        self.observation_space = spaces.Dict(fields | {"speed": spaces.Box(0, 1000, (1,))})

    def observe(self):
        self.side, screen = 0, self.np_random.integers(0, 256, (7, 7, 3), np.uint8)
        return {"gear": self.count % 3, "screen": screen, "speed": np.float32([500 + self.count])}


class Cue(gymnasium.Env):
    """Shows one of two cues, then blanks, then asks which it was, for 1.

    All that follows the first step is the same for both cues, and no action changes it. So a
    policy with no memory earns 0.5 on average, whatever it does.
    """

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, waits=(2, 6)):
        self.waits = waits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(2), self.np_random.integers(*self.waits)
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.left -= 1
        over = self.left < 0
        return np.float32([0, self.left == 0]), float(over and action == self.cue), over, False, {}


class Party(ParallelEnv):
    """Guest k acts from step `stays[k][0]` until `stays[k][1]`, and sees [k, step].

    Naming its own number pays k + 1. The last to leave is cut off by time; the others are done.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, stays=((0, 2), (0, 4), (1, 3)), render_mode=None):
        self.stays = {f"guest_{number}": stay for number, stay in enumerate(stays)}
        self.possible_agents = list(self.stays)
        self._spaces = spaces.Box(0, 100, (2,)), spaces.Discrete(len(stays))

    def observation_space(self, agent):
        return self._spaces[0]

    def action_space(self, agent):
        return self._spaces[1]

    def reset(self, seed=None, options=None):
        self.count, self.agents = 0, []
        return self._advance(), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.count += 1
        seen = self._advance()
        paid = {one: (who[0] + 1) * (actions.get(one) == who[0]) for one, who in seen.items()}
        done = {one: one not in self.agents and bool(self.agents) for one in seen}
        infos = {one: {"left_at": self.count} for one in seen}
        return seen, paid, done, dict.fromkeys(seen, not self.agents), infos

    def _advance(self):
        before = self.agents
        self.agents = [one for one, stay in self.stays.items() if self.count in range(*stay)]
        numbers = {one: self.possible_agents.index(one) for one in (*before, *self.agents)}
        return {one: np.float32([number, self.count]) for one, number in numbers.items()}

    def render(self):
        return np.full((16, 16, 3), 50 * self.count, np.uint8)


def world(name, **kwargs):
    return {"env.id": f"tests.toy_worlds:{name}", "env.kwargs": kwargs}
