"""Collecting for the policies that learn from given text: it only reads data."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Generic

from tiltyard.core.groups import Group, Passage
from tiltyard.policies.lm.base import Config, Rollout, TextCollect
from tiltyard.policies.lm.chat import Chat
from tiltyard.tasks.interface import Exchange, Problem


class GivenCollect(TextCollect[Config], Generic[Config]):
    @abstractmethod
    def exchanges(self, problem: Problem) -> list[Exchange]: ...

    @abstractmethod
    def group(self, passages: list[Passage]) -> Group: ...

    def collect(self, problems: Iterator[Problem], groups: int) -> Rollout:
        exchanges = list(map(self.exchanges, islice(problems, groups)))
        made = list(map(self.group, given_passages(self.chat, exchanges)))
        lengths = [attempt.length for group in made for attempt in group]
        return Rollout(groups=made, steps=len(lengths), lengths=lengths)


def given_passages(chat: Chat, exchanges: Sequence[Sequence[Exchange]]) -> list[list[Passage]]:
    encoded = iter(chat.exchanges([exchange for some in exchanges for exchange in some]))
    return [[Passage.of(*ids) for ids in islice(encoded, len(some))] for some in exchanges]
