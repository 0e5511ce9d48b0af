"""The evaluator for a text task: the same held-out problems each time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

import torch
from pydantic import Field

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core import seeds
from tiltyard.core.config import Section
from tiltyard.core.errors import RunFailed
from tiltyard.core.payloads import Broadcast, Tally, Weights
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.base import TextEvalResult, TextPolicy
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.policies.lm.solving import solve, solving_measures
from tiltyard.tasks.interface import Example
from tiltyard.tasks.task import TextTask


class TextEvalConfig(Section):
    every: int | None = Field(25, ge=1)
    episodes: int = Field(32, ge=1, le=1_000_000)  # held-out problems
    samples: int | None = Field(None, ge=0, le=1024)  # of each, for pass@k


@dataclass(frozen=True)
class TextEvaluation(Evaluation):
    success_rate: float | None  # of the greedy answers; None where nothing checks them
    answers: list[dict[str, Any]] = field(repr=False)


def metric_names(policy: type[TextPolicy], task: TextTask, config: TextEvalConfig) -> list[str]:
    solving = solving_measures(task, config.samples or 0) if task.has_reward else ["success_rate"]
    return [*solving, *policy.eval_mode.metric_names(task)]


class TextEvaluator:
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
        self._writer = TextGenerator(blueprint.network(), chat, blueprint.config, cancelled)
        self._mode = blueprint.policy.eval_mode(blueprint.config, self._task, self._writer)
        self._measures = metric_names(blueprint.policy, task, config)
        need = blueprint.policy.dataset_type(blueprint.config, task)
        self._has_answers_alone = bool(task.missing(examples[0], need))
        self._samples = config.samples or 0
        self._seed = seed
        is_compared = self._mode.uses_reference and not self._has_answers_alone
        self._unread_reference = reference if is_compared else None

    def evaluate(self, broadcast: Broadcast | None) -> TextEvaluation:
        """With no weights, a new evaluator scores the untouched model."""
        task, examples, network = self._task, self._examples, self._writer.network
        if self._unread_reference is not None:
            first = {name: torch.tensor(one) for name, one in self._unread_reference.items()}
            with network.as_it_was(first):
                self._mode.read_reference(examples)
            self._unread_reference = None
        if broadcast is not None:
            write_weights(network, broadcast.weights)
        own = TextEvalResult() if self._has_answers_alone else self._mode.evaluate(examples)
        solved = TextEvalResult()
        rng = seeds.generator(self._seed, "evaluation")
        if task.has_reward:
            solved = solve(self._writer, task, examples, self._samples, rng)
        ranked = own if own.returns else solved
        if not ranked.returns:
            raise RunFailed("The reward was None for every held-out problem, so there is no score.")
        details = Tally.merged([Tally(self._measures), solved.tally, own.tally]).means()
        return TextEvaluation(
            mean_return=fmean(ranked.returns),
            std_return=pstdev(ranked.returns),
            mean_length=fmean(ranked.lengths),
            episodes=len(examples),
            capped_episodes=solved.cut_off,
            success_rate=details["success_rate"],
            details=details,
            answers=own.answers + solved.answers,
        )

    def close(self) -> None:
        self._task.close()
