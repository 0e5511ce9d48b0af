"""Small demonstrations, and quick runs that learn from them."""

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces

import tiltyard
from tests.running import ROOT, make_plan

RECORDING = ROOT / "tests/fixtures/demonstrations-1/cartpole.parquet"
QUICK = {"policy.hidden": [16], "env.count": 2, "collect.steps": 128, "eval.episodes": 2}
QUICK |= {"eval.max_steps": 20, "stop.updates": 2, "stop.steps": None}


class Follow(gymnasium.Env):
    """Shows a number in [-1, 1]. The best action is 5 + 4 times that, which is often clipped."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(2, 8, (1,))

    @staticmethod
    def best(shown):
        return np.clip(5 + 4 * shown, 2, 8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def show(self):
        self.shown = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.shown

    def step(self, action):
        self.count += 1
        reward = -abs(float(action[0] - self.best(self.shown)[0]))
        return self.show(), reward, False, self.count == 10, {}


def cartpole_table(steps=40):
    """Ten steps to an episode. The first feature numbers the step, and the action is its parity."""
    numbers = np.arange(steps)
    observations = [[float(number), 0.5, -1.0, 2.0] for number in numbers]
    return pd.DataFrame({"obs": observations, "action": numbers % 2, "episode": numbers // 10})


def follow_table(steps=500):
    shown = np.random.default_rng(0).uniform(-1, 1, steps)
    return pd.DataFrame({"observation": shown, "action": Follow.best(shown)})


def written(table, folder):
    table.to_parquet(path := folder / "steps.parquet")
    return path


def examples_in(source, keys=()):
    """Return all of a source's steps as a policy sees them, and the episode of each."""
    store = make_plan({"policy.name": "bc", "demonstrations": source} | dict(keys)).store
    return store.take(np.arange(len(store.episodes))), store.episodes


def clone(out, source, keys=(), recipe="bc", **options):
    overrides = QUICK | {"demonstrations": source} | dict(keys)
    return tiltyard.train(recipe, overrides, out=out, **{"local": True, "quiet": True} | options)
