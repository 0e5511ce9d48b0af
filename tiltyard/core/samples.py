"""Samples: groups of a language model's training completions, as text for people to read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sample:
    """One completion, and what it earned."""

    completion: str  # Its turns are joined by line breaks.
    reward: float | None  # None where the reward function declined
    advantage: float | None  # None if it was not trained on, or if each token had its own
    cut_off: bool
    tokens: int
    thought_tokens: int | None  # None if it has no thought
    turns: int
    scores: Mapping[str, float | None]  # by their names under train/, such as reward/exact
    extras: Mapping[str, str] = field(default_factory=dict)  # Rewards logged these, under extra/.


@dataclass(frozen=True)
class SampleGroup:
    """The completions that were sampled for one prompt."""

    prompt: str  # of the first turn. Several messages are paragraphs of the form `role: content`.
    expected: str | None  # the answer, or the expert's step
    dropped: bool  # If so, nothing was learned from it.
    prompt_tokens: int
    samples: Sequence[Sample]
    step: int | None = None  # the solution step that was asked for, from 1

    def split_prompt(self) -> tuple[str, str]:
        """Return the earlier messages, which are often the same in every group, and the request."""
        earlier, _, request = self.prompt.rpartition("\n\nuser: ")
        return earlier, request
