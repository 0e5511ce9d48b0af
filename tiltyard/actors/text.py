"""The collector and the evaluator of a text task.

A collector turns its share of the problems into groups. The evaluator scores the same held-out
problems each time.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from itertools import chain, count, islice
from operator import attrgetter
from statistics import fmean, pstdev
from typing import Any, Self, TypeVar

import torch
from pydantic import Field

from tiltyard.actors.collector import CollectConfig
from tiltyard.actors.evaluator import BaseEvalConfig, Evaluation
from tiltyard.actors.samples import GroupInspector
from tiltyard.core import seeds
from tiltyard.core.errors import RunFailed
from tiltyard.core.payloads import Array, Broadcast, Envelope, Group, Settings, Tally, Weights
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.base import TextEvalResult, TextPolicy
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.policies.lm.server.config import SamplerConfig
from tiltyard.policies.lm.server.sampler import SamplingServer, ServerSampler
from tiltyard.tasks.interface import Example, Problem, SolutionStep, Task
from tiltyard.tasks.task import TextTask

_Item = TypeVar("_Item")
_EXAMPLE_FIELDS = [field.name for field in fields(Example) if field.name != "steps"]


class TextCollectConfig(CollectConfig):
    """The `collect.*` keys of a text run."""

    actors: int = Field(1, ge=1, le=4096)
    steps: int = Field(0, ge=0, le=2**20)  # completions in an update, or 0 to fit the device
    shared: bool | None = None  # whether the learner's process hosts the other roles' models
    sampler: SamplerConfig = SamplerConfig()

    @classmethod
    def read(cls, values: object, section: str) -> Self:
        if isinstance(values, Mapping) and "sampler" in values:  # Its messages name its own keys.
            sampler = SamplerConfig.read(values["sampler"], f"{section}.sampler")
            values = {**values, "sampler": sampler}
        return super().read(values, section)


@dataclass(frozen=True)
class DataShard:
    """One collector's part of the stream of problems."""

    index: int
    collectors: int
    groups: int  # in each rollout
    consumed: int  # problems that all collectors took before a resume
    saved: int = 0  # of each rollout's groups, which the envelope carries as text

    def stream(self, problems: Sequence[_Item], seed: int) -> Iterator[_Item]:
        """Yield problems without end, shuffled for each epoch. A resume continues mid-epoch."""
        for number in count(self.consumed + self.index, self.collectors):
            epoch, offset = divmod(number, len(problems))
            yield problems[_shuffled(len(problems), seed, epoch)[offset]]


@lru_cache(maxsize=2)  # The streams in one process share an order, which may be long.
def _shuffled(problems: int, seed: int, epoch: int) -> Array:
    return seeds.generator(seed, "problems", epoch).permutation(problems)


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
        server: SamplingServer | None = None,
    ) -> None:
        """Given a `server`, it samples from that, and loads no model."""
        mode, config = blueprint.policy.collect_mode, blueprint.config
        self._task = task.open(cancelled)
        self._sampler = ServerSampler(server, cancelled) if server else None
        self._generator = None
        if mode.samples:
            network = None if server else blueprint.network()
            self._generator = TextGenerator(network, chat, config, cancelled, self._sampler)
        rng = seeds.generator(seed, "collect", shard.index, shard.consumed)
        self._mode = mode(config, self._task, chat, self._generator, rng)
        self._problems = shard.stream(problems, seed)
        self._groups, self._saved = shard.groups, shard.saved
        score_names = task.metric_names(blueprint.policy.dataset_type(config, task))
        self._inspector = GroupInspector(self._task, chat, score_names)
        self._version, self._device = -1, blueprint.memory.device

    def collect(
        self, broadcast: Broadcast, settings: Settings, steps: int = 0
    ) -> tuple[Envelope, list[Group]]:
        """Return one rollout's envelope and groups, made with the broadcast weights."""
        if self._sampler and broadcast.version != self._version:
            self._sampler.use_version(broadcast)
        elif self._generator and broadcast.version != self._version:
            write_weights(self._generator.network, broadcast.weights)
        self._version = broadcast.version
        self._task.set_context(broadcast.version, steps, self._device)
        began = time.perf_counter()
        rollout = self._mode.collect(self._problems, self._groups)
        waited = sum(sample.waited for group in rollout.scored for sample in group.samples)
        outside = rollout.scoring_seconds + waited
        sampling = time.perf_counter() - began - outside
        measures = [self._inspector.measure(rollout.scored)] if self._generator else []
        envelope = Envelope(
            version=self._version,
            steps=rollout.steps,
            size_bytes=sum(completion.size_bytes for completion in chain(*rollout.groups)),
            settings=settings,
            returns=rollout.returns,
            lengths=rollout.lengths,
            seconds={"environment": outside, "inference": sampling},
            tally=Tally.merged([rollout.tally, *measures]),
            samples=self._inspector.pick(rollout.scored, self._saved),
            recoveries=self._sampler.take_recoveries() if self._sampler else (),
        )
        if self._sampler is None:
            return envelope, rollout.groups
        return envelope, [[replace(one, is_served=True) for one in each] for each in rollout.groups]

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


class TextEvalConfig(BaseEvalConfig):
    """The `eval.*` keys of a text run."""

    every: int | None = Field(25, ge=1)
    episodes: int = Field(32, ge=1, le=1_000_000)  # held-out problems
    samples: int | None = Field(None, ge=0, le=1024)  # of each, for pass@k


@dataclass(frozen=True)
class TextEvaluation(Evaluation):
    """A language model's scores on held-out problems, with a few of its answers."""

    success_rate: float | None  # of the greedy answers; None where nothing checks them
    answers: list[dict[str, Any]] = field(repr=False)

    _wording = "held-out problems, with answers", "tokens", "policy.max_new_tokens"
    _lists_missing = False


def metric_names(policy: type[TextPolicy], task: TextTask, config: TextEvalConfig) -> list[str]:
    """Return the names in an evaluation's details."""
    passes = _reported_ks(config.samples or 0)
    outcome = [*task.metric_names("outcome"), *passes] if task.has_reward else ["success_rate"]
    return [*outcome, *policy.eval_mode.metric_names(task)]


class TextEvaluator:
    """The role that solves held-out problems, and runs a text policy's eval mode on them."""

    def __init__(
        self,
        task: TextTask,
        examples: Sequence[Example],
        chat: ChatTokenizer,
        blueprint: TextBlueprint,
        config: TextEvalConfig,
        seed: int,
        reference: Weights,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        """`reference` has the stage's first weights. It is empty for the untouched model's."""
        self._task = task.open(cancelled)
        self._examples = examples
        self._generator = TextGenerator(blueprint.network(), chat, blueprint.config, cancelled)
        self._mode = blueprint.policy.eval_mode(blueprint.config, self._task, self._generator)
        self._metric_names = metric_names(blueprint.policy, task, config)
        dataset_type = blueprint.policy.dataset_type(blueprint.config, task)
        self._has_only_answers = bool(task.missing(examples[0], dataset_type))
        self._samples = config.samples or 0
        self._seed, self._device = seed, blueprint.memory.device
        is_compared = self._mode.uses_reference and not self._has_only_answers
        self._pending_reference = reference if is_compared else None

    def evaluate(self, broadcast: Broadcast | None, steps: int = 0) -> TextEvaluation:
        """Score the broadcast weights. Given None, a new evaluator scores the untouched model."""
        examples, network = self._examples, self._generator.network
        if self._pending_reference is not None:
            first = {name: torch.tensor(array) for name, array in self._pending_reference.items()}
            with network.use_weights(first):
                self._mode.score_reference(examples)
            self._pending_reference = None
        if broadcast is not None:
            write_weights(network, broadcast.weights)
        self._task.set_context(broadcast.version if broadcast else 0, steps, self._device)
        by_policy = TextEvalResult() if self._has_only_answers else self._mode.evaluate(examples)
        solved = self._solve() if self._task.has_reward else TextEvalResult()
        ranked = by_policy if by_policy.returns else solved
        if not ranked.returns:
            raise RunFailed("The reward was None for every held-out problem, so there is no score.")
        details = Tally.merged([Tally(self._metric_names), solved.tally, by_policy.tally]).means()
        return TextEvaluation(
            mean_return=fmean(ranked.returns),
            std_return=pstdev(ranked.returns),
            mean_length=fmean(ranked.lengths),
            episodes=len(examples),
            capped_episodes=solved.cut_off,
            success_rate=details["success_rate"],
            details=details,
            answers=by_policy.answers + solved.answers,
        )

    def _solve(self) -> TextEvalResult:
        """Score one greedy completion of each problem, and `eval.samples` more for pass@k."""
        task, count, result = self._task, self._samples, TextEvalResult()
        problems = list(map(Problem, self._examples))
        temperatures = [0, *[self._generator.config.temperature] * count]
        rng, ks = seeds.generator(self._seed, "evaluation"), _reported_ks(count)
        groups = self._generator.generate(task, problems, temperatures, rng)
        scored = iter(task.score_batches([[one.episode for one in group] for group in groups]))
        for samples in groups:
            scores = list(islice(scored, len(samples)))
            result.add(samples, scores, samples[0].episode.problem.example.answer)
            passed = sum(score.metrics["success_rate"] == 1 for score in scores[1:])
            if task.config.success_bar is not None:
                result.tally.add({name: pass_at_k(k, count, passed) for name, k in ks.items()})
        return result

    def close(self) -> None:
        """End the task's processes."""
        self._task.close()


def pass_at_k(k: int, samples: int, passed: int) -> float:
    """Estimate the chance that one of k samples passes (Chen et al. 2021, arXiv:2107.03374)."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)


def _reported_ks(samples: int) -> dict[str, int]:
    ks = {2**power for power in range(samples.bit_length())} | {samples} - {0}
    return {f"pass@{k}": k for k in sorted(ks)}
