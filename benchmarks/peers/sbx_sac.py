"""SBX's SAC, whose own settings are those of Stable-Baselines3 and of the row `sac`."""

from contextlib import AbstractContextManager

import torch
from sbx import SAC

from benchmarks.peers.job import Job, Trainer
from benchmarks.peers.sb3_sac import trainer_of


def trainer(job: Job) -> AbstractContextManager[Trainer]:
    torch.set_num_threads(1)  # torch only holds minibatches here, and must not compete with JAX
    return trainer_of(SAC, job)
