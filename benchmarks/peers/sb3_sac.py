"""Stable-Baselines3's SAC at its own settings, which are those of the row `sac`."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import Any

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from benchmarks.peers.job import Job, Trainer
from benchmarks.peers.sb3 import update
from benchmarks.workloads import EVALUATION_EPISODES

# By mode, it takes so many steps and then as many gradient steps. The second is as in `bench-sac`.
TURNS = {"in-process": 1, "batched": 50}


def trainer(job: Job) -> AbstractContextManager[Trainer]:
    torch.set_num_threads(job.threads)
    # These make it faster, and leave its arithmetic as it is.
    torch.set_flush_denormal(True)
    torch.distributions.Distribution.set_default_validate_args(False)
    return trainer_of(SAC, job, optimizer_kwargs={"fused": True})


@contextmanager
def trainer_of(algorithm: type[OffPolicyAlgorithm], job: Job, **policy: Any) -> Iterator[Trainer]:
    work = job.work
    with closing(make_vec_env(work.env_id, 1, job.seed)) as env:
        model = algorithm(
            "MlpPolicy",
            env,
            policy_kwargs={"net_arch": list(work.hidden), **policy},
            batch_size=work.minibatch,
            train_freq=TURNS[job.mode],
            gradient_steps=TURNS[job.mode],
            seed=job.seed,
            device="cpu",
        )
        model.set_logger(Logger(folder=None, output_formats=[]))
        yield partial(update, model, work.steps)
    if job.evaluation:
        with closing(make_vec_env(work.env_id, 1, job.seed + 1000)) as env:
            mean_return, _ = evaluate_policy(model, env, EVALUATION_EPISODES)
        job.evaluation.write_text(json.dumps({"mean_return": float(mean_return)}))
