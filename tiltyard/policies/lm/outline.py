"""A run's language model in outline: enough to check and size it without loading it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

from tiltyard.core.machine import available_bytes
from tiltyard.core.payloads import Weights
from tiltyard.policies.blueprint import check_shapes
from tiltyard.policies.gpu import GPU, release_memory
from tiltyard.policies.lm.base import TextPolicy
from tiltyard.policies.lm.blueprint import TextBlueprint, trained_shapes
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.memory import MemoryEstimate, MemoryPlan
from tiltyard.policies.lm.network import VALUE_HEAD, value_head
from tiltyard.policies.lm.source import CausalLM, ModelSource
from tiltyard.policies.networks import parameter_count
from tiltyard.policies.registry import find_policy

_WORTH_RELEASING = 10**7  # parameters; a garbage collection takes a good part of a second


@dataclass(frozen=True)
class ModelSpec:
    policy: type[TextPolicy]
    config: TextConfig
    source: ModelSource
    model: CausalLM
    chat: ChatTokenizer

    @classmethod
    def of(cls, config: TextConfig, seed: int) -> Self:
        policy, source = find_policy(config.name), ModelSource.of(config, seed)
        assert issubclass(policy, TextPolicy)
        model, tokenizer = source.load_meta()
        return cls(policy, config, source, model, ChatTokenizer(tokenizer, model, config))

    def blueprint(
        self,
        device: str,
        longest: int,
        *,
        backbones: int = 1,
        training: bool = True,
        gpu: GPU | None = None,
        share: float = 1,
    ) -> TextBlueprint:
        """Size the model for the memory that is free, and refuse what cannot fit.

        Give `gpu` for a role in another process, which reserves `share` of a GPU like that one.
        """
        if parameter_count(self.model) > _WORTH_RELEASING:  # an earlier stage's may be as large
            release_memory()
        config, max_tokens = self.config, self.chat.max_tokens
        estimate = partial(
            MemoryEstimate.of, self.model, config, device, backbones, training=training
        )
        blueprint = partial(TextBlueprint, self.policy, config, self.source)
        if device == "cpu":
            return blueprint(
                estimate().plan(config, device, available_bytes(), longest, max_tokens)
            )
        footprints = {has: estimate(has_bfloat16=has) for has in (False, True)}
        sizing = _GPUSizing(config, footprints, longest, max_tokens)
        if gpu is None:
            return blueprint(sizing.fit(GPU.measure()))
        return blueprint(sizing.fit(gpu), replan=partial(sizing.refit, gpu, share))

    def prepare_weights(self, weights: Weights, source: str) -> Weights:
        """Stored weights for this policy: a value head is begun, kept or dropped, as it needs."""
        own = {name: array for name, array in weights.items() if not name.startswith(VALUE_HEAD)}
        check_shapes(trained_shapes(self.model, self.config), own, source)
        if not self.config.has_value_head:
            return own
        head = value_head(self.model).state_dict()
        return {**{VALUE_HEAD + name: tensor.numpy() for name, tensor in head.items()}, **weights}


@dataclass(frozen=True)
class _GPUSizing:
    config: TextConfig
    footprints: Mapping[bool, MemoryEstimate]  # by whether the card has bfloat16
    longest: int
    max_tokens: int

    def fit(self, gpu: GPU) -> MemoryPlan:
        footprint = self.footprints[gpu.has_bfloat16]
        return footprint.plan(self.config, "cuda", gpu.free, self.longest, self.max_tokens)

    def refit(self, planned: GPU, share: float) -> MemoryPlan:
        """Size again in the role's process, since Ray may have given it a lesser GPU.

        The footprint covers all the roles in a process, so what they hold already counts as free.
        """
        own = GPU.measure(counting_own=True).for_share(share)
        has_bfloat16 = own.has_bfloat16 and planned.has_bfloat16
        return self.fit(GPU(min(own.free, planned.free), own.total, has_bfloat16))
