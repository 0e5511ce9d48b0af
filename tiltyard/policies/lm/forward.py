"""The two ways through a model, for the training pass and for generation.

The padded path works for any causal model, with one padded row for each sequence. It defines the
result.

The packed path is the fast one. A group's prompt goes through the model once, and so does the
beginning that all prompts share. No padding goes through at all. The model is given one flat run of
tokens with their positions. Only attention needs to know which tokens belong together, so it alone
is replaced.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from tiltyard.core.errors import Cancelled, RunFailed
from tiltyard.core.payloads import Array, TokenSequence
from tiltyard.policies.lm.nucleus import keep_nucleus
from tiltyard.policies.lm.source import CausalLM

_ATTENTION_NAME = "tiltyard"
_UNSUPPORTED_OPTIONS = ("softcap", "s_aux", "alibi", "position_bias")


class TokenSampler:
    """Samples one batch of completions, and keeps their ids and log-probabilities.

    Only the temperature and `top_p` shape the distribution, and the log-probabilities are those of
    the shaped one. A row at temperature 0 takes the likeliest token.
    """

    def __init__(
        self,
        temperatures: Sequence[float],
        limits: Sequence[int],
        end_ids: Collection[int],
        rng: np.random.Generator | Sequence[np.random.Generator],  # one for all rows, or for each
        cancelled: Callable[[], bool],
        top_p: float = 1,
    ) -> None:
        self._top_p = top_p
        self._temperatures = np.array(temperatures, np.float32)
        self._limits = np.array(limits)
        self._end_ids = list(end_ids)
        self._cancelled = cancelled
        self.max_new_tokens = max(limits)
        # These are drawn beforehand, so that a row's text does not depend on when the others end.
        rngs = [rng] * len(limits) if isinstance(rng, np.random.Generator) else rng
        self._draws = np.stack([own.random(self.max_new_tokens, np.float32) for own in rngs])
        self._tokens = np.zeros(self._draws.shape, np.int64)
        self._log_probs = np.zeros(self._draws.shape, np.float32)
        self._lengths = np.zeros(len(limits), int)
        self.active = np.ones(len(limits), bool)

    def sample(self, logits: Tensor, rows: Array) -> Array:
        """Return the next token of each of these active rows, given logits [rows, vocabulary]."""
        if self._cancelled():
            raise Cancelled
        step, temperatures = self._lengths[rows[0]], self._temperatures[rows]
        divisors = np.where(temperatures, temperatures, 1)
        scales, draws, greedy = (
            torch.as_tensor(array, device=logits.device)[:, None]
            for array in (divisors, self._draws[rows, step], temperatures == 0)
        )
        log_probs = (logits.float() / scales).log_softmax(1)
        if temperatures.any():
            log_probs = keep_nucleus(log_probs, self._top_p)
            sums = log_probs.exp().cumsum(1)
            chosen = torch.searchsorted(sums, (1 - draws) * sums[:, -1:])
        if not temperatures.all():
            likeliest = log_probs.argmax(1, keepdim=True)
            chosen = likeliest.where(greedy, chosen) if temperatures.any() else likeliest
        chosen = chosen.clamp(max=logits.shape[1] - 1)
        tokens = chosen[:, 0].cpu().numpy()
        self._tokens[rows, step] = tokens
        self._log_probs[rows, step] = log_probs.gather(1, chosen)[:, 0].cpu().numpy()
        if np.isnan(self._log_probs[rows, step]).any():
            raise RunFailed("The model's logits are NaN. Lower policy.lr, or try another dtype.")
        self._lengths[rows] += 1
        self.active[rows] = (step + 1 < self._limits[rows]) & ~np.isin(tokens, self._end_ids)
        return tokens

    def result(self, row: int) -> tuple[Array, Array]:
        """Return a row's ids, with the end token, and their log-probabilities."""
        length = self._lengths[row]
        return self._tokens[row, :length].copy(), self._log_probs[row, :length].copy()


def padded_forward(model: CausalLM, sequences: Sequence[TokenSequence]) -> tuple[Tensor, Tensor]:
    """Return the logits and the hidden state that predict each trained token."""
    rows = [np.concatenate([seq.prompt, seq.tokens[:-1]]) for seq in sequences]
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)  # No token sees right padding.
    indices = []
    for number, (row, sequence) in enumerate(zip(rows, sequences, strict=True)):
        ids[number, : len(row)] = row
        first = number * ids.shape[1] + len(sequence.prompt) - 1
        indices.append(first + np.flatnonzero(sequence.loss_mask))
    input_ids = torch.as_tensor(ids, device=model.device)
    with _logits_only_at(model, np.concatenate(indices)) as hidden:
        logits = model(input_ids, attention_mask=torch.ones_like(input_ids), use_cache=False).logits
    return logits[0], hidden[0]


def padded_generate(model: CausalLM, prompts: Sequence[Array], sampler: TokenSampler) -> None:
    """Fill the sampler through transformers' `generate`, which keeps the model's own cache."""
    from transformers import GenerationConfig

    ids, mask = torch.zeros(2, len(prompts), max(map(len, prompts)), dtype=torch.long)
    for row, prompt in enumerate(prompts):
        ids[row, -len(prompt) :], mask[row, -len(prompt) :] = torch.tensor(prompt), 1

    def choose(_: Tensor, logits: Tensor) -> Tensor:
        forced = torch.zeros_like(logits)
        if len(rows := np.flatnonzero(sampler.active)):
            forced[rows, sampler.sample(logits[rows], rows)] = 1
        return forced

    def has_ended(*_: Tensor, **__: object) -> Tensor:
        return torch.full([len(prompts)], not sampler.active.any(), device=model.device)

    model.generation_config = GenerationConfig()  # Otherwise the model's own penalties leak in.
    model.generate(
        ids.to(model.device),
        attention_mask=mask.to(model.device),
        generation_config=GenerationConfig(max_new_tokens=sampler.max_new_tokens, use_cache=True),
        logits_processor=[choose],
        stopping_criteria=[has_ended],
    )


@contextmanager
def _logits_only_at(model: CausalLM, indices: Array) -> Iterator[list[Tensor]]:
    """Give the costly output layer only these positions, and yield the hidden states it gets."""
    hidden: list[Tensor] = []

    def select(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        flat = inputs[0].flatten(0, 1)
        hidden.append(flat.index_select(0, torch.as_tensor(indices, device=flat.device)))
        return hidden[0][None]

    with model.get_output_embeddings().register_forward_pre_hook(select):
        yield hidden


@torch.no_grad()
def try_packed_attention(model: CausalLM, max_tokens: int) -> None:
    """Switch the model to packed attention, if a trial shows that its logits stay the same."""
    from transformers import AttentionInterface

    if not _supports_packing(model, max_tokens):
        return
    AttentionInterface.register(_ATTENTION_NAME, _attention)
    before = model.config._attn_implementation
    ids = np.arange(3, 9) % model.get_input_embeddings().num_embeddings
    sequences = [
        TokenSequence.of(ids[:3], ids[3:]),
        TokenSequence.of(ids[:3], ids[:2]),
        TokenSequence.of(ids[4:], ids),
    ]
    wanted = padded_forward(model, sequences)[0].float()
    model.set_attn_implementation(_ATTENTION_NAME)
    with suppress(NotImplementedError, KeyError, TypeError, RuntimeError, IndexError):
        error = (packed_forward(model, sequences)[0].float() - wanted).norm() / wanted.norm()
        sampler = TokenSampler([0], [1], (), np.random.default_rng(0), lambda: False)
        layers = len(packed_generate(model, [ids], sampler).layers)
        all_attend = layers == model.config.get_text_config().num_hidden_layers
        if all_attend and error < (1e-4 if model.dtype == torch.float32 else 5e-2):
            return
    model.set_attn_implementation(before)


def uses_packed_attention(model: CausalLM) -> bool:
    """Return whether `try_packed_attention` has switched this model over."""
    return bool(model.config._attn_implementation == _ATTENTION_NAME)


def _supports_packing(model: CausalLM, max_tokens: int) -> bool:
    """Rule out layers that recur, or that see only a window shorter than a sequence."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    windows = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size")]
    return (
        getattr(model, "_supports_attention_backend", False)
        and kinds <= {"full_attention", "sliding_attention", "chunked_attention"}
        and all(not window or window >= max_tokens for window in windows)
    )


def packed_forward(model: CausalLM, sequences: Sequence[TokenSequence]) -> tuple[Tensor, Tensor]:
    """Return the same as `padded_forward`, with each distinct prompt computed once."""
    prompts, owners = _deduplicate([seq.prompt[:-1] for seq in sequences])
    # A tail opens with its prompt's last token, which predicts the completion's first.
    tails = [np.concatenate([seq.prompt[-1:], seq.tokens[:-1]]) for seq in sequences]
    prefix = _PromptLayout(prompts, model.device)
    layout = _CompletionLayout(prefix, list(map(len, tails)), owners)
    positions = [len(seq.prompt) - 1 + np.arange(len(seq.tokens)) for seq in sequences]
    indices = prefix.ends[-1] + np.flatnonzero(np.concatenate([seq.loss_mask for seq in sequences]))
    ids = np.concatenate([prefix.ids, *tails])
    with _logits_only_at(model, indices) as hidden:
        logits = _packed_logits(model, ids, np.concatenate([prefix.positions, *positions]), layout)
    return logits, hidden[0]


def packed_generate(model: CausalLM, prompts: Sequence[Array], sampler: TokenSampler) -> "_KVCache":
    """Fill the sampler, with each distinct prompt computed once, and return the cache."""
    distinct, owners = _deduplicate(prompts)
    prefix = _PromptLayout(distinct, model.device)
    cache = _KVCache(prefix, owners, sampler.max_new_tokens)
    with _logits_only_at(model, prefix.ends - 1):
        logits = _packed_logits(model, prefix.ids, prefix.positions, cache)[owners]
    rows, positions = np.arange(len(prompts)), prefix.lengths[owners]
    while True:
        tokens = sampler.sample(logits, rows)
        if not (active := sampler.active[rows]).any():
            return cache
        if not active.all():
            order = cache.keep(active)
            rows, tokens, positions = rows[order], tokens[order], positions[order]
        cache.advance()
        logits = _packed_logits(model, tokens, positions, cache)
        positions = positions + 1


def _deduplicate(prompts: Sequence[Array]) -> tuple[list[Array], list[int]]:
    """Return the distinct prompts, and the index among them of each prompt."""
    by_content = {prompt.tobytes(): prompt for prompt in prompts}
    indices = {content: index for index, content in enumerate(by_content)}
    return list(by_content.values()), [indices[prompt.tobytes()] for prompt in prompts]


def shared_length(prompts: Sequence[Array]) -> int:
    """Count the first tokens that all prompts have in common. Each keeps its last for itself."""
    most = max(0, min(map(len, prompts)) - 1)
    beginnings = np.stack([prompt[:most] for prompt in prompts])
    return int(np.append((beginnings != beginnings[0]).any(0), True).argmax())


def _packed_logits(
    model: CausalLM, ids: Array, positions: Array, layout: "_CompletionLayout | _KVCache"
) -> Any:
    input_ids = torch.as_tensor(ids, device=model.device)[None]
    position_ids = torch.as_tensor(positions, device=input_ids.device)[None]
    return model(input_ids, position_ids=position_ids, use_cache=False, layout=layout).logits[0]


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """transformers calls this in each layer, with tensors of [1, heads, tokens, width].

    Each layout's `attend` takes and returns [tokens, heads, width].
    """
    if mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED_OPTIONS):
        raise NotImplementedError
    flat = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    return options["layout"].attend(*flat, options.get("scaling"))[None], None


class _PromptLayout:
    """Prompts laid end to end, each of which attends only to itself.

    Only the first has the beginning that they all share, such as a system message or an example.
    """

    def __init__(self, prompts: Sequence[Array], device: torch.device) -> None:
        self.lengths, shared = np.array(list(map(len, prompts))), shared_length(prompts)
        own = [prompts[0], *(prompt[shared:] for prompt in prompts[1:])]
        self.ids, self.ends = np.concatenate(own), np.cumsum(list(map(len, own)))
        self.indices, self.real = _pad_indices(self.ends - self.lengths, self.lengths, device)
        self.indices[1:, :shared] = self.indices[0, :shared]
        is_own = self.real.clone()
        is_own[1:, :shared] = False
        self.positions = is_own.nonzero()[:, 1].cpu().numpy()
        # A long beginning attends once, apart. The rest then needs a mask, which doubles its cost.
        longest = is_own.shape[1]
        self._apart = shared if len(prompts) > 1 and 2 * shared > longest else 0
        self._kept = is_own[:, self._apart :].flatten().nonzero()[:, 0]
        self._mask = None
        if self._apart:
            self._mask = is_own.new_ones(longest - shared, longest).tril(shared)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        asking = _gather(query, self.indices[:, self._apart :])
        seen = _gather(key, self.indices), _gather(value, self.indices)
        rest = _attend(asking, *seen, self._mask, scale).index_select(0, self._kept)
        if not self._apart:
            return rest
        query, key, value = (
            flat[None, : self._apart].transpose(1, 2) for flat in (query, key, value)
        )
        return torch.cat([_attend(query, key, value, None, scale), rest])


class _CompletionLayout:
    """Prompts followed by tails. Each tail attends to itself and to the prompt that owns it."""

    def __init__(
        self, prompts: _PromptLayout, lengths: Sequence[int], owners: Sequence[int]
    ) -> None:
        self._prompts, device = prompts, prompts.real.device
        sizes = np.array(lengths)
        self._indices, real = _pad_indices(prompts.ends[-1] + sizes.cumsum() - sizes, sizes, device)
        self._kept = real.flatten().nonzero()[:, 0]
        self._seen = torch.cat([prompts.indices[list(owners)], self._indices], 1)
        longest = real.shape[1]
        causal = torch.ones(longest, longest, dtype=torch.bool, device=device).tril()
        of_prompt = prompts.real[list(owners), None].expand(-1, longest, -1)
        self._mask = torch.cat([of_prompt, causal.expand(len(sizes), -1, -1)], 2)[:, None]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        seen = _gather(key, self._seen), _gather(value, self._seen)
        tails = _attend(_gather(query, self._indices), *seen, self._mask, scale)
        prompts = self._prompts.attend(query, key, value, scale)
        return torch.cat([prompts, tails.index_select(0, self._kept)])


class _KVCache:
    """Keys and values for decoding, [rows, heads, prompt + new, width] for each layer.

    It is filled from the prompts once. Rows that have ended are dropped, and cost nothing more.
    """

    def __init__(self, prompts: _PromptLayout, owners: Sequence[int], new_tokens: int) -> None:
        self._prompts = prompts
        self._owners = list(owners)
        self._new_tokens = new_tokens
        self.layers: list[list[Tensor]] = []
        self._layer = 0
        self._filled = prompts.indices.shape[1]
        real = prompts.real[self._owners]
        self._visible = torch.cat([real, real.new_ones(len(real), new_tokens)], 1)[:, None, None]
        self._decoding = False

    def advance(self) -> None:
        """Make room for one more token in every row, before a decoding step."""
        self._decoding, self._layer = True, 0
        self._filled += 1

    def keep(self, active: Array) -> Array:
        """Shrink to the active rows, by moving the last into the holes. Return their old order."""
        order = np.arange(rows := int(active.sum()))
        holes, moved = np.flatnonzero(~active[:rows]), rows + np.flatnonzero(active[rows:])
        order[holes] = moved

        def shrink(tensor: Tensor) -> Tensor:
            for hole, source in zip(holes.tolist(), moved.tolist(), strict=True):
                tensor[hole] = tensor[source]
            return tensor[:rows]

        self.layers = [list(map(shrink, layer)) for layer in self.layers]
        self._visible = shrink(self._visible)
        return order

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        if not self._decoding:
            self.layers.append([self._allocate(key), self._allocate(value)])
            return self._prompts.attend(query, key, value, scale)
        keys, values = (tensor[:, :, : self._filled] for tensor in self.layers[self._layer])
        self._layer += 1
        keys[:, :, -1], values[:, :, -1] = key, value
        # The heads that share a key head stand in for its queries, so no key is repeated.
        grouped = query.unflatten(1, (key.shape[1], -1))
        visible = self._visible[..., : self._filled]
        mixed = scaled_dot_product_attention(grouped, keys, values, visible, scale=scale)
        return mixed.flatten(1, 2)

    def _allocate(self, flat: Tensor) -> Tensor:
        prompts = _gather(flat, self._prompts.indices[self._owners])
        rows, heads, longest, width = prompts.shape
        room = prompts.new_empty(rows, heads, longest + self._new_tokens, width)
        room[:, :, :longest] = prompts
        return room


def _pad_indices(starts: Array, lengths: Array, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return indices [runs, longest] into the flat run, and a mask of those that are no padding."""
    offsets = np.arange(max(1, lengths.max()))
    real = offsets < lengths[:, None]
    indices = np.where(real, starts[:, None] + offsets, 0)
    return torch.as_tensor(indices, device=device), torch.as_tensor(real, device=device)


def _gather(flat: Tensor, indices: Tensor) -> Tensor:
    """Turn [tokens, heads, width] into [runs, heads, longest, width]."""
    rows = flat.index_select(0, indices.flatten())
    return rows.view(*indices.shape, *flat.shape[1:]).transpose(1, 2)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """Return [runs * longest, heads, width]. Attention is causal where there is no mask."""
    # A GPU's kernel for masks needs a key head for each query head. A CPU's shares them itself.
    if (sharing := query.shape[1] // key.shape[1]) > 1 and not query.is_cpu:
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    options: dict[str, Any] = {"scale": scale, "enable_gqa": key.shape[1] < query.shape[1]}
    mixed = scaled_dot_product_attention(query, key, value, mask, 0, mask is None, **options)
    return mixed.transpose(1, 2).flatten(0, 1)
