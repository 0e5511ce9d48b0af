"""Estimates of a model's memory from its shapes, and a plan for working within what is free."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from tiltyard.core.errors import BadInput
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.lora import adapted_layers, layer_widths, linear_layers
from tiltyard.policies.lm.quantisation import Quantisation
from tiltyard.policies.lm.source import CausalLM
from tiltyard.policies.networks.models import parameter_count

LOGITS_AT_ONCE = 2**25  # More float32 logits are computed in chunks, and again for the gradient.
_COPIES_OF_LOGITS = 6
_USABLE = 0.9  # of the free memory; the allocator's fragments take the rest
_RUNTIME_BYTES = 2**30  # a CUDA context and its workspaces, or the process's libraries
# Copies of each trained weight: itself, its gradient, two moments, the reference, the collector's
# and the evaluator's. On a CPU, the broadcast and a checkpoint being written come on top.
_TRAINED_COPIES = {"cuda": 7, "cpu": 12}
_MICRO_BATCH_TOKENS = {"cuda": 8192, "cpu": 1024}  # More would be no quicker.
_CACHE_BYTES = {"cuda": 2**36, "cpu": 2**31}
_WORTH_NOT_CHECKPOINTING = 1024  # tokens in a micro-batch
_LINEAR_ATTENTION_COPIES = 12  # of its values, in float32, as torch's own operations compute it


@dataclass(frozen=True)
class SamplingCost:
    """The bytes that sampling a batch takes beside the weights."""

    per_row: int  # the state of layers that recur
    per_cached_token: int
    per_prompt_token: int  # one layer's activations, while the prompts go through the model

    def of(self, rows: int, length: int, prompt_tokens: int) -> int:
        """Return the bytes for `rows` rows of `length` tokens, with `prompt_tokens` to prefill."""
        cache = rows * (self.per_row + length * self.per_cached_token)
        return cache + prompt_tokens * self.per_prompt_token


@dataclass(frozen=True)
class MemoryPlan:
    """How the model runs on this device. None of it changes the result, so no run stores it."""

    device: str
    dtype: torch.dtype
    max_tokens: int  # in one sequence
    checkpointing: bool
    micro_batch_tokens: int
    sampling_bytes: int  # for one batch
    sampling: SamplingCost

    @property
    def cache_tokens(self) -> int:
        """The most rows times tokens that can be sampled at once, in groups of four."""
        cost = self.sampling
        return self.sampling_bytes // (cost.per_cached_token + cost.per_prompt_token // 4)


@dataclass(frozen=True)
class FrozenModel:
    """Another model, such as a teacher, that reads each micro-batch before the trained one does."""

    shapes: CausalLM
    config: TextConfig


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes that a model is expected to take."""

    dtype: torch.dtype
    resident: int
    per_token: int  # in a micro-batch
    per_checkpointed_token: int
    sampling: SamplingCost
    others: tuple[str, ...] = ()  # the names of the frozen models that it includes

    @classmethod
    def of(
        cls,
        model: CausalLM,
        config: TextConfig,
        device: str,
        backbones: int,
        *,
        training: bool,
        has_bfloat16: bool = True,
    ) -> Self:
        """Estimate from the model's shapes, with `backbones` copies of it on the device."""
        dtype = resolve_dtype(device, config, has_bfloat16=has_bfloat16)
        size, shape = dtype.itemsize, model.config.get_text_config()
        spans = sum(sum(layer_widths(layer)) for layer in linear_layers(model).values())
        trained, frozen = parameter_count(model), 0
        if config.lora_rank is not None:
            adapted = adapted_layers(model, config).values()
            trained = config.lora_rank * sum(sum(layer_widths(layer)) for layer in adapted)
            frozen = frozen_bytes(model, config, dtype)
        vocabulary, width = model.get_output_embeddings().weight.shape
        layers = getattr(shape, "num_hidden_layers", 1)
        heads = getattr(shape, "num_attention_heads", 1)
        key_heads = getattr(shape, "num_key_value_heads", None) or heads
        key_width = key_heads * (getattr(shape, "head_dim", None) or width // heads)
        state, recurring = _linear_attention_bytes(shape)
        activations = int(1.5 * (spans + _expert_spans(model)) * size) + recurring
        logits = 3 * vocabulary * size
        key_size = 4 if config.lora_rank is None else size  # autocast leaves keys in float32
        pieces = _COPIES_OF_LOGITS * 4 * LOGITS_AT_ONCE if vocabulary > 2**12 else 0
        copies = _TRAINED_COPIES[device] if training else 2
        return cls(
            dtype=dtype,
            resident=backbones * (frozen + _RUNTIME_BYTES) + 4 * copies * trained + pieces,
            per_token=activations + logits,
            per_checkpointed_token=layers * width * size + 2 * activations // layers + logits,
            sampling=SamplingCost(state, 2 * layers * key_width * key_size, activations // layers),
        )

    def beside(self, models: Sequence[FrozenModel], copies: int, device: str) -> Self:
        """Add `copies` of each frozen model. It keeps its logits, and one layer's activations."""
        weights = per_token = 0
        for model in models:
            config = model.config.model_copy(update={"dtype": str(self.dtype).partition(".")[2]})
            own = self.of(model.shapes, config, device, 1, training=False)
            logits = len(model.shapes.get_output_embeddings().weight) * self.dtype.itemsize
            weights += copies * frozen_bytes(model.shapes, config, self.dtype)
            per_token += logits + own.sampling.per_prompt_token
        return replace(
            self,
            resident=self.resident + weights,
            per_token=self.per_token + per_token,
            per_checkpointed_token=self.per_checkpointed_token + per_token,
            others=tuple(model.config.model for model in models),
        )

    def min_free_bytes(self, config: TextConfig, longest: int) -> float:
        """Return the free memory below which `plan` refuses."""
        checkpointing = config.gradient_checkpointing is not False
        per_token = self.per_checkpointed_token if checkpointing else self.per_token
        return (self.resident + max(longest, config.micro_batch_tokens or 0) * per_token) / _USABLE

    def plan(
        self, config: TextConfig, device: str, free: int, longest: int, max_tokens: int
    ) -> MemoryPlan:
        """Choose checkpointing and batch sizes for `free` bytes, or refuse if nothing fits.

        `longest` is the most tokens that must go through the model together.
        """
        room = int(_USABLE * free) - self.resident
        least = max(longest, config.micro_batch_tokens or 0)
        checkpointing = config.gradient_checkpointing
        if checkpointing is None:
            wanted = max(longest, config.micro_batch_tokens or _WORTH_NOT_CHECKPOINTING)
            checkpointing = room < wanted * self.per_token
        per_token = self.per_checkpointed_token if checkpointing else self.per_token
        if room < least * per_token:
            needed = self.min_free_bytes(config, longest)
            raise _too_large_error(config, device, self, needed, free, least)
        return MemoryPlan(
            device,
            self.dtype,
            max_tokens,
            checkpointing,
            config.micro_batch_tokens or min(_MICRO_BATCH_TOKENS[device], room // per_token),
            min(room, _CACHE_BYTES[device]),
            self.sampling,
        )


def frozen_bytes(model: CausalLM, config: TextConfig, dtype: torch.dtype) -> int:
    """Return the size of a base model. If it is quantised, one layer at a time is unpacked too."""
    whole = parameter_count(model) * dtype.itemsize
    if not (quantisation := Quantisation.of(config, model.config)):
        return whole
    layers = [layer for name, layer in linear_layers(model).items() if quantisation.covers(name)]
    replaced = sum(layer.get_parameter("weight").numel() for layer in layers) * dtype.itemsize
    widths = list(map(layer_widths, layers))
    unpacked = max(map(math.prod, widths), default=0) * dtype.itemsize
    return whole - replaced + sum(quantisation.layer_bytes(*pair) for pair in widths) + unpacked


def _expert_spans(model: CausalLM) -> int:
    """Return the widths of the experts that one token goes through, whose weights are stacked."""
    chosen = getattr(model.config.get_text_config(), "num_experts_per_tok", None) or 0
    experts = [weight for name, weight in model.named_parameters() if "experts" in name]
    return int(chosen * sum(sum(weight.shape[1:]) for weight in experts if weight.ndim == 3))


def _linear_attention_bytes(shape: Any) -> tuple[int, int]:
    """Return the bytes that such layers, as in Qwen3.5, take for a row and for a token."""
    layers = list(getattr(shape, "layer_types", None) or ()).count("linear_attention")
    heads, keys, values = (
        getattr(shape, f"linear_{name}", None) or 0
        for name in ("num_value_heads", "key_head_dim", "value_head_dim")
    )
    of_values = 4 * layers * heads * values
    return keys * of_values, _LINEAR_ATTENTION_COPIES * of_values


def resolve_dtype(device: str, config: TextConfig, *, has_bfloat16: bool = True) -> torch.dtype:
    """Resolve `policy.dtype`. bfloat16 is no quicker on most CPUs, or on a card without it."""
    if config.dtype == "auto":
        return torch.bfloat16 if device == "cuda" and has_bfloat16 else torch.float32
    return torch.bfloat16 if config.dtype == "bfloat16" else torch.float32


def _too_large_error(
    config: TextConfig, device: str, estimate: MemoryEstimate, needed: float, free: int, tokens: int
) -> BadInput:
    remedies = {
        "LoRA (policy.lora_rank=16)": config.lora_rank is None,
        "policy.quantize=4bit": config.lora_rank is not None and config.quantize != "4bit",
        "policy.dtype=bfloat16": estimate.dtype == torch.float32,
        "policy.gradient_checkpointing=true": config.gradient_checkpointing is False,
        "a smaller policy.micro_batch_tokens": tokens == config.micro_batch_tokens,
        "a smaller policy.max_tokens": tokens > 1024,
        "a smaller model": True,
    }
    others = f", with {' and '.join(estimate.others)} beside it," if estimate.others else ""
    return BadInput(
        f"policy.model={config.model}{others} needs about {needed / 1e9:,.1f} GB of "
        f"{'GPU ' * (device == 'cuda')}memory for {tokens:,} tokens at once, and "
        f"{free / 1e9:,.1f} GB is free. Try {', or '.join(filter(remedies.get, remedies))}."
    )
