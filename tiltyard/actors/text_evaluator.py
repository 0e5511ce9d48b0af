"""The evaluator for a text task, which scores the same held-out problems each time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

import torch
from pydantic import Field

from tiltyard.actors.evaluator import BaseEvalConfig, Evaluation
from tiltyard.core import seeds
from tiltyard.core.errors import RunFailed
from tiltyard.core.payloads import Broadcast, Tally, Weights
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.base import TextEvalResult, TextPolicy
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.tasks.interface import Example, Problem
from tiltyard.tasks.task import TextTask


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
        self._seed = seed
        is_compared = self._mode.uses_reference and not self._has_only_answers
        self._pending_reference = reference if is_compared else None

    def evaluate(self, broadcast: Broadcast | None) -> TextEvaluation:
        """Score the broadcast weights. Given None, a new evaluator scores the untouched model."""
        examples, network = self._examples, self._generator.network
        if self._pending_reference is not None:
            first = {name: torch.tensor(array) for name, array in self._pending_reference.items()}
            with network.use_weights(first):
                self._mode.score_reference(examples)
            self._pending_reference = None
        if broadcast is not None:
            write_weights(network, broadcast.weights)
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
        for samples in self._generator.generate(task, problems, temperatures, rng):
            scores = task.score_outcomes([sample.episode for sample in samples])
            result.add(samples, scores, samples[0].episode.problem.example.answer)
            passed = sum(score.metrics["success_rate"] == 1 for score in scores[1:])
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
