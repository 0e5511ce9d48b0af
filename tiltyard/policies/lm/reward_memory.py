"""The memory that a task's reward models take beside the policy, from their shapes alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch

from tiltyard.policies.lm.memory import MemoryEstimate
from tiltyard.policies.networks.models import parameter_count
from tiltyard.tasks.interface import Task
from tiltyard.tasks.reward_model import BATCH_TOKENS, RewardModel
from tiltyard.tasks.task import TextTask

_WIDTHS_PER_TOKEN = 20  # With no gradient, only one layer's activations are held at a time.


@dataclass(frozen=True)
class RewardModelSize:
    """The size of one reward model."""

    name: str
    parameters: int
    activations: int  # numbers, in its largest batch
    gpu_dtype: torch.dtype  # It runs as it is stored on a GPU, and in float32 on a CPU.

    @classmethod
    def of(cls, model: RewardModel) -> Self:
        """Measure a model without loading its weights."""
        from transformers import AutoModelForSequenceClassification

        with torch.device("meta"):
            shapes = AutoModelForSequenceClassification.from_config(
                model.shape, trust_remote_code=False
            )
        width = model.shape.get_text_config().hidden_size
        activations = max(BATCH_TOKENS, model.max_tokens) * _WIDTHS_PER_TOKEN * width
        return cls(model.name, parameter_count(shapes), activations, shapes.dtype)

    def bytes_on(self, device: str) -> int:
        """Return what one copy takes while it scores."""
        dtype = self.gpu_dtype if device == "cuda" else torch.float32
        return (self.parameters + self.activations) * dtype.itemsize


def reward_model_sizes(task: Task) -> tuple[RewardModelSize, ...]:
    """Return the sizes of a task's reward models. Only a task made from a dataset has any."""
    return tuple(map(RewardModelSize.of, task.reward_models)) if isinstance(task, TextTask) else ()


def with_reward_models(
    estimate: MemoryEstimate, models: Sequence[RewardModelSize], copies: int, device: str
) -> MemoryEstimate:
    """Return the estimate with so many copies of each reward model on the same device."""
    held = copies * sum(model.bytes_on(device) for model in models)
    names = (*estimate.others, *(model.name for model in models))
    return replace(estimate, resident=estimate.resident + held, others=names)
