"""The work that every peer is given. The `bench-*` recipes give Tiltyard the same."""

import os
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

LR = 3e-4
GAMMA = 0.99
GAE_LAMBDA = 0.95
CLIP = 0.2
ENTROPY_COEF = 0.01
VALUE_COEF = 0.5
MAX_GRAD_NORM = 0.5


@dataclass(frozen=True)
class Stop:
    steps: int | None = None
    updates: int | None = None
    seconds: float | None = None

    def reached(self, steps: int, updates: int, seconds: float) -> bool:
        standing = (steps, self.steps), (updates, self.updates), (seconds, self.seconds)
        return any(limit is not None and count >= limit for count, limit in standing)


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


@dataclass(frozen=True)
class PixelWorkload(Workload):
    """Policy and value share the convolutions, and `hidden` is what each has after them."""

    lr: float = 1e-3
    clip: float = CLIP
    value_coef: float = VALUE_COEF
    value_clip: float | None = None


# The recipes `bench-pixels`, `minatar` and `minigrid`. CleanRL halves the squared error, and then
# weighs it by 0.5.
PIXEL_WORKLOADS = {
    "pixels": PixelWorkload(
        "BreakoutNoFrameskip-v4", 8, 128, 4, 256, (), 2.5e-4, 0.1, value_coef=0.25, value_clip=0.1
    ),
    "minatar": PixelWorkload("MinAtar/Breakout-v1", 32, 64, epochs=4, minibatch=256, hidden=()),
    "minigrid": PixelWorkload("MiniGrid-DoorKey-6x6-v0", 16, 128, epochs=4, minibatch=256),
}


@dataclass(frozen=True)
class ReplayWorkload:
    """One environment, and one gradient step for each of its steps."""

    env_id: str
    minibatch: int
    hidden: tuple[int, ...]
    steps: int  # between two rows of metrics


REPLAY_WORKLOADS = {"sac": ReplayWorkload("HalfCheetah-v5", 256, (256, 256), steps=200)}
EVALUATION_EPISODES = 20

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LORA_RANK = 16
LORA_ALPHA = 32
TEXT_LR = 1e-6
TEMPERATURE = 0.7
GROUP_SIZE = 8
# Absolute, because trials run in the checkout, wherever the command was given.
GSM8K = Path(os.environ.get("GSM8K") or ROOT / "../shared/data/gsm8k/train-400.jsonl").resolve()


@dataclass(frozen=True)
class TextWorkload:
    groups: int  # per update
    max_new_tokens: int
    min_new_tokens: int | None = None
    questions: Path | None = None  # JSON Lines; without it, the recipes' own long prompts

    @property
    def batch(self) -> int:
        return self.groups * GROUP_SIZE


TEXT_WORKLOADS = {
    "tokens": TextWorkload(groups=1, max_new_tokens=32, min_new_tokens=32),
    "ragged": TextWorkload(groups=2, max_new_tokens=192, questions=GSM8K),
}
