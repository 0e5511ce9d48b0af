"""The plain way through any causal model: one padded row for each passage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from tiltyard.core.groups import TokenSequence
from tiltyard.core.payloads import Array
from tiltyard.policies.lm.sampler import TokenSampler
from tiltyard.policies.lm.source import CausalLM


@contextmanager
def only_at(model: CausalLM, places: Array) -> Iterator[list[Tensor]]:
    """Logits are dear, so the output layer gets these places alone. Yields what it got."""
    hidden: list[Tensor] = []

    def select(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        flat = inputs[0].flatten(0, 1)
        hidden.append(flat.index_select(0, torch.as_tensor(places, device=flat.device)))
        return hidden[0][None]

    with model.get_output_embeddings().register_forward_pre_hook(select):
        yield hidden


def read(model: CausalLM, passages: Sequence[TokenSequence], device: str) -> tuple[Tensor, Tensor]:
    """The logits and the hidden state before each trained token."""
    rows = [np.concatenate([one.prompt, one.tokens[:-1]]) for one in passages]
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)  # padded on the right, unseen
    places = []
    for number, (row, passage) in enumerate(zip(rows, passages, strict=True)):
        ids[number, : len(row)] = row
        first = number * ids.shape[1] + len(passage.prompt) - 1
        places.append(first + np.flatnonzero(passage.trained))
    given = torch.as_tensor(ids, device=device)
    with only_at(model, np.concatenate(places)) as hidden:
        logits = model(given, attention_mask=torch.ones_like(given), use_cache=False).logits
    return logits[0], hidden[0]


def write(model: CausalLM, prompts: Sequence[Array], picker: TokenSampler, device: str) -> None:
    """transformers' `generate` keeps the model's own kind of cache, and the picker chooses."""
    from transformers import GenerationConfig

    ids, mask = torch.zeros(2, len(prompts), max(map(len, prompts)), dtype=torch.long)
    for row, prompt in enumerate(prompts):
        ids[row, -len(prompt) :], mask[row, -len(prompt) :] = torch.tensor(prompt), 1

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        forced = torch.zeros_like(logits)
        if len(rows := np.flatnonzero(picker.going)):
            forced[rows, picker.pick(logits[rows], rows)] = 1
        return forced

    def has_ended(*_: Tensor, **__: object) -> Tensor:
        return torch.full([len(prompts)], not picker.going.any(), device=device)

    model.generation_config = GenerationConfig()  # or the model's own penalties would leak in
    model.generate(
        ids.to(device),
        attention_mask=mask.to(device),
        generation_config=GenerationConfig(max_new_tokens=picker.longest, use_cache=True),
        logits_processor=[choose],
        stopping_criteria=[has_ended],
    )
