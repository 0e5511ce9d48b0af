"""A language-model policy with its model chosen: what travels to each role."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.policies.lm.base import TextLearn, TextPolicy
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.lora import linear_layers, widths
from tiltyard.policies.lm.memory import MemoryPlan
from tiltyard.policies.lm.network import LanguageModel
from tiltyard.policies.lm.source import CausalLM, ModelSource
from tiltyard.policies.team import Team


@dataclass(frozen=True)
class TextBlueprint:
    policy: type[TextPolicy]
    config: TextConfig
    source: ModelSource
    memory: MemoryPlan
    replan: Callable[[], MemoryPlan] | None = (
        None  # sizes it again, for the GPU that the role is given
    )

    def network(self) -> LanguageModel:
        return LanguageModel(
            self.source, self.config, self.replan() if self.replan else self.memory
        )

    def learn_mode(
        self, network: Any, rng: np.random.Generator, device: str, team: Team
    ) -> TextLearn[Any]:
        return self.policy.learn_mode(self.config, network, team)


def trained_shapes(outline: CausalLM, config: TextConfig) -> dict[str, tuple[int, ...]]:
    """Without the value head."""
    if (rank := config.lora_rank) is None:
        return {f"model.{name}": tuple(one.shape) for name, one in outline.named_parameters()}
    shapes: dict[str, tuple[int, ...]] = {}
    for name, layer in linear_layers(outline).items():
        inputs, outputs = widths(layer)
        shapes |= {f"model.{name}.lora_A": (rank, inputs), f"model.{name}.lora_B": (outputs, rank)}
    if not shapes:
        raise BadInput(f"{config.model} has no linear layer for LoRA. Give policy.lora_rank=null.")
    return shapes
