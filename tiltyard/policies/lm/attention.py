"""The fast path: a group's prompt goes through the model once, and no padding goes through at all.

The model is given one flat run of tokens with their positions. Only attention needs to know which
belong together, so it alone is ours. `plain.py` defines the result.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from tiltyard.core.payloads import Array

NAME = "tiltyard"
_NOT_COMPUTED = ("softcap", "s_aux", "alibi", "position_bias")


class Layout(Protocol):
    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """From [tokens, heads, width], to the same."""


def attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """As transformers calls it, with [1, heads, tokens, width]."""
    if mask is not None or any(options.get(name) is not None for name in _NOT_COMPUTED):
        raise NotImplementedError
    flat = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    return options["layout"].attend(*flat, options.get("scaling"))[None], None


def _padded(starts: Array, lengths: Array, device: str) -> tuple[Tensor, Tensor]:
    """[runs, longest] places in the flat run, and which of them are real."""
    offsets = np.arange(max(1, lengths.max()))
    real = offsets < lengths[:, None]
    places = np.where(real, starts[:, None] + offsets, 0)
    return torch.as_tensor(places, device=device), torch.as_tensor(real, device=device)


def _gathered(flat: Tensor, places: Tensor) -> Tensor:
    """[runs, heads, longest, width]"""
    return (
        flat.index_select(0, places.flatten()).view(*places.shape, *flat.shape[1:]).transpose(1, 2)
    )


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """Causal where there is no mask. Gives [runs * longest, heads, width]."""
    if (sharing := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    mixed = scaled_dot_product_attention(query, key, value, mask, 0, mask is None, scale=scale)
    return mixed.transpose(1, 2).flatten(0, 1)


class Prompts:
    """Runs that each begin at position 0, end to end."""

    def __init__(self, lengths: Sequence[int], device: str) -> None:
        self.lengths = np.array(lengths)
        self.ends = self.lengths.cumsum()
        self.places, self.real = _padded(self.ends - self.lengths, self.lengths, device)
        self._kept = self.real.flatten().nonzero()[:, 0]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        query, key, value = (_gathered(flat, self.places) for flat in (query, key, value))
        return _attend(query, key, value, None, scale).index_select(0, self._kept)


class Tails:
    """Prompts, and after them tails, each of which sees the prompt that owns it and itself."""

    def __init__(
        self, prompts: Prompts, lengths: Sequence[int], owners: Sequence[int], device: str
    ) -> None:
        self._prompts = prompts
        sizes = np.array(lengths)
        self._places, real = _padded(prompts.ends[-1] + sizes.cumsum() - sizes, sizes, device)
        self._kept = real.flatten().nonzero()[:, 0]
        self._seen = torch.cat([prompts.places[list(owners)], self._places], 1)
        longest = real.shape[1]
        causal = torch.ones(longest, longest, dtype=torch.bool, device=device).tril()
        of_prompt = prompts.real[list(owners), None].expand(-1, longest, -1)
        self._mask = torch.cat([of_prompt, causal.expand(len(sizes), -1, -1)], 2)[:, None]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        seen = _gathered(key, self._seen), _gathered(value, self._seen)
        tails = _attend(_gathered(query, self._places), *seen, self._mask, scale)
        prompts = self._prompts.attend(query, key, value, scale)
        return torch.cat([prompts, tails.index_select(0, self._kept)])


class Cache:
    """Keys and values for decoding, [rows, heads, prompt + new, width] for each layer.

    It is filled from the prompts once. Rows that have ended are dropped, and cost nothing more.
    """

    def __init__(self, prompts: Prompts, owners: Sequence[int], new_tokens: int) -> None:
        self._prompts = prompts
        self._owners = list(owners)
        self._new_tokens = new_tokens
        self._layers: list[list[Tensor]] = []
        self._layer = 0
        self._filled = prompts.places.shape[1]
        real = prompts.real[self._owners]
        self._visible = torch.cat([real, real.new_ones(len(real), new_tokens)], 1)[:, None, None]
        self._decoding = False

    @property
    def layer_count(self) -> int:
        return len(self._layers)

    def advance(self) -> None:
        """Before each step that gives every row one more token."""
        self._decoding, self._layer = True, 0
        self._filled += 1

    def drop(self, rows: int, holes: Sequence[int], moved: Sequence[int]) -> None:
        """Shrinks to so many rows, after moving those that go on from beyond into the holes."""

        def shrunk(tensor: Tensor) -> Tensor:
            for hole, source in zip(holes, moved, strict=True):
                tensor[hole] = tensor[source]
            return tensor[:rows]

        self._layers = [list(map(shrunk, layer)) for layer in self._layers]
        self._visible = shrunk(self._visible)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        if not self._decoding:
            self._layers.append([self._begun_with(key), self._begun_with(value)])
            return self._prompts.attend(query, key, value, scale)
        keys, values = (tensor[:, :, : self._filled] for tensor in self._layers[self._layer])
        self._layer += 1
        keys[:, :, -1], values[:, :, -1] = key, value
        # The heads that share a key head stand in for its queries, so no key is repeated.
        grouped = query.unflatten(1, (key.shape[1], -1))
        visible = self._visible[..., : self._filled]
        mixed = scaled_dot_product_attention(grouped, keys, values, visible, scale=scale)
        return mixed.flatten(1, 2)

    def _begun_with(self, flat: Tensor) -> Tensor:
        prompts = _gathered(flat, self._prompts.places[self._owners])
        rows, heads, longest, width = prompts.shape
        room = prompts.new_empty(rows, heads, longest + self._new_tokens, width)
        room[:, :, :longest] = prompts
        return room
