"""What a generator asks for one turn of each episode, and the local model that answers."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tiltyard.core.payloads import Array, TokenSequence
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.forward import TokenSampler
from tiltyard.policies.lm.network import LanguageModel

_MAX_ROWS = 1024  # sampled at once


@dataclass(frozen=True)
class TurnRequest:
    """A prompt's ids, and how to sample its completion."""

    prompt: Array
    limit: int  # of new tokens
    temperature: float  # 0 takes the likeliest token.
    rng: np.random.Generator  # Requests may share one, so a sampler draws in their order.


class Sampler(Protocol):
    """Completes prompts that are given as token ids."""

    def complete(
        self, requests: Sequence[TurnRequest], end_ids: Collection[int]
    ) -> list[TokenSequence]:
        """Return each completion, which has at least one token and keeps its end token."""


@dataclass(frozen=True)
class LocalSampler:
    """Samples from the network itself, in batches that fit the memory."""

    network: LanguageModel
    config: TextConfig
    cancelled: Callable[[], bool]

    def complete(
        self, requests: Sequence[TurnRequest], end_ids: Collection[int]
    ) -> list[TokenSequence]:
        """Return each completion, with the log-probabilities at which it was sampled."""
        return [turn for batch in self._split(requests) for turn in self._sample(batch, end_ids)]

    def _split(self, requests: Sequence[TurnRequest]) -> list[Sequence[TurnRequest]]:
        """Split the rows into batches that are as few and as even as the memory allows."""
        fewest = -(-len(requests) // min(_MAX_ROWS, self.network.logit_rows))
        for count in range(max(1, fewest), len(requests) + 1):
            parts = np.array_split(np.arange(len(requests)), count)
            batches = [requests[rows[0] : rows[-1] + 1] for rows in parts]
            if count == len(requests) or all(map(self._fits, batches)):
                return batches
        return []

    def _fits(self, batch: Sequence[TurnRequest]) -> bool:
        """A prompt that several rows share goes through the model once, on the fast path."""
        prompts = [request.prompt for request in batch]
        memory, longest = self.network.memory, max(map(len, prompts))
        shared = self.network.shares_prompts
        passes = len({prompt.tobytes() for prompt in prompts}) if shared else len(prompts)
        length = longest + min(self.config.max_new_tokens, memory.max_tokens)
        return memory.sampling.of(len(prompts), length, passes * longest) <= memory.sampling_bytes

    def _sample(
        self, batch: Sequence[TurnRequest], end_ids: Collection[int]
    ) -> list[TokenSequence]:
        prompts = [request.prompt for request in batch]
        temperatures = [request.temperature for request in batch]
        limits, rngs = [request.limit for request in batch], [request.rng for request in batch]
        sampler = TokenSampler(
            temperatures, limits, end_ids, rngs, self.cancelled, self.config.top_p
        )
        self.network.generate(prompts, sampler)
        return [TokenSequence.of(ids, *sampler.result(row)) for row, ids in enumerate(prompts)]


class GreedyCache:
    """A sampler that completes each greedy request only once. Its weights must not change.

    It forgets all that it has kept once that is more than `size` completions.
    """

    def __init__(self, sampler: Sampler, size: int = 2**15) -> None:
        self._sampler, self._size = sampler, size
        self._kept: dict[tuple[bytes, int], TokenSequence] = {}

    def complete(
        self, requests: Sequence[TurnRequest], end_ids: Collection[int]
    ) -> list[TokenSequence]:
        """Return each completion. Requests that are not all greedy go straight to the sampler."""
        if any(request.temperature for request in requests):
            return self._sampler.complete(requests, end_ids)
        if len(self._kept) > self._size:
            self._kept.clear()
        keys = [(request.prompt.tobytes(), request.limit) for request in requests]
        new = {key: one for key, one in zip(keys, requests, strict=True) if key not in self._kept}
        self._kept.update(zip(new, self._sampler.complete([*new.values()], end_ids), strict=True))
        return [self._kept[key] for key in keys]
