"""A language model as a policy's network, and the micro-batches that go through it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tiltyard.core.errors import Cancelled
from tiltyard.core.payloads import Array, TokenSequence
from tiltyard.policies.gpu import disable_cudnn_attention
from tiltyard.policies.lm import forward
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.forward import TokenSampler
from tiltyard.policies.lm.linear import use_fast_linear
from tiltyard.policies.lm.lora import add_lora, merging_allowed
from tiltyard.policies.lm.memory import LOGITS_AT_ONCE, MemoryPlan
from tiltyard.policies.lm.nucleus import log_nucleus_mass
from tiltyard.policies.lm.source import CausalLM, ModelSource

_Batch = Sequence[TokenSequence]
VALUE_HEAD = "value_head."
AUXILIARY = "auxiliary."  # This begins the names of weights that are trained beside the model.
# Roles in one process share one copy of the frozen base model, for as long as any of them lives.
_backbones: WeakValueDictionary[str, CausalLM] = WeakValueDictionary()


@dataclass(frozen=True)
class TokenOutputs:
    """The network's outputs for some sequences. Each tensor is [trained tokens]."""

    log_probs: Tensor  # within the nucleus of `top_p`, as the tokens were sampled
    entropies: Tensor  # over the whole vocabulary
    values: Tensor | None
    whole_log_probs: Tensor  # over the whole vocabulary, to compare with another model's


class LanguageModel(nn.Module):
    """A causal model with its adapter and value head. Its state is only the trained weights.

    Trained weights are float32, so that small steps are not rounded away.
    """

    def __init__(self, source: ModelSource, config: TextConfig, memory: MemoryPlan) -> None:
        super().__init__()
        self.memory, self.device = memory, memory.device
        if config.lora_rank is None:
            self.model = _load(source, torch.float32, memory).requires_grad_(True)
        else:
            backbone = frozen_backbone(source, memory)
            self._backbone_ref = [backbone]  # A list keeps it alive, but not as a submodule.
            self.model = add_lora(backbone, config)
        self.value_head = value_head(self.model) if config.has_value_head else None
        self.to(memory.device).eval()  # Dropout would move the ratio off 1, even in training.
        self.shares_prompts = forward.uses_packed_attention(self.model)
        self._autocast = partial(
            torch.autocast, memory.device, torch.bfloat16, enabled=self.model.dtype != memory.dtype
        )
        parameters = super().named_parameters()
        self._trained = {name: weight for name, weight in parameters if weight.requires_grad}
        if memory.checkpointing:
            _checkpoint_layers(self.model)

    @property
    def logit_rows(self) -> int:
        """The most rows of logits that are held in float32 at once."""
        return max(1, LOGITS_AT_ONCE // len(self.model.get_output_embeddings().weight))

    def named_parameters(self, *_: Any, **__: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """Yield the trained parameters alone."""
        return iter(self._trained.items())

    def state_dict(self, *_: Any, **__: Any) -> Any:
        """Return the trained weights alone."""
        return {name: parameter.detach() for name, parameter in self._trained.items()}

    def checksum(self) -> int:
        """Return a number that tells these trained weights from others, alike on every device."""
        sums = [tensor.view(torch.int32).sum() for tensor in self.state_dict().values()]
        return hash(tuple(torch.stack(sums).tolist()))

    @contextmanager
    def use_weights(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Swap in other trained weights for a block, so that a reference needs no second model."""
        own = self.state_dict()
        try:
            for name, tensor in weights.items():
                self._trained[name].data = tensor.to(self.device)
            yield
        finally:
            for name, tensor in own.items():
                self._trained[name].data = tensor

    def forward(
        self, sequences: _Batch, temperature: float, *, top_p: float = 1, entropy_grad: bool = False
    ) -> TokenOutputs:
        """Return the log-probability, entropy and value of each trained token."""
        with self._autocast():
            logits, hidden = token_logits(self.model, sequences)
        tokens = np.concatenate([seq.tokens[seq.loss_mask] for seq in sequences])
        chosen = torch.as_tensor(tokens, device=logits.device)
        measure = partial(_measure_tokens, temperature, top_p, entropy_grad)
        rows = self.logit_rows
        if len(logits) > rows and logits.requires_grad:
            measure = partial(checkpoint, measure, use_reentrant=False)
        parts = map(measure, logits.split(rows), chosen.split(rows))
        log_probs, log_masses, entropies = map(torch.cat, zip(*parts, strict=True))
        values = None if self.value_head is None else self.value_head(hidden.float())[:, 0]
        return TokenOutputs(log_probs - log_masses, entropies, values, log_probs)

    def logits(self, sequences: _Batch) -> Tensor:
        """Return the logits [trained tokens, vocabulary] that predict each trained token."""
        with self._autocast():
            return token_logits(self.model, sequences)[0]

    @torch.no_grad()
    def log_likelihoods(self, sequences: _Batch, cancelled: Callable[[], bool]) -> list[float]:
        """Return log p(completion) of each sequence, without gradients."""
        sums: list[float] = []
        for batch in self.micro_batches([[sequence] for sequence in sequences]):
            if cancelled():
                raise Cancelled
            sums += sum_by_sequence(self.forward(batch, temperature=1).log_probs, batch).tolist()
        return sums

    def micro_batches(self, units: Sequence[_Batch]) -> list[list[TokenSequence]]:
        """Split sequences into batches that fit the memory. A unit, such as a pair, stays whole."""
        batches: list[list[TokenSequence]] = []
        size = _BatchSize(self.shares_prompts)
        for unit in units:
            if size.add(unit) > self.memory.micro_batch_tokens or not batches:
                batches.append([])
                size = _BatchSize(self.shares_prompts)
                size.add(unit)
            batches[-1] += unit
        return batches

    def generate(self, prompts: Sequence[Array], sampler: TokenSampler) -> None:
        """Generate a completion for each prompt. The sampler chooses the tokens and keeps them."""
        run = forward.packed_generate if self.shares_prompts else forward.padded_generate
        with torch.no_grad(), merging_allowed(), self._autocast(), disable_cudnn_attention():
            run(self.model, prompts, sampler)


def token_logits(model: CausalLM, sequences: _Batch) -> tuple[Tensor, Tensor]:
    """Return the logits and the hidden state that predict each trained token."""
    run = forward.packed_forward if forward.uses_packed_attention(model) else forward.padded_forward
    with disable_cudnn_attention():
        return run(model, sequences)


def _measure_tokens(
    temperature: float, top_p: float, entropy_grad: bool, logits: Tensor, chosen: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the chosen tokens' log-probabilities, the nuclei's log-masses, and the entropies."""
    log_probs = (logits.float() / temperature).log_softmax(1)
    spread = log_probs if entropy_grad else log_probs.detach()
    return (
        log_probs.gather(1, chosen[:, None])[:, 0],
        log_nucleus_mass(log_probs, chosen, top_p),
        -torch.linalg.vecdot(spread.exp(), spread),
    )


def value_head(model: CausalLM) -> nn.Linear:
    """Return a new value head for the model, which predicts 0."""
    head = nn.Linear(model.get_output_embeddings().weight.shape[1], 1)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head


def frozen_backbone(source: ModelSource, memory: MemoryPlan) -> CausalLM:
    """Return this process's one copy of a frozen model. The caller must keep it alive."""
    key = repr((source, memory.dtype, memory.device, memory.max_tokens))
    backbone = _backbones[key] = _backbones.get(key) or _load(source, memory.dtype, memory)
    return backbone


def _load(source: ModelSource, dtype: torch.dtype, memory: MemoryPlan) -> CausalLM:
    model = source.load(dtype, memory.device).requires_grad_(False).to(memory.device)
    use_fast_linear(model)
    with disable_cudnn_attention():
        forward.try_packed_attention(model, memory.max_tokens)
    if not forward.uses_packed_attention(model):
        warnings.warn(
            f"{source.name} cannot share a group's prompt, so it trains more slowly.", stacklevel=1
        )
    return model


def _checkpoint_layers(model: CausalLM) -> None:
    """transformers' own switch works only in training mode, which turns dropout on."""
    from transformers.modeling_layers import GradientCheckpointingLayer

    def run(compute: Any, *arguments: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled():
            return compute(*arguments, **options)
        # The backward pass runs it again, and must choose the same attention kernel then.
        again = disable_cudnn_attention()(partial(compute, **options))
        return checkpoint(again, *arguments, use_reentrant=False)

    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(run, layer.forward)


class ReferenceModel:
    """The trained weights as the stage began. Checkpoints hold them, so a resume has them too."""

    def __init__(self, network: LanguageModel) -> None:
        self._network = network
        self._weights = {
            name: tensor.to("cpu", copy=True)
            for name, tensor in network.state_dict().items()
            if not name.startswith(VALUE_HEAD)
        }

    @torch.no_grad()
    def log_probs(self, batches: Sequence[_Batch], temperature: float) -> list[Tensor]:
        """Return the reference's log-probabilities of each batch's trained tokens."""
        with self._network.use_weights(self._weights):
            return [self._network.forward(batch, temperature).log_probs for batch in batches]

    def state_dict(self) -> Mapping[str, Any]:
        """Return the reference's weights, for a checkpoint."""
        return self._weights

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the reference's weights from a checkpoint."""
        self._weights = dict(state)


class _BatchSize:
    """Counts the tokens that a batch sends through the model, padding included."""

    def __init__(self, shares_prompts: bool) -> None:
        self._shares_prompts = shares_prompts
        self._prompts: set[bytes] = set()
        self._packed = self._rows = self._longest = 0
        self._beginning: Array | None = None  # All prompts share it, so it counts once.

    def add(self, sequences: _Batch) -> int:
        for seq in sequences:
            if (content := seq.prompt.tobytes()) not in self._prompts:
                self._prompts.add(content)
                self._packed += len(seq.prompt)
                self._narrow_beginning(seq.prompt)
            self._packed += len(seq.tokens)
            self._rows += 1
            self._longest = max(self._longest, len(seq.prompt) + len(seq.tokens))
        padded = self._rows * self._longest
        shared = 0 if self._beginning is None else len(self._beginning)
        packed = self._packed - (len(self._prompts) - 1) * shared
        # Attention pads in any case, and a padded token costs it about an eighth of a whole one.
        return max(packed, padded // 8) if self._shares_prompts else padded

    def _narrow_beginning(self, prompt: Array) -> None:
        known = prompt if self._beginning is None else self._beginning
        # The last token opens the tail, and the one before it is never shared.
        self._beginning = prompt[: forward.shared_length([np.append(known, 0), prompt[:-1]])]


def token_counts(batches: Sequence[_Batch]) -> list[int]:
    """Return the number of trained tokens in each batch."""
    return [sum(int(seq.loss_mask.sum()) for seq in batch) for batch in batches]


def sum_by_sequence(per_token: Tensor, sequences: _Batch) -> Tensor:
    """Sum a value for each trained token into one for each sequence."""
    parts = per_token.split(token_counts([[sequence] for sequence in sequences]))
    return torch.stack([part.sum() for part in parts])
