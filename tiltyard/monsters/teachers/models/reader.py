"""A local model's next logits, without reading again what a prompt shares with the last one."""

import copy
import inspect
from typing import Any

import torch

from tiltyard.core.payloads import Array
from tiltyard.policies.gpu import disable_cudnn_attention
from tiltyard.policies.lm.source import CausalLM


class Reader:
    """Keeps the model's cache between calls.

    Only full attention's cache can be cropped. A sliding window (Gemma 3) or a recurrent state
    (Qwen3.5) has forgotten its past, so a copy is kept from where two prompts have parted.
    """

    def __init__(self, model: CausalLM) -> None:
        self._model = model
        takes = inspect.signature(model.forward).parameters  # transformers has renamed it
        self._argument = "cache" if "cache" in takes else "past_key_values"
        # Given several tokens at once, Mamba's layers begin again from an empty state.
        self._goes_on_singly = any("Mamba" in type(one).__name__ for one in model.modules())
        self._ids: list[int] = []
        self._cache = self._empty_cache()
        self._copy: tuple[list[int], Any] = [], self._empty_cache()

    @torch.no_grad()
    def logits(self, ids: list[int]) -> Array:
        """Return the logits of the token that follows these."""
        pairs = enumerate(zip(self._ids, ids[:-1], strict=False))
        differing = (place for place, (old, new) in pairs if old != new)
        shared = next(differing, min(len(self._ids), len(ids) - 1))
        with disable_cudnn_attention():
            if shared < len(self._ids):
                self._go_back(shared)
            found: Array = self._read(ids[shared:]).float().cpu().numpy()
        return found

    def _go_back(self, length: int) -> None:
        from transformers import DynamicLayer

        wanted = self._ids[:length]
        if all(type(layer) is DynamicLayer for layer in self._cache.layers):
            self._cache.crop(length - len(self._ids))
            self._ids = wanted
            return
        ids, cache = self._copy
        if ids and wanted[: len(ids)] == ids:
            self._ids, self._cache = ids, copy.deepcopy(cache)
            self._read(wanted[len(ids) :])
        else:
            self._ids, self._cache = [], self._empty_cache()
            self._read(wanted)
            self._copy = wanted, copy.deepcopy(self._cache)

    def _read(self, ids: list[int]) -> Any:
        size = 1 if self._ids and self._goes_on_singly else max(1, len(ids))
        options = {"use_cache": True, "logits_to_keep": 1, self._argument: self._cache}
        logits = None
        for first in range(0, len(ids), size):
            given = torch.tensor([ids[first : first + size]], device=self._model.device)
            logits = self._model(given, **options).logits[0, -1]
        self._ids = self._ids + ids
        return logits

    def _empty_cache(self) -> Any:
        from transformers import DynamicCache

        return DynamicCache(config=self._model.config)
