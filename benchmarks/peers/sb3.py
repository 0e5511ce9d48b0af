"""Stable-Baselines3, with environments in this process, in subprocesses, or as one NumPy array."""

import pkgutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from benchmarks import workloads
from benchmarks.peers.job import Job, Outcome, Trainer
from benchmarks.peers.numpy_cartpole import NumpyCartPole

VEC_ENVS = {
    "in-process": DummyVecEnv,
    # Forked workers share torch; by default each would import its own, in time and in memory.
    "subprocess": partial(SubprocVecEnv, start_method="fork"),
}


def trainer(job: Job) -> AbstractContextManager[Trainer]:
    torch.set_num_threads(job.threads)
    return trainer_of(PPO, job)


@contextmanager
def trainer_of(algorithm: type[OnPolicyAlgorithm], job: Job) -> Iterator[Trainer]:
    with closing(_environments(job)) as envs:
        model = _model(algorithm, envs, job)
        model.set_logger(Logger(folder=None, output_formats=[]))
        yield partial(update, model, job.work.batch)


def _environments(job: Job) -> VecEnv:
    work = job.work
    if job.mode == "numpy":
        return NumpyCartPole(work.envs, job.seed)
    env = pkgutil.resolve_name(work.env_id) if ":" in work.env_id else work.env_id
    return make_vec_env(env, work.envs, job.seed, vec_env_cls=VEC_ENVS[job.mode])


def _model(algorithm: type[OnPolicyAlgorithm], envs: VecEnv, job: Job) -> OnPolicyAlgorithm:
    work = job.work
    return algorithm(
        "MlpPolicy" if envs.observation_space.shape else "MultiInputPolicy",
        envs,
        # Separate tanh networks are the default.
        policy_kwargs={"net_arch": list(work.hidden)},
        n_steps=work.steps,
        n_epochs=work.epochs,
        batch_size=work.minibatch,
        learning_rate=workloads.LR,
        gamma=workloads.GAMMA,
        gae_lambda=workloads.GAE_LAMBDA,
        clip_range=workloads.CLIP,
        ent_coef=workloads.ENTROPY_COEF,
        vf_coef=workloads.VALUE_COEF,
        max_grad_norm=workloads.MAX_GRAD_NORM,
        seed=job.seed,
        device="cpu",
    )


def update(model: BaseAlgorithm, steps: int) -> Outcome:
    # In place of the model's own window, which would keep only the last 100 episodes.
    model.ep_info_buffer, model.ep_success_buffer = [], []
    model.learn(steps, reset_num_timesteps=False, log_interval=None)
    return Outcome(steps, [float(episode["r"]) for episode in model.ep_info_buffer])
