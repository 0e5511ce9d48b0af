"""The payload of a language model's rollout. Ids travel as they were sampled, never as text."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tiltyard.core.payloads import Array


@dataclass(frozen=True)
class TokenSequence:
    """A prompt's ids and the completion's ids that follow it."""

    prompt: Array  # [P] ids
    tokens: Array  # [T] ids
    loss_mask: Array  # [T] bool: False for the task's own tokens, between the model's turns
    reward_mask: Array  # [T] bool: True for the trained tokens that get the advantage
    log_probs: Array  # [T] float32, as sampled

    @classmethod
    def of(cls, prompt: Array, tokens: Array, log_probs: Array | None = None) -> Self:
        """Return a sequence whose completion is trained on in full."""
        every = np.ones(len(tokens), bool)
        sampled = np.zeros(len(tokens), np.float32) if log_probs is None else log_probs
        return cls(prompt, tokens, every, every, sampled)

    def followed_by(self, later: Self) -> Self | None:
        """Join a later turn on, or return None unless its prompt begins with exactly these ids."""
        whole = np.concatenate([self.prompt, self.tokens])
        if not np.array_equal(later.prompt[: len(whole)], whole):
            return None
        between = later.prompt[len(whole) :]
        unmarked = np.zeros(len(between), bool)
        return type(self)(
            self.prompt,
            np.concatenate([self.tokens, between, later.tokens]),
            np.concatenate([self.loss_mask, unmarked, later.loss_mask]),
            np.concatenate([self.reward_mask, unmarked, later.reward_mask]),
            np.concatenate([self.log_probs, unmarked, later.log_probs]),
        )


@dataclass(frozen=True)
class Completion:
    """All that the model wrote for one problem, in one turn or several, and its reward."""

    sequences: list[TokenSequence]
    reward: float = 0.0
    weights_checksum: int | None = None  # of the weights that sampled it

    @classmethod
    def of(
        cls, turns: list[TokenSequence], reward: float = 0.0, checksum: int | None = None
    ) -> Self:
        """Join the turns where possible, so that a conversation goes through the model once."""
        sequences = turns[:1]
        for turn in turns[1:]:
            joined = sequences[-1].followed_by(turn)
            sequences[-1:] = [joined] if joined else [sequences[-1], turn]
        return cls(sequences, reward, checksum)

    @property
    def length(self) -> int:
        """The number of tokens that the model itself wrote."""
        return sum(int(sequence.loss_mask.sum()) for sequence in self.sequences)

    @property
    def size_bytes(self) -> int:
        """The size of its arrays, which counts against the buffer's bound."""
        return sum(array.nbytes for seq in self.sequences for array in vars(seq).values())


# A group has the completions of one problem. A preference pair is two, the chosen one first.
Group = list[Completion]
