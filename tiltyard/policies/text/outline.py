"""A run's language model in outline: enough to check and size it without loading it."""

import gc
from dataclasses import dataclass
from typing import Self

import torch

from tiltyard.core.machine import available_bytes
from tiltyard.core.payloads import Weights
from tiltyard.policies.blueprint import check_shapes
from tiltyard.policies.registry import find_policy
from tiltyard.policies.text.base import TextPolicy
from tiltyard.policies.text.blueprint import TextBlueprint, trained_shapes
from tiltyard.policies.text.chat import Chat
from tiltyard.policies.text.config import TextConfig
from tiltyard.policies.text.footprint import Footprint
from tiltyard.policies.text.network import VALUE_HEAD, value_head
from tiltyard.policies.text.source import Model, Source


@dataclass(frozen=True)
class Outline:
    policy: type[TextPolicy]
    config: TextConfig
    source: Source
    model: Model
    chat: Chat

    @classmethod
    def of(cls, config: TextConfig, seed: int) -> Self:
        policy, source = find_policy(config.name), Source.of(config, seed)
        assert issubclass(policy, TextPolicy)
        model, tokenizer = source.outline()
        return cls(policy, config, source, model, Chat(tokenizer, model, config))

    def blueprint(
        self,
        device: str,
        longest: int,
        *,
        backbones: int = 1,
        training: bool = True,
        free: int | None = None,
    ) -> TextBlueprint:
        """Refuses what cannot fit in the memory that is free."""
        free = free or _free_bytes(device)
        footprint = Footprint.of(self.model, self.config, device, backbones, training=training)
        fit = footprint.fit(self.config, device, free, longest, self.chat.max_tokens)
        return TextBlueprint(self.policy, self.config, self.source, fit)

    def fitted(self, weights: Weights, source: str) -> Weights:
        """Stored weights for this policy: a value head is begun, kept or dropped, as it needs."""
        own = {name: array for name, array in weights.items() if not name.startswith(VALUE_HEAD)}
        check_shapes(trained_shapes(self.model, self.config), own, source)
        if not self.config.has_value_head:
            return own
        head = value_head(self.model).state_dict()
        return {**{VALUE_HEAD + name: tensor.numpy() for name, tensor in head.items()}, **weights}


def _free_bytes(device: str) -> int:
    gc.collect()  # an earlier stage's model may be waiting for that
    if device == "cpu":
        return available_bytes()
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info()[0])
