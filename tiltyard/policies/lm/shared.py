"""The fast way through a model, with the layouts of `attention.py`, and whether it holds."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from tiltyard.core.groups import TokenSequence
from tiltyard.core.payloads import Array
from tiltyard.policies.lm import attention, plain
from tiltyard.policies.lm.attention import Cache, Layout, Prompts, Tails
from tiltyard.policies.lm.sampler import TokenSampler
from tiltyard.policies.lm.source import CausalLM


def read(model: CausalLM, passages: Sequence[TokenSequence], device: str) -> tuple[Tensor, Tensor]:
    """As `plain.read`. A tail opens with its prompt's last token, which predicts its first."""
    prompts, owners = _distinct([one.prompt[:-1] for one in passages])
    tails = [np.concatenate([one.prompt[-1:], one.tokens[:-1]]) for one in passages]
    heads = Prompts(list(map(len, prompts)), device)
    layout = Tails(heads, list(map(len, tails)), owners, device)
    positions = [np.arange(len(prompt)) for prompt in prompts]
    positions += [len(one.prompt) - 1 + np.arange(len(one.tokens)) for one in passages]
    places = heads.ends[-1] + np.flatnonzero(np.concatenate([one.trained for one in passages]))
    with plain.only_at(model, places) as hidden:
        logits = _run(
            model, np.concatenate(prompts + tails), np.concatenate(positions), layout, device
        )
    return logits, hidden[0]


def write(model: CausalLM, prompts: Sequence[Array], picker: TokenSampler, device: str) -> Cache:
    distinct, owners = _distinct(prompts)
    heads = Prompts(list(map(len, distinct)), device)
    cache = Cache(heads, owners, picker.longest)
    positions = np.concatenate([np.arange(length) for length in heads.lengths])
    with plain.only_at(model, heads.ends - 1):
        logits = _run(model, np.concatenate(distinct), positions, cache, device)[owners]
    rows, positions = np.arange(len(prompts)), heads.lengths[owners]
    while True:
        tokens = picker.pick(logits, rows)
        if not (going := picker.going[rows]).any():
            return cache
        if not going.all():
            order = _drop_ended(cache, going)
            rows, tokens, positions = rows[order], tokens[order], positions[order]
        cache.advance()
        logits = _run(model, tokens, positions, cache, device)
        positions = positions + 1


def _drop_ended(cache: Cache, going: Array) -> Array:
    """Returns where each row that goes on was before."""
    order = np.arange(count := int(going.sum()))
    holes, moved = np.flatnonzero(~going[:count]), count + np.flatnonzero(going[count:])
    order[holes] = moved
    cache.drop(count, holes.tolist(), moved.tolist())
    return order


def _distinct(prompts: Sequence[Array]) -> tuple[list[Array], list[int]]:
    """And which of them each prompt is."""
    by_content = {prompt.tobytes(): prompt for prompt in prompts}
    places = {content: place for place, content in enumerate(by_content)}
    return list(by_content.values()), [places[prompt.tobytes()] for prompt in prompts]


def _run(model: CausalLM, ids: Array, positions: Array, layout: Layout, device: str) -> Tensor:
    given, at = (torch.as_tensor(array, device=device)[None] for array in (ids, positions))
    logits: Tensor = model(given, position_ids=at, use_cache=False, layout=layout).logits
    return logits[0]


def may_serve(model: CausalLM, max_tokens: int) -> bool:
    """Not a model with layers that recur, or that see only a window shorter than a passage."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
    return (
        getattr(model, "_supports_attention_backend", False)
        and kinds <= {"full_attention", "sliding_attention", "chunked_attention"}
        and all(not window or window >= max_tokens for window in windows)
    )


def is_adopted(model: CausalLM) -> bool:
    return bool(model.config._attn_implementation == attention.NAME)


@torch.no_grad()
def adopt(model: CausalLM, max_tokens: int, device: str) -> None:
    """Gives the model our attention, if a trial shows that its logits stay the same."""
    from transformers import AttentionInterface

    if not may_serve(model, max_tokens):
        return
    AttentionInterface.register(attention.NAME, attention.attention)
    before = model.config._attn_implementation
    ids = np.arange(3, 9) % model.get_input_embeddings().num_embeddings
    passages = [
        TokenSequence.of(ids[:3], ids[3:]),
        TokenSequence.of(ids[:3], ids[:2]),
        TokenSequence.of(ids[4:], ids),
    ]
    wanted = plain.read(model, passages, device)[0].float()
    model.set_attn_implementation(attention.NAME)
    with suppress(NotImplementedError, KeyError, TypeError, RuntimeError, IndexError):
        error = (read(model, passages, device)[0].float() - wanted).norm() / wanted.norm()
        picker = TokenSampler([0], [1], (), np.random.default_rng(0), lambda: False)
        layers = write(model, [ids], picker, device).layer_count
        all_attend = layers == model.config.get_text_config().num_hidden_layers
        if all_attend and error < (1e-4 if model.dtype == torch.float32 else 5e-2):
            return
    model.set_attn_implementation(before)
