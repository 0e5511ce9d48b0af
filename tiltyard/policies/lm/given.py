"""Collecting for the policies that learn from given text: it only reads data."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Generic

from tiltyard.core.groups import Group, TokenSequence
from tiltyard.policies.lm.base import TextCollect, TextConfigT, TextRollout
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.tasks.interface import Problem, PromptCompletion


class DatasetCollect(TextCollect[TextConfigT], Generic[TextConfigT]):
    @abstractmethod
    def training_texts(self, problem: Problem) -> list[PromptCompletion]: ...

    @abstractmethod
    def group(self, passages: list[TokenSequence]) -> Group: ...

    def collect(self, problems: Iterator[Problem], groups: int) -> TextRollout:
        exchanges = list(map(self.training_texts, islice(problems, groups)))
        made = list(map(self.group, encode_sequences(self.chat, exchanges)))
        lengths = [attempt.length for group in made for attempt in group]
        return TextRollout(groups=made, steps=len(lengths), lengths=lengths)


def encode_sequences(
    chat: ChatTokenizer, exchanges: Sequence[Sequence[PromptCompletion]]
) -> list[list[TokenSequence]]:
    encoded = iter(chat.encode_completions([exchange for some in exchanges for exchange in some]))
    return [[TokenSequence.of(*ids) for ids in islice(encoded, len(some))] for some in exchanges]
