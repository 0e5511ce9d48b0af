"""The payload of a language model's rollout. Ids travel as they were sampled, never as text."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tiltyard.core.payloads import Array


@dataclass(frozen=True)
class TokenSequence:
    """A prompt and the tokens that follow it."""

    prompt: Array  # [P] ids
    tokens: Array  # [T] ids
    trained: Array  # [T] bool: False for the task's own tokens, between the model's turns
    credited: Array  # [T] bool: those of the trained that the reward is credited to
    log_probs: Array  # [T] float32, as sampled

    @classmethod
    def of(cls, prompt: Array, tokens: Array, log_probs: Array | None = None) -> Self:
        every = np.ones(len(tokens), bool)
        sampled = np.zeros(len(tokens), np.float32) if log_probs is None else log_probs
        return cls(prompt, tokens, every, every, sampled)

    def followed_by(self, later: Self) -> Self | None:
        """The two as one, if the later prompt begins with exactly this passage's ids."""
        whole = np.concatenate([self.prompt, self.tokens])
        if not np.array_equal(later.prompt[: len(whole)], whole):
            return None
        between = later.prompt[len(whole) :]
        unmarked = np.zeros(len(between), bool)
        return type(self)(
            self.prompt,
            np.concatenate([self.tokens, between, later.tokens]),
            np.concatenate([self.trained, unmarked, later.trained]),
            np.concatenate([self.credited, unmarked, later.credited]),
            np.concatenate([self.log_probs, unmarked, later.log_probs]),
        )


@dataclass(frozen=True)
class Completion:
    passages: list[TokenSequence]
    reward: float = 0.0
    sampled_by: int | None = None  # the checksum of the weights

    @classmethod
    def of(
        cls, turns: list[TokenSequence], reward: float = 0.0, sampled_by: int | None = None
    ) -> Self:
        """Joins turns where it can, so that a conversation goes through the model once."""
        passages = turns[:1]
        for turn in turns[1:]:
            joined = passages[-1].followed_by(turn)
            passages[-1:] = [joined] if joined else [passages[-1], turn]
        return cls(passages, reward, sampled_by)

    @property
    def length(self) -> int:
        """In the model's own tokens."""
        return sum(int(passage.trained.sum()) for passage in self.passages)

    @property
    def size_bytes(self) -> int:
        return sum(array.nbytes for one in self.passages for array in vars(one).values())


# The attempts at one problem. A preference pair is a group of two, the chosen one first.
Group = list[Completion]
