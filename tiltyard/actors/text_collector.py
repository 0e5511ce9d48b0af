"""The collector for a text task: takes its share of the problems, and makes groups of attempts."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from pydantic import Field

from tiltyard.actors.collector import CollectConfig
from tiltyard.core import seeds
from tiltyard.core.groups import Group
from tiltyard.core.payloads import Broadcast, Envelope, Settings
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.tasks.interface import Problem, Task


class TextCollectConfig(CollectConfig):
    actors: int = Field(1, ge=1, le=4096)
    steps: int = Field(0, ge=0, le=2**20)  # completions in an update; 0 sizes it for the device
    shared: bool | None = None  # whether the learner's process hosts the other roles' models


@dataclass(frozen=True)
class DataShard:
    """One collector's part of the stream of problems."""

    place: int
    collectors: int
    groups: int  # in each rollout
    begun: int  # problems that all collectors took before a resume

    def stream(self, problems: Sequence[Problem], seed: int) -> Iterator[Problem]:
        """Each pass over the data has an order of its own, and a resume goes on within it."""
        shuffled_for = order = None
        for number in count(self.begun + self.place, self.collectors):
            epoch, place = divmod(number, len(problems))
            if order is None or epoch != shuffled_for:
                shuffled_for = epoch
                order = seeds.generator(seed, "problems", epoch).permutation(len(problems))
            yield problems[order[place]]


class TextCollector:
    def __init__(
        self,
        task: Task,
        problems: Sequence[Problem],
        chat: ChatTokenizer,
        blueprint: TextBlueprint,
        share: DataShard,
        seed: int,
        cancelled: Callable[[], bool],
    ) -> None:
        kind, config = blueprint.policy.collect_mode, blueprint.config
        self._task = task.open(cancelled)
        self._writer = (
            TextGenerator(blueprint.network(), chat, config, cancelled) if kind.samples else None
        )
        rng = seeds.generator(seed, "collect", share.place, share.begun)
        self._mode = kind(config, self._task, chat, self._writer, rng)
        self._problems = share.stream(problems, seed)
        self._groups = share.groups
        self._version = -1

    def collect(self, broadcast: Broadcast, settings: Settings) -> tuple[Envelope, list[Group]]:
        if self._writer and broadcast.version != self._version:
            write_weights(self._writer.network, broadcast.weights)
        self._version = broadcast.version
        began = time.perf_counter()
        made = self._mode.collect(self._problems, self._groups)
        sampling = time.perf_counter() - began - made.scoring_seconds
        envelope = Envelope(
            version=self._version,
            steps=made.steps,
            size_bytes=sum(attempt.size_bytes for group in made.groups for attempt in group),
            settings=settings,
            returns=made.returns,
            lengths=made.lengths,
            seconds={"environment": made.scoring_seconds, "inference": sampling},
            tally=made.tally,
        )
        return envelope, made.groups

    def close(self) -> None:
        self._task.close()
