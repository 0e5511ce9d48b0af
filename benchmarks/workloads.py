"""The work that every peer is given. The `bench-*` recipes give Tiltyard the same."""

from dataclasses import dataclass

LR = 3e-4
GAMMA = 0.99
GAE_LAMBDA = 0.95
CLIP = 0.2
ENTROPY_COEF = 0.01
VALUE_COEF = 0.5
MAX_GRAD_NORM = 0.5


@dataclass(frozen=True)
class Workload:
    env_id: str  # a Gymnasium id or module:factory
    envs: int
    steps: int  # per environment per rollout
    epochs: int
    minibatch: int
    hidden: tuple[int, ...] = (64, 64)  # separate tanh networks for policy and value

    @property
    def batch(self) -> int:
        return self.envs * self.steps


WORKLOADS = {
    "wide": Workload("CartPole-v1", envs=256, steps=64, epochs=2, minibatch=4096),
    "mujoco": Workload("HalfCheetah-v5", envs=16, steps=128, epochs=10, minibatch=64),
    "custom": Workload(
        "tiltyard.recipes.custom_workload:BusyEnv",
        envs=16,
        steps=128,
        epochs=4,
        minibatch=256,
        hidden=(256, 256),
    ),
}
