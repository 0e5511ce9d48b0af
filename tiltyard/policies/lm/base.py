"""What a language-model policy is: the same four modes, over a task in place of spaces."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from tiltyard.core.groups import Group
from tiltyard.core.payloads import Metrics, Settings, Tally
from tiltyard.policies.base import Algorithm, Stateful
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.policies.lm.network import LanguageModel
from tiltyard.policies.optimiser import ClippedAdam
from tiltyard.policies.team import Team
from tiltyard.tasks.interface import DatasetType, Example, Problem, PromptCompletion, Task

TextConfigT = TypeVar("TextConfigT", bound=TextConfig)


class TextLearn(ABC, Generic[TextConfigT]):
    settings: ClassVar[tuple[str, ...]] = ("lr",)
    monitored: ClassVar[tuple[str, ...]] = ("loss", "grad_norm", "tokens")

    def __init__(self, config: TextConfigT, network: LanguageModel, team: Team) -> None:
        self.config = config
        self.network = network
        self.team = team
        self.optimiser = ClippedAdam(network, config.max_grad_norm, team)
        self.setup()

    def setup(self) -> None:
        pass

    @abstractmethod
    def update(self, data: Sequence[Sequence[Group]], settings: Settings) -> Metrics:
        """One whole update, from each collector's groups."""

    def saved(self) -> Mapping[str, Stateful]:
        return {"optimiser": self.optimiser}


@dataclass
class TextRollout:
    """What a collect mode has made. Dropped groups count in all but `groups`."""

    tally: Tally = field(default_factory=Tally)
    groups: list[Group] = field(default_factory=list)
    steps: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    scoring_seconds: float = 0.0


class TextCollect(ABC, Generic[TextConfigT]):
    settings: ClassVar[tuple[str, ...]] = ()
    samples: ClassVar[bool] = False  # if not, it only reads data, and gets no `writer`

    def __init__(
        self,
        config: TextConfigT,
        task: Task,
        chat: ChatTokenizer,
        writer: TextGenerator | None,
        rng: np.random.Generator,
    ) -> None:
        self.config = config
        self.task = task
        self.chat = chat
        self.writer = writer
        self.rng = rng

    @abstractmethod
    def collect(self, problems: Iterator[Problem], groups: int) -> TextRollout: ...


@dataclass
class TextEvalResult:
    """What an eval mode has found on held-out examples."""

    tally: Tally = field(default_factory=Tally)
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    cut_off: int = 0
    answers: list[dict[str, Any]] = field(default_factory=list)  # some answers, for the report


class TextEval(Generic[TextConfigT]):
    """What a policy measures on held-out examples, beside solving them."""

    uses_reference: ClassVar[bool] = False  # If so, `read_reference` comes before `evaluate`.

    def __init__(self, config: TextConfigT, task: Task, writer: TextGenerator) -> None:
        self.config = config
        self.task = task
        self.writer = writer

    @classmethod
    def metric_names(cls, task: Task) -> list[str]:
        """The names in its tally."""
        return []

    def read_reference(self, examples: Sequence[Example]) -> None:
        """Note what the model makes of the examples, while it has the stage's first weights."""

    def evaluate(self, examples: Sequence[Example]) -> TextEvalResult:
        """Without returns of its own, the rewards for whole problems are the return."""
        return TextEvalResult()


class TextPolicy(Algorithm):
    config_type: ClassVar[type[TextConfig]]
    learn_mode: ClassVar[type[TextLearn[Any]]]
    collect_mode: ClassVar[type[TextCollect[Any]]]
    eval_mode: ClassVar[type[TextEval[Any]]] = TextEval

    @staticmethod
    @abstractmethod
    def dataset_type(config: Any, task: Task) -> DatasetType: ...

    @staticmethod
    def training_texts(problem: Problem, task: Task) -> list[PromptCompletion]:
        """The texts that it reads for a problem. One that samples has none."""
        return []
