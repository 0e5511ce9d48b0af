"""LoRA: the adapter's layers, and the choice of the layers that get one.

peft defines what an adapter computes, and loads what we export. Its layers cost too much Python
for each token, and it cannot put several adapters on one copy of a backbone as separate models.
"""

import copy
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.payloads import Weights
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.linear import FastLinear
from tiltyard.policies.lm.quantisation import QuantisedLinear, is_packed, unpack_layers
from tiltyard.policies.lm.source import CausalLM


def add_lora(backbone: CausalLM, config: TextConfig) -> CausalLM:
    """Return a copy of the model with a new adapter. It shares the backbone's frozen tensors."""
    assert config.lora_rank is not None
    shared = {id(tensor): tensor for tensor in (*backbone.parameters(), *backbone.buffers())}
    model = copy.deepcopy(backbone, shared)
    for name, layer in adapted_layers(model, config).items():
        model.set_submodule(name, LoRALinear(layer, config.lora_rank, config.lora_alpha))
    return model


@torch.no_grad()
def merge_lora(model: CausalLM, config: TextConfig, weights: Weights) -> None:
    """Add an adapter's weights to the model's own. A quantised model is unpacked first."""
    assert config.lora_rank is not None
    unpack_layers(model)
    for name, layer in adapted_layers(model, config).items():
        down, up = (torch.tensor(weights[f"{name}.lora_{half}"]) for half in "AB")
        change = up @ down * (config.lora_alpha / config.lora_rank)
        layer.get_parameter("weight").add_(change if isinstance(layer, nn.Linear) else change.T)


_may_merge = ContextVar("may_merge", default=False)


@contextmanager
def merging_allowed() -> Iterator[None]:
    """Let layers merge their adapter for speed. That rounds otherwise, so only sampling does it."""
    token = _may_merge.set(True)
    try:
        yield
    finally:
        _may_merge.reset(token)


class LoRALinear(nn.Module):
    """A layer that computes base(x) + alpha / rank * x A' B' (Hu et al. 2021, arXiv:2106.09685)."""

    def __init__(self, base: nn.Module, rank: int, alpha: float) -> None:
        super().__init__()
        self.base = base
        inputs, outputs = layer_widths(base)
        bound = 1 / math.sqrt(inputs)
        self.lora_A = nn.Parameter(torch.empty(rank, inputs).uniform_(-bound, bound))
        self.lora_B = nn.Parameter(torch.zeros(outputs, rank))
        self._scale = alpha / rank
        self._is_plain = not (isinstance(base, QuantisedLinear) or is_packed(base))

    def __getattr__(self, name: str) -> Tensor | nn.Module:
        """Some models read their layers' weights."""
        owner = super().__getattr__("base") if name in ("weight", "bias") else None
        return super().__getattr__(name) if owner is None else getattr(owner, name)

    def forward(self, inputs: Tensor) -> Tensor:
        if self._is_quicker_merged(inputs):
            weight: Tensor = self.base.get_parameter("weight")
            weight = weight.T if isinstance(self.base, nn.Linear) else weight
            merged = torch.addmm(weight, self.lora_A.T, self.lora_B.T, alpha=self._scale)
            return nn.functional.linear(inputs, merged.T, self.base.bias)  # type: ignore[arg-type]
        outputs: Tensor = self.base(inputs)
        down, up = self.lora_A.to(outputs.dtype), self.lora_B.to(outputs.dtype)
        narrow = inputs.reshape(-1, inputs.shape[-1]) @ down.T
        flat = outputs.reshape(len(narrow), -1)
        return torch.addmm(flat, narrow, up.T, alpha=self._scale).view(outputs.shape)

    def _is_quicker_merged(self, inputs: Tensor) -> bool:
        """With more rows than the layer is wide, merging costs less than a pass through A and B."""
        if not (_may_merge.get() and self._is_plain):
            return False
        is_exact = inputs.is_cpu and inputs.dtype == self.base.weight.dtype == torch.float32
        return is_exact and inputs.numel() > inputs.shape[-1] ** 2


def adapted_layers(model: CausalLM, config: TextConfig) -> dict[str, nn.Module]:
    """Return the layers that `policy.lora_targets` chooses, as peft's `target_modules` would."""
    layers, targets = linear_layers(model), config.lora_targets
    if not layers:
        raise BadInput(f"{config.model} has no linear layer for LoRA. Give policy.lora_rank=null.")
    if targets is None:
        return layers
    chosen = set()
    for target in [targets] if isinstance(targets, str) else targets:
        pattern = target if isinstance(targets, str) else rf"(.*\.)?{re.escape(target)}"
        if not (found := {name for name in layers if re.fullmatch(pattern, name)}):
            kinds = list(dict.fromkeys(name.rpartition(".")[2] for name in layers))
            raise BadInput(
                f"policy.lora_targets has {target!r:.80}, which matches no layer that LoRA can "
                f"adapt.{suggest(target, kinds)} Those of {config.model} are {', '.join(kinds)}."
            )
        chosen |= found
    return {name: layer for name, layer in layers.items() if name in chosen}


def linear_layers(model: CausalLM) -> dict[str, nn.Module]:
    """Return the layers that LoRA can adapt: the text decoder's linear layers, but not the head."""
    from transformers.pytorch_utils import Conv1D

    adapted = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    kinds = nn.Linear, FastLinear, QuantisedLinear, Conv1D
    return {
        name: module
        for name, module in model.named_modules()
        if (type(module) in kinds or is_packed(module)) and module in adapted
    }


def layer_widths(layer: nn.Module) -> tuple[int, int]:
    """Return the input and output widths. GPT-2's `Conv1D` is a linear layer, stored transposed."""
    if isinstance(layer, nn.Linear | QuantisedLinear):
        return layer.in_features, layer.out_features
    inputs, outputs = layer.get_parameter("weight").shape
    return inputs, outputs
