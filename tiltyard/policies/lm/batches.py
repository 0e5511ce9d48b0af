"""Micro-batches sized in tokens, and the reference that is read over them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tiltyard.core.errors import Cancelled
from tiltyard.core.groups import TokenSequence
from tiltyard.policies.lm.network import VALUE_HEAD, LanguageModel


def micro_batches(
    network: LanguageModel, units: Sequence[Sequence[TokenSequence]]
) -> list[list[TokenSequence]]:
    """In order. A unit, such as a preference pair, is never split, even if it is over the size."""
    batches: list[list[TokenSequence]] = []
    size = _Size(network.shares_prompts)
    for unit in units:
        if size.add(unit) > network.memory.micro_batch_tokens or not batches:
            batches.append([])
            size = _Size(network.shares_prompts)
            size.add(unit)
        batches[-1] += unit
    return batches


class _Size:
    """The tokens that some passages send through the model, padding included."""

    def __init__(self, shares_prompts: bool) -> None:
        self._shares_prompts = shares_prompts
        self._prompts: set[bytes] = set()
        self._packed = self._rows = self._longest = 0

    def add(self, passages: Sequence[TokenSequence]) -> int:
        for one in passages:
            is_new = (content := one.prompt.tobytes()) not in self._prompts
            self._prompts.add(content)
            self._packed += len(one.tokens) + is_new * len(one.prompt)
            self._rows += 1
            self._longest = max(self._longest, len(one.prompt) + len(one.tokens))
        padded = self._rows * self._longest
        # Attention pads in any case, and a padded token costs it about an eighth of a whole one.
        return max(self._packed, padded // 8) if self._shares_prompts else padded


def trained_counts(batches: Sequence[Sequence[TokenSequence]]) -> list[int]:
    return [sum(int(one.trained.sum()) for one in batch) for batch in batches]


def sum_by_passage(of_tokens: Tensor, passages: Sequence[TokenSequence]) -> Tensor:
    parts = of_tokens.split(trained_counts([[passage] for passage in passages]))
    return torch.stack([part.sum() for part in parts])


@torch.no_grad()
def log_likelihoods(
    network: LanguageModel, passages: Sequence[TokenSequence], cancelled: Callable[[], bool]
) -> list[float]:
    sums: list[float] = []
    for batch in micro_batches(network, [[passage] for passage in passages]):
        if cancelled():
            raise Cancelled
        sums += sum_by_passage(network.read(batch, temperature=1).log_probs, batch).tolist()
    return sums


class Reference:
    """The trained weights as the stage began. Checkpoints hold them, so a resume has them too."""

    def __init__(self, network: LanguageModel) -> None:
        self._network = network
        self._weights = {
            name: tensor.to("cpu", copy=True)
            for name, tensor in network.state_dict().items()
            if not name.startswith(VALUE_HEAD)
        }

    @torch.no_grad()
    def log_probs(
        self, batches: Sequence[Sequence[TokenSequence]], temperature: float
    ) -> list[Tensor]:
        with self._network.as_it_was(self._weights):
            return [self._network.read(batch, temperature).log_probs for batch in batches]

    def state_dict(self) -> Mapping[str, Any]:
        return self._weights

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._weights = dict(state)
