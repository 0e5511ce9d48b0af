"""A language model as a policy's network. Its state is its trained weights and nothing else."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tiltyard.core.groups import TokenSequence
from tiltyard.core.payloads import Array
from tiltyard.policies.gpu import disable_cudnn_attention
from tiltyard.policies.lm import plain, shared
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.lora import quicken, with_adapter
from tiltyard.policies.lm.memory import LOGITS_AT_ONCE, MemoryPlan
from tiltyard.policies.lm.sampler import TokenSampler
from tiltyard.policies.lm.source import CausalLM, ModelSource

VALUE_HEAD = "value_head."

# Roles in one process stand on one frozen copy, for as long as any of them lives.
_backbones: WeakValueDictionary[str, CausalLM] = WeakValueDictionary()


@dataclass(frozen=True)
class TokenOutputs:
    """One value for each trained token of some passages, end to end."""

    log_probs: Tensor
    entropies: Tensor
    values: Tensor | None


class LanguageModel(nn.Module):
    """Trained weights are float32, so that small steps are not rounded away."""

    def __init__(self, source: ModelSource, config: TextConfig, memory: MemoryPlan) -> None:
        super().__init__()
        self.memory = memory
        if config.lora_rank is None:
            self.model = _load(source, torch.float32, memory).requires_grad_(True)
        else:
            key = repr((source, memory.dtype, memory.device, memory.max_tokens))
            backbone = _backbones.get(key) or _backbones.setdefault(
                key, _load(source, memory.dtype, memory)
            )
            self._holding = [backbone]
            self.model = with_adapter(backbone, config.lora_rank, config.lora_alpha)
        self.value_head = value_head(self.model) if config.has_value_head else None
        self.to(memory.device).eval()  # always: dropout would move the ratio off 1
        self.shares_prompts = shared.is_adopted(self.model)
        self._path = shared if self.shares_prompts else plain
        self._autocast = partial(
            torch.autocast, memory.device, torch.bfloat16, enabled=self.model.dtype != memory.dtype
        )
        self._trained = {name: one for name, one in super().named_parameters() if one.requires_grad}
        if memory.checkpointing:
            _checkpoint_layers(self.model)

    @property
    def logit_rows(self) -> int:
        """That are held in float32 at once."""
        return max(1, LOGITS_AT_ONCE // len(self.model.get_output_embeddings().weight))

    def named_parameters(self, *_: Any, **__: Any) -> Iterator[tuple[str, nn.Parameter]]:
        return iter(self._trained.items())

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return {name: parameter.detach() for name, parameter in self._trained.items()}

    def checksum(self) -> int:
        """Return a number that tells these trained weights from others, alike on every device."""
        sums = [one.view(torch.int32).sum() for one in self.state_dict().values()]
        return hash(tuple(torch.stack(sums).tolist()))

    @contextmanager
    def as_it_was(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """With other trained weights for a while, so that a reference needs no second backbone."""
        own = self.state_dict()
        try:
            for name, tensor in weights.items():
                self._trained[name].data = tensor.to(self.memory.device)
            yield
        finally:
            for name, tensor in own.items():
                self._trained[name].data = tensor

    def read(
        self,
        passages: Sequence[TokenSequence],
        temperature: float,
        *,
        entropy_trained: bool = False,
    ) -> TokenOutputs:
        with self._autocast(), disable_cudnn_attention():
            logits, hidden = self._path.read(self.model, passages, self.memory.device)
        tokens = np.concatenate([one.tokens[one.trained] for one in passages])
        chosen = torch.as_tensor(tokens, device=logits.device)
        measure = partial(_log_probs_and_entropies, temperature, entropy_trained)
        rows = self.logit_rows
        if len(logits) > rows and logits.requires_grad:
            measure = partial(checkpoint, measure, use_reentrant=False)
        parts = map(measure, logits.split(rows), chosen.split(rows))
        log_probs, entropies = map(torch.cat, zip(*parts, strict=True))
        values = None if self.value_head is None else self.value_head(hidden.float())[:, 0]
        return TokenOutputs(log_probs, entropies, values)

    def write(self, prompts: Sequence[Array], picker: TokenSampler) -> None:
        with torch.no_grad(), self._autocast(), disable_cudnn_attention():
            self._path.write(self.model, prompts, picker, self.memory.device)


def _log_probs_and_entropies(
    temperature: float, entropy_trained: bool, logits: Tensor, chosen: Tensor
) -> tuple[Tensor, Tensor]:
    log_probs = (logits.float() / temperature).log_softmax(1)
    spread = log_probs if entropy_trained else log_probs.detach()
    return log_probs.gather(1, chosen[:, None])[:, 0], -torch.linalg.vecdot(spread.exp(), spread)


def value_head(model: CausalLM) -> nn.Linear:
    head = nn.Linear(model.get_output_embeddings().weight.shape[1], 1)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head


def _load(source: ModelSource, dtype: torch.dtype, memory: MemoryPlan) -> CausalLM:
    model = source.load(dtype).requires_grad_(False).to(memory.device)
    quicken(model)
    with disable_cudnn_attention():
        shared.adopt(model, memory.max_tokens, memory.device)
    if not shared.is_adopted(model):
        warnings.warn(
            f"{source.name} cannot share a group's prompt, so it trains more slowly.", stacklevel=1
        )
    return model


def _checkpoint_layers(model: CausalLM) -> None:
    """transformers' own switch works only in training mode, which turns dropout on."""
    from transformers.modeling_layers import GradientCheckpointingLayer

    def run(forward: Any, *arguments: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled():
            return forward(*arguments, **options)
        # The backward pass runs it again, and must choose the same attention kernel then.
        again = disable_cudnn_attention()(partial(forward, **options))
        return checkpoint(again, *arguments, use_reentrant=False)

    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(run, layer.forward)
