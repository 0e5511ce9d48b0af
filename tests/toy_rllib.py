"""Environments and modules as RLlib's users write them, and RLlib's own way to play."""

import copy
import os
from pathlib import Path

import gymnasium
import numpy as np
import tree
from gymnasium import spaces
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

SPACES = {
    "vector": spaces.Box(20, 50, (3,)),
    "choice": spaces.Discrete(3),
    "box": spaces.Box(np.float32([-2, 1]), np.float32([0.5, 9])),
    "half_open": spaces.Box(np.float32([-3, 0]), np.float32([5, np.inf])),
    "image": spaces.Box(0, 255, (6, 6, 1), np.uint8),
    "masked": spaces.Dict(
        {"action_mask": spaces.Box(0, 1, (3,)), "observations": spaces.Box(-1, 1, (2,))}
    ),
    # Neither has its keys in sorted order, which is the one that RLlib flattens in.
    "nested": spaces.Dict(
        [
            ("speed", spaces.Box(100, 300, (2,))),
            ("gear", spaces.Discrete(3)),
            ("pixels", spaces.Box(0, 255, (2, 2), np.uint8)),
            ("pair", spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])),
        ]
    ),
    "mixed": spaces.Dict(
        [
            ("turn", spaces.Box(-1, 5, (2,))),
            ("tool", spaces.Discrete(3)),
            ("push", spaces.Box(-np.inf, np.inf, (1,))),
            ("keys", spaces.MultiDiscrete([2, 4])),
        ]
    ),
}


class Repeating(gymnasium.Env):
    """Every episode shows the same observations. The reward depends on all of the action."""

    def __init__(self, config):
        self.observation_space = copy.deepcopy(SPACES[config["observation"]])
        self.action_space = SPACES[config["action"]]
        if "marks" in config:
            Path(config["marks"], str(config.worker_index)).write_text(str(os.getpid()))

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        numbers = np.concatenate([np.ravel(part) for part in tree.flatten(action)])
        reward = float(numbers @ np.arange(1, len(numbers) + 1))
        return self.observe(), reward, self.count == 12, False, {}

    def observe(self):
        observation = self.observation_space.sample()
        if self.observation_space == SPACES["masked"]:
            observation["action_mask"] = np.float32(np.arange(3) != self.count % 3)
        return observation


def register():
    tune.register_env("repeating", lambda config: Repeating(config))


register()


def repeating(observation, action):
    return {"env.id": "repeating", "env.kwargs": {"observation": observation, "action": action}}


class OwnModule(TorchRLModule, ValueFunctionAPI):
    """With no catalog, raw discrete observations, and dropout that must stay off."""

    def setup(self):
        width = self.model_config.get("width", 4)
        self.trunk = nn.Sequential(nn.Embedding(self.observation_space.n, width), nn.Dropout())
        self.pi = nn.Linear(width, 2 * self.action_space.shape[0])
        self.vf = nn.Linear(width, 1)

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.pi(self.trunk(batch["obs"]))}

    def compute_values(self, batch, embeddings=None):
        return self.vf(self.trunk(batch["obs"])).squeeze(1)


def small_ppo(observation, action, env="repeating", **model_config):
    return (
        PPOConfig()
        .environment(env, env_config={"observation": observation, "action": action})
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=48, minibatch_size=24, num_epochs=2, lr=0.02)
        .rl_module(model_config={"fcnet_hiddens": [8]} | model_config)
        .debugging(seed=0, log_sys_usage=False)
    )


class Recording(gymnasium.Wrapper):
    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        self.observations, self.actions = [copy.deepcopy(observation)], []
        return observation, info

    def step(self, action):
        observation, *rest = super().step(action)
        self.observations.append(copy.deepcopy(observation))
        self.actions.append(action)
        self.played = self.observations[:-1], list(self.actions)
        return observation, *rest


def play(runner):
    """One greedy episode by RLlib: it, and what the environment itself showed and was given."""
    envs = runner.env.unwrapped.envs
    envs[0] = recording = Recording(envs[0])
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False
    (episode,) = runner.sample(num_episodes=1, explore=False)
    return episode, *recording.played


def assert_acts_alike(agent, observations, actions):
    assert len(actions) == 12
    for observation, action in zip(observations, actions, strict=True):
        tree.map_structure(
            lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=1e-4),
            agent.act(observation),
            action,
        )
