"""Stable-Baselines3's PPO from pixels: its own Atari set-up, and Tiltyard's network for a grid."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack
from torch import Tensor, nn

from benchmarks import workloads
from benchmarks.peers.job import Job, Trainer
from benchmarks.peers.sb3 import VEC_ENVS, update

CELL_VALUES = (11, 6, 4)  # MiniGrid's objects, colours and states


@contextmanager
def trainer(job: Job) -> Iterator[Trainer]:
    torch.set_num_threads(job.threads)
    work, is_atari = job.work, "NoFrameskip" in job.work.env_id
    with closing(_atari(job) if is_atari else _grids(job)) as envs:
        network = {} if is_atari else {"features_extractor_class": GridFeatures}
        model = PPO(
            "CnnPolicy" if is_atari else "MultiInputPolicy",
            envs,
            policy_kwargs={"net_arch": list(work.hidden), **network},
            n_steps=work.steps,
            n_epochs=work.epochs,
            batch_size=work.minibatch,
            learning_rate=work.lr,
            gamma=workloads.GAMMA,
            gae_lambda=workloads.GAE_LAMBDA,
            clip_range=work.clip,
            clip_range_vf=work.value_clip,
            ent_coef=workloads.ENTROPY_COEF,
            vf_coef=work.value_coef,
            max_grad_norm=workloads.MAX_GRAD_NORM,
            seed=job.seed,
            device="cpu",
        )
        model.set_logger(Logger(folder=None, output_formats=[]))
        yield partial(update, model, work.batch)


def _atari(job: Job) -> VecEnv:
    name, kind = f"ale_py:{job.work.env_id}", VEC_ENVS[job.mode]
    return VecFrameStack(make_atari_env(name, job.work.envs, job.seed, vec_env_cls=kind), 4)


def _grids(job: Job) -> VecEnv:
    make = partial(_minatar if "MinAtar" in job.work.env_id else _minigrid, job.work.env_id)
    return make_vec_env(make, job.work.envs, job.seed, vec_env_cls=VEC_ENVS[job.mode])


def _minatar(name: str) -> gymnasium.Env:
    from minatar.gym import register_envs

    if name not in gymnasium.registry:
        register_envs()
    env = gymnasium.make(name, disable_env_checker=True)
    space = spaces.Dict(image=spaces.Box(0, 1, env.observation_space.shape))
    return TransformObservation(env, lambda planes: {"image": planes}, space)


def _minigrid(name: str) -> gymnasium.Env:
    """What Tiltyard's policy sees: a plane for each value of a cell, and the direction."""
    env = gymnasium.make(f"minigrid:{name}", disable_env_checker=True)
    firsts, flags = np.cumsum((0, *CELL_VALUES[:-1])), np.eye(sum(CELL_VALUES), dtype=np.float32)

    def planes(seen: dict) -> dict:
        return {"image": flags[seen["image"] + firsts].sum(2), "direction": seen["direction"]}

    image = spaces.Box(0, 1, (*env.observation_space["image"].shape[:2], len(flags)))
    return TransformObservation(env, planes, spaces.Dict(image=image, direction=spaces.Discrete(4)))


class GridFeatures(BaseFeaturesExtractor):
    """The layers that Tiltyard gives a small image. NatureCNN takes none under 36 pixels."""

    def __init__(self, space: spaces.Dict) -> None:
        height, width, planes = space["image"].shape
        self.others = [key for key in space if key != "image"]
        super().__init__(space, 128 + sum(spaces.flatdim(space[key]) for key in self.others))
        self.layers = nn.Sequential(
            *(nn.Conv2d(planes, 16, 3, 1, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
            nn.Flatten(),
            *(nn.Linear(32 * -(-height // 2) * -(-width // 2), 128), nn.ReLU()),
        )

    def forward(self, seen: dict[str, Tensor]) -> Tensor:
        encoded = self.layers(seen["image"].permute(0, 3, 1, 2))
        return torch.cat([encoded, *(seen[key].flatten(1) for key in self.others)], 1)
