"""The collector for a text task, which turns its share of the problems into groups."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import chain, count
from operator import attrgetter
from typing import Any

from pydantic import Field

from tiltyard.actors.collector import CollectConfig
from tiltyard.core import seeds
from tiltyard.core.payloads import Broadcast, Envelope, Group, Settings
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.tasks.interface import Example, Problem, SolutionStep, Task

_EXAMPLE_FIELDS = [field.name for field in fields(Example) if field.name != "steps"]


class TextCollectConfig(CollectConfig):
    """The `collect.*` keys of a text run."""

    actors: int = Field(1, ge=1, le=4096)
    steps: int = Field(0, ge=0, le=2**20)  # completions in an update, or 0 to fit the device
    shared: bool | None = None  # whether the learner's process hosts the other roles' models


@dataclass(frozen=True)
class DataShard:
    """One collector's part of the stream of problems."""

    index: int
    collectors: int
    groups: int  # in each rollout
    consumed: int  # problems that all collectors took before a resume

    def stream(self, problems: Sequence[Problem], seed: int) -> Iterator[Problem]:
        """Yield problems without end, shuffled for each epoch. A resume continues mid-epoch."""
        shuffled_for = order = None
        for number in count(self.consumed + self.index, self.collectors):
            epoch, offset = divmod(number, len(problems))
            if order is None or epoch != shuffled_for:
                shuffled_for = epoch
                order = seeds.generator(seed, "problems", epoch).permutation(len(problems))
            yield problems[order[offset]]


class TextCollector:
    """The role that runs a text policy's collect mode."""

    def __init__(
        self,
        task: Task,
        problems: Sequence[Problem],
        chat: ChatTokenizer,
        blueprint: TextBlueprint,
        shard: DataShard,
        seed: int,
        cancelled: Callable[[], bool],
    ) -> None:
        mode, config = blueprint.policy.collect_mode, blueprint.config
        self._task = task.open(cancelled)
        self._generator = (
            TextGenerator(blueprint.network(), chat, config, cancelled) if mode.samples else None
        )
        rng = seeds.generator(seed, "collect", shard.index, shard.consumed)
        self._mode = mode(config, self._task, chat, self._generator, rng)
        self._problems = shard.stream(problems, seed)
        self._groups = shard.groups
        self._version = -1

    def collect(self, broadcast: Broadcast, settings: Settings) -> tuple[Envelope, list[Group]]:
        """Return one rollout's envelope and groups, made with the broadcast weights."""
        if self._generator and broadcast.version != self._version:
            write_weights(self._generator.network, broadcast.weights)
        self._version = broadcast.version
        began = time.perf_counter()
        rollout = self._mode.collect(self._problems, self._groups)
        sampling = time.perf_counter() - began - rollout.scoring_seconds
        envelope = Envelope(
            version=self._version,
            steps=rollout.steps,
            size_bytes=sum(completion.size_bytes for completion in chain(*rollout.groups)),
            settings=settings,
            returns=rollout.returns,
            lengths=rollout.lengths,
            seconds={"environment": rollout.scoring_seconds, "inference": sampling},
            tally=rollout.tally,
        )
        return envelope, rollout.groups

    def close(self) -> None:
        """End the task's processes."""
        self._task.close()


class PackedProblems(Sequence[Problem]):
    """Problems stored as plain values, which reach a collector many times faster than objects."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        examples = {id(item.example): item.example for item in problems}
        numbers = {key: number for number, key in enumerate(examples)}
        values_of, step_of = attrgetter(*_EXAMPLE_FIELDS), attrgetter("text", "thought")
        self._values = list(map(values_of, examples.values()))
        self._expert_steps = [tuple(map(step_of, item.steps)) for item in examples.values()]
        self._examples = [numbers[id(item.example)] for item in problems]
        self._steps = [item.step for item in problems]

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: Any) -> Any:
        number = self._examples[index]
        steps = tuple(SolutionStep(*step) for step in self._expert_steps[number])
        values = dict(zip(_EXAMPLE_FIELDS, self._values[number], strict=True))
        return Problem(Example(**values, steps=steps), self._steps[index])
