"""LoRA, and a linear layer that is quick for the few rows of a decoding step.

peft defines what an adapter computes, and loads what we export. Its layers cost too much Python
for each token, and it cannot put several adapters on one copy of a backbone as separate models.
"""

import copy
import math

import torch
from torch import Tensor, nn

from tiltyard.policies.lm.source import CausalLM

_FEW_ROWS = 48


def add_lora(backbone: CausalLM, rank: int, alpha: float) -> CausalLM:
    """Return a copy of the model with a new adapter. It shares the backbone's frozen tensors."""
    shared = {id(tensor): tensor for tensor in (*backbone.parameters(), *backbone.buffers())}
    model = copy.deepcopy(backbone, shared)
    for name, layer in linear_layers(model).items():
        model.set_submodule(name, LoRALinear(layer, rank, alpha))
    return model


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

    def __getattr__(self, name: str) -> Tensor | nn.Module:
        """Some models read their layers' weights."""
        owner = super().__getattr__("base") if name in ("weight", "bias") else None
        return super().__getattr__(name) if owner is None else getattr(owner, name)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.base(inputs)
        down, up = self.lora_A.to(outputs.dtype), self.lora_B.to(outputs.dtype)
        narrow = inputs.reshape(-1, inputs.shape[-1]) @ down.T
        flat = outputs.reshape(len(narrow), -1)
        return torch.addmm(flat, narrow, up.T, alpha=self._scale).view(outputs.shape)


def linear_layers(model: CausalLM) -> dict[str, nn.Module]:
    """Return the layers that LoRA adapts: the text decoder's linear layers, but not the head."""
    from transformers.pytorch_utils import Conv1D

    adapted = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    return {
        name: module
        for name, module in model.named_modules()
        if type(module) in (nn.Linear, FastLinear, Conv1D) and module in adapted
    }


def layer_widths(layer: nn.Module) -> tuple[int, int]:
    """Return the input and output widths. GPT-2's `Conv1D` is a linear layer, stored transposed."""
    rows, columns = layer.get_parameter("weight").shape
    return (columns, rows) if isinstance(layer, nn.Linear) else (rows, columns)


class FastLinear(nn.Linear):
    """A linear layer for decoding. For a few rows, a CPU does W x' up to thrice as fast as x W'."""

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.numel() // self.in_features
        if not (1 < rows <= _FEW_ROWS and inputs.is_cpu and inputs.dtype == torch.float32):
            return super().forward(inputs)
        outputs = (self.weight @ inputs.reshape(rows, -1).T.contiguous()).T.contiguous()
        outputs = outputs if self.bias is None else outputs + self.bias
        return outputs.view(*inputs.shape[:-1], -1)


def use_fast_linear(model: CausalLM) -> None:
    """Turn the model's large linear layers into `FastLinear`, in place."""
    for module in model.modules():
        if type(module) is nn.Linear and module.weight.numel() >= 2**16:
            module.__class__ = FastLinear
