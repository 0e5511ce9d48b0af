"""SBX: Stable-Baselines3's interface, with the update compiled by JAX."""

from contextlib import AbstractContextManager

import torch
from sbx import PPO

from benchmarks.peers.job import Job, Trainer
from benchmarks.peers.sb3 import trainer_of


def trainer(job: Job) -> AbstractContextManager[Trainer]:
    torch.set_num_threads(1)  # torch only holds the rollout here, and must not compete with JAX
    return trainer_of(PPO, job)
