"""Rejax: the environment and the update in one JAX program."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
from rejax import PPO

from benchmarks import workloads
from benchmarks.peers.job import Job, Outcome, Trainer


@contextmanager
def trainer(job: Job) -> Iterator[Trainer]:
    algorithm = _algorithm(job.work)
    state = algorithm.init_state(jax.random.PRNGKey(job.seed))
    # `train` is a loop over this, with evaluations between.
    iterate = jax.jit(algorithm.train_iteration)
    # The state's types settle in one iteration. Settling them now saves compiling twice.
    settled = jax.eval_shape(iterate, state)
    state = jax.tree.map(lambda leaf, like: jax.numpy.asarray(leaf, like.dtype), state, settled)

    def update() -> Outcome:
        nonlocal state
        state = jax.block_until_ready(iterate(state))
        return Outcome(job.work.batch)

    yield update


def _algorithm(work: workloads.Workload) -> PPO:
    return PPO.create(
        env=work.env_id,
        agent_kwargs={"hidden_layer_sizes": work.hidden, "activation": "tanh"},
        num_envs=work.envs,
        num_steps=work.steps,
        num_epochs=work.epochs,
        num_minibatches=work.batch // work.minibatch,
        learning_rate=workloads.LR,
        gamma=workloads.GAMMA,
        gae_lambda=workloads.GAE_LAMBDA,
        clip_eps=workloads.CLIP,
        ent_coef=workloads.ENTROPY_COEF,
        vf_coef=workloads.VALUE_COEF,
        max_grad_norm=workloads.MAX_GRAD_NORM,
        normalize_observations=False,
        normalize_rewards=False,
    )
