"""RLlib: two environment runners, and the learner in the driver."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import ray
import torch
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from benchmarks import workloads
from benchmarks.peers.job import Job, Outcome, Trainer

RUNNERS = 2


@contextmanager
def trainer(job: Job) -> Iterator[Trainer]:
    with ray.init(address="local", num_cpus=RUNNERS, include_dashboard=False):
        algorithm = _config(job).build_algo()
        torch.set_num_threads(job.threads)
        yield partial(_update, algorithm)
        algorithm.stop()


def _update(algorithm: PPO) -> Outcome:
    return Outcome(int(algorithm.train()["env_runners"]["num_env_steps_sampled"]))


def _config(job: Job) -> PPOConfig:
    work = job.work
    model = DefaultModelConfig(
        fcnet_hiddens=list(work.hidden),
        fcnet_activation="tanh",
        vf_share_layers=False,
        free_log_std=work.env_id != "CartPole-v1",  # as the others; an error on discrete actions
    )
    return (
        PPOConfig()
        .environment(work.env_id)
        .env_runners(
            num_env_runners=RUNNERS,
            num_envs_per_env_runner=work.envs // RUNNERS,
            rollout_fragment_length=work.steps,
            gym_env_vectorize_mode=job.mode.removeprefix("gpu-"),
        )
        .learners(num_gpus_per_learner=int(job.mode.startswith("gpu-")))
        .rl_module(model_config=model)
        .training(
            train_batch_size_per_learner=work.batch,
            num_epochs=work.epochs,
            minibatch_size=work.minibatch,
            lr=workloads.LR,
            gamma=workloads.GAMMA,
            lambda_=workloads.GAE_LAMBDA,
            clip_param=workloads.CLIP,
            entropy_coeff=workloads.ENTROPY_COEF,
            vf_loss_coeff=workloads.VALUE_COEF,
            grad_clip=workloads.MAX_GRAD_NORM,
            grad_clip_by="global_norm",
            vf_clip_param=math.inf,
            use_kl_loss=False,
        )
        .debugging(seed=job.seed)
    )
