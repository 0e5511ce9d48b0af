"""The base classes of a language-model policy: the four modes, over a task in place of spaces."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from tiltyard.core.payloads import Group, Metrics, Settings, Tally, TokenSequence
from tiltyard.policies.base import Algorithm, Stateful
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.generator import SampledEpisode, TextGenerator
from tiltyard.policies.lm.memory import FrozenModel
from tiltyard.policies.lm.network import LanguageModel
from tiltyard.policies.optimiser import ClippedAdam
from tiltyard.policies.team import Team
from tiltyard.tasks.interface import (
    DatasetType,
    Example,
    PlainText,
    Problem,
    PromptCompletion,
    Score,
    Task,
)

REPORTED_PROBLEMS = 6
_REPORTED_CHARACTERS = 4000

_Config = TypeVar("_Config", bound=TextConfig)


class TextLearn(ABC, Generic[_Config]):
    """The learn mode, which updates the network from groups of completions."""

    settings: ClassVar[tuple[str, ...]] = ("lr",)
    monitored: ClassVar[tuple[str, ...]] = ("loss", "grad_norm", "tokens")

    def __init__(
        self, config: _Config, network: LanguageModel, rng: np.random.Generator, team: Team
    ) -> None:
        self.config = config
        self.network = network
        self.rng = rng  # Every learner draws the same numbers, and a checkpoint keeps its state.
        self.team = team
        self.optimiser = ClippedAdam(
            network, config.max_grad_norm, team, weight_decay=config.weight_decay
        )
        self.setup()

    def setup(self) -> None:
        """Build what the algorithm needs beside the optimiser."""

    @abstractmethod
    def update(self, data: Sequence[Sequence[Group]], settings: Settings) -> Metrics:
        """Make one update from each collector's groups, and return its metrics."""

    def saved(self) -> Mapping[str, Stateful]:
        """Return the objects whose state goes into a checkpoint, by name."""
        return {"optimiser": self.optimiser}


@dataclass(frozen=True)
class ScoredGroup:
    """One prompt's episodes with their text, which stay in the collector."""

    samples: Sequence[SampledEpisode]
    scores: Sequence[Score]
    advantages: Sequence[float | None]  # None if it is not trained on, or each token has its own
    dropped: bool


@dataclass
class TextRollout:
    """What a collect mode returns. Dropped groups count in every field but `groups`."""

    tally: Tally = field(default_factory=Tally)
    groups: list[Group] = field(default_factory=list)
    steps: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    scoring_seconds: float = 0.0
    scored: list[ScoredGroup] = field(default_factory=list)


@dataclass
class TextCollect(ABC, Generic[_Config]):
    """The collect mode, which turns problems into groups of completions."""

    settings: ClassVar[tuple[str, ...]] = ()
    samples: ClassVar[bool] = False  # A mode that does not sample gets no `generator`.
    uses_rewards: ClassVar[bool] = True  # This concerns only a mode that samples.

    config: _Config
    task: Task
    chat: ChatTokenizer
    generator: TextGenerator | None
    rng: np.random.Generator

    @abstractmethod
    def collect(self, problems: Iterator[Problem], groups: int) -> TextRollout:
        """Take problems from the endless stream, and return up to `groups` groups."""


class DatasetCollect(TextCollect[_Config]):
    """A collect mode that tokenises the dataset's own completions, and needs no model."""

    @staticmethod
    @abstractmethod
    def training_texts(problem: Problem, task: Task) -> list[PromptCompletion]:
        """Return the problem's prompts, each with its completion."""

    @abstractmethod
    def group(self, sequences: list[TokenSequence]) -> Group:
        """Make a group from one problem's tokenised texts."""

    def collect(self, problems: Iterator[Problem], groups: int) -> TextRollout:
        texts = [self.training_texts(problem, self.task) for problem in islice(problems, groups)]
        batch = list(map(self.group, encode_sequences(self.chat, texts)))
        lengths = [completion.length for group in batch for completion in group]
        return TextRollout(groups=batch, steps=len(lengths), lengths=lengths)


def encode_sequences(
    chat: ChatTokenizer, texts: Sequence[Sequence[PromptCompletion]]
) -> list[list[TokenSequence]]:
    """Tokenise several problems' texts in one batch, and return each problem's sequences."""
    encoded = iter(chat.encode_completions([pair for pairs in texts for pair in pairs]))
    return [[TokenSequence.of(*ids) for ids in islice(encoded, len(pairs))] for pairs in texts]


@dataclass
class TextEvalResult:
    """The scores of some held-out examples."""

    tally: Tally = field(default_factory=Tally)
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    cut_off: int = 0
    answers: list[dict[str, Any]] = field(default_factory=list)  # a few, for the report

    def add(
        self, samples: Sequence[SampledEpisode], scores: Sequence[Score], expected: str | None
    ) -> None:
        """Count the first of one problem's samples. The others are only shown in the report."""
        self.tally.add(scores[0].metrics)
        self.returns += [] if scores[0].reward is None else [scores[0].reward]
        self.lengths.append(samples[0].length)
        self.cut_off += samples[0].cut_off
        if len(self.answers) < REPORTED_PROBLEMS:
            self.answers.append(_report_entry(samples, scores, expected))


def _report_entry(
    samples: Sequence[SampledEpisode], scores: Sequence[Score], expected: str | None
) -> dict[str, Any]:
    problem, request = samples[0].episode.problem, samples[0].episode.first_prompt[-1]["content"]
    question = request if isinstance(request, PlainText) else problem.example.question
    earlier = [step.text for step in problem.example.steps[: problem.step or 0]]
    answers = [
        {
            "text": sample.episode.transcript[:_REPORTED_CHARACTERS],
            "reward": score.reward,
            "greedy": sample.temperature == 0,
            "cut_off": sample.cut_off,
        }
        for sample, score in zip(samples[:4], scores, strict=False)
    ]
    return {
        "prompt": "\n".join([question, *earlier])[-_REPORTED_CHARACTERS:],
        "step": None if problem.step is None else problem.step + 1,
        "expected": expected and expected[:_REPORTED_CHARACTERS],
        "answers": answers,
    }


@dataclass
class TextEval(Generic[_Config]):
    """The eval mode, which adds a policy's own metrics to the evaluator's outcome rewards."""

    uses_reference: ClassVar[bool] = False  # If so, `score_reference` comes before `evaluate`.

    config: _Config
    task: Task
    generator: TextGenerator

    @classmethod
    def metric_names(cls, task: Task) -> list[str]:
        """Return the names in the tally of `evaluate`."""
        return []

    def score_reference(self, examples: Sequence[Example]) -> None:
        """Keep the examples' scores while the network has the stage's first weights."""

    def evaluate(self, examples: Sequence[Example]) -> TextEvalResult:
        """Score the examples. If the result has no returns, the outcome rewards are the return."""
        return TextEvalResult()


class TextPolicy(Algorithm):
    """An algorithm that trains a language model on a text task."""

    config_type: ClassVar[type[TextConfig]]
    learn_mode: ClassVar[type[TextLearn[Any]]]
    collect_mode: ClassVar[type[TextCollect[Any]]]
    eval_mode: ClassVar[type[TextEval[Any]]] = TextEval

    @classmethod
    def dataset_type(cls, config: Any, task: Task) -> DatasetType:
        """Return what the policy needs of each row of the dataset."""
        return "outcome" if cls.collect_mode.uses_rewards else "prompt"

    @staticmethod
    def prepare(config: Any, chat: ChatTokenizer) -> Any:
        """Check what the keys name before any role is built, and return the config to store."""
        return config

    @staticmethod
    def frozen_models(config: Any) -> list[FrozenModel]:
        """Return the other models that the learn mode and the eval mode load."""
        return []

    @classmethod
    def training_texts(cls, problem: Problem, task: Task) -> list[PromptCompletion]:
        """Return the dataset's texts that are trained on. A policy that samples has none."""
        mode = cls.collect_mode
        return mode.training_texts(problem, task) if issubclass(mode, DatasetCollect) else []
