"""A language model's description, which is checked and sized before any role loads weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from tiltyard.core.errors import require_extra
from tiltyard.core.machine import available_bytes
from tiltyard.core.payloads import Weights
from tiltyard.core.references import GivenObjects
from tiltyard.policies.blueprint import check_shapes
from tiltyard.policies.gpu import GPU, release_memory
from tiltyard.policies.lm.base import TextLearn, TextPolicy
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.given_adapter import adapter_tokenizer, resolve_adapter
from tiltyard.policies.lm.lora import adapted_layers, layer_widths
from tiltyard.policies.lm.memory import MemoryEstimate, MemoryPlan
from tiltyard.policies.lm.network import AUXILIARY, VALUE_HEAD, LanguageModel, value_head
from tiltyard.policies.lm.quantisation import Quantisation
from tiltyard.policies.lm.reward_memory import RewardModelSize, with_reward_models
from tiltyard.policies.lm.source import CausalLM, ModelSource
from tiltyard.policies.networks.models import parameter_count
from tiltyard.policies.registry import policy_of
from tiltyard.policies.team import Team

_WORTH_RELEASING = 10**7  # parameters; a garbage collection takes a good part of a second


@dataclass(frozen=True)
class TextBlueprint:
    """A policy with its model chosen and sized. Each role builds its network from this."""

    policy: type[TextPolicy]
    config: TextConfig
    source: ModelSource
    given: GivenObjects  # With these, a role resolves the config's functions in any process.
    memory: MemoryPlan
    replan: Callable[[], MemoryPlan] | None = None  # Sizes it for the GPU that the role gets.
    check: Callable[[LanguageModel], None] | None = None  # It may refuse the loaded network.

    def network(self) -> LanguageModel:
        """Load the model, with a new adapter unless all weights are trained."""
        memory = self.replan() if self.replan else self.memory
        network = LanguageModel(self.source, self.config, memory)
        if self.check:
            self.check(network)
        return network

    def learn_mode(
        self, network: Any, rng: np.random.Generator, device: str, team: Team
    ) -> TextLearn[Any]:
        """Build the policy's learn mode on this network."""
        return self.policy.learn_mode(self.config, network, rng, team)


@dataclass(frozen=True)
class ModelSpec:
    """A run's policy, tokenizer and model shapes, without the model's weights."""

    policy: type[TextPolicy]
    config: TextConfig
    source: ModelSource
    model: CausalLM
    chat: ChatTokenizer
    reward_models: tuple[RewardModelSize, ...] = ()  # Those of the task take memory beside it.

    @classmethod
    def of(cls, config: TextConfig, seed: int) -> Self:
        """Load the tokenizer and the shapes of the model that the config names."""
        config = resolve_adapter(config, seed) if config.adapter else config
        policy, source = policy_of(config), ModelSource.of(config, seed)
        assert issubclass(policy, TextPolicy)
        model, tokenizer = source.load_meta()
        tokenizer = adapter_tokenizer(config, tokenizer)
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
        frozen_copies: int = 0,
        scorers: int = 1,
    ) -> TextBlueprint:
        """Size the model for the memory that is free, and refuse what cannot fit.

        Give `gpu` for a role in another process, which reserves `share` of a GPU like that one.
        `frozen_copies` counts the processes on the device that load the policy's other models,
        and `scorers` those that load the reward models.
        """
        if Quantisation.of(self.config, self.model.config):
            require_extra("quantize", "bitsandbytes")
        if parameter_count(self.model) > _WORTH_RELEASING:  # An earlier stage's may still be held.
            release_memory()
        model, config, max_tokens = self.model, self.config, self.chat.max_tokens
        frozen = self.policy.frozen_models(config) if frozen_copies else []

        def estimate(has_bfloat16: bool = True) -> MemoryEstimate:
            options = {"training": training, "has_bfloat16": has_bfloat16}
            alone = MemoryEstimate.of(model, config, device, backbones, **options)
            together = alone.beside(frozen, frozen_copies, device)
            return with_reward_models(together, self.reward_models, scorers, device)

        given = GivenObjects(value for _, value in config)
        blueprint = partial(TextBlueprint, self.policy, config, self.source, given)
        if device == "cpu":
            memory = estimate().plan(config, device, available_bytes(), longest, max_tokens)
            return blueprint(memory)
        estimates = {has: estimate(has_bfloat16=has) for has in (False, True)}
        sizing = _GPUSizing(config, estimates, longest, max_tokens)
        if gpu is None:
            return blueprint(sizing.plan(GPU.measure()))
        return blueprint(sizing.plan(gpu), replan=partial(sizing.replan, gpu, share))

    def prepare_weights(self, weights: Weights, source: str) -> Weights:
        """Check stored weights against the model, and add or drop a value head as needed."""
        others = VALUE_HEAD, AUXILIARY
        body = {name: array for name, array in weights.items() if not name.startswith(others)}
        check_shapes(trained_shapes(self.model, self.config), body, source)
        if not self.config.has_value_head:
            return body
        head = value_head(self.model).state_dict()
        return {**{VALUE_HEAD + name: tensor.numpy() for name, tensor in head.items()}, **weights}


@dataclass(frozen=True)
class _GPUSizing:
    config: TextConfig
    estimates: Mapping[bool, MemoryEstimate]  # by whether the card has bfloat16
    longest: int
    max_tokens: int

    def plan(self, gpu: GPU) -> MemoryPlan:
        estimate = self.estimates[gpu.has_bfloat16]
        return estimate.plan(self.config, "cuda", gpu.free, self.longest, self.max_tokens)

    def replan(self, planned: GPU, share: float) -> MemoryPlan:
        """Size again in the role's process, since Ray may have given it a lesser GPU.

        The estimate covers all the roles in a process, so what they hold already counts as free.
        """
        own = GPU.measure(counting_own=True).for_share(share)
        has_bfloat16 = own.has_bfloat16 and planned.has_bfloat16
        return self.plan(GPU(min(own.free, planned.free), own.total, has_bfloat16))


def trained_shapes(model: CausalLM, config: TextConfig) -> dict[str, tuple[int, ...]]:
    """Return the shape of each trained weight, apart from the value head's."""
    if (rank := config.lora_rank) is None:
        return {f"model.{name}": tuple(weight.shape) for name, weight in model.named_parameters()}
    shapes: dict[str, tuple[int, ...]] = {}
    for name, layer in adapted_layers(model, config).items():
        inputs, outputs = layer_widths(layer)
        shapes |= {f"model.{name}.lora_A": (rank, inputs), f"model.{name}.lora_B": (outputs, rank)}
    return shapes
