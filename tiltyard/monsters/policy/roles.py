"""The roles in which a language model plays a game.

It is evaluated on whole fights and on the planner's steps, and it labels a student's states for
`distil`, whose own evaluator is here too.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, pstdev, pvariance
from typing import Any

import numpy as np
import torch

from tiltyard.actors.collector import Collector
from tiltyard.actors.evaluator import Evaluation, Evaluator
from tiltyard.actors.text import TextEvalConfig, TextEvaluation
from tiltyard.core import seeds
from tiltyard.core.payloads import (
    Array,
    Broadcast,
    Envelope,
    PoolDraw,
    Segment,
    Settings,
    Tally,
    Weights,
)
from tiltyard.monsters.policy.game_task import GameTask
from tiltyard.monsters.policy.moves import NO_MOVE
from tiltyard.monsters.policy.verifier import check_replies
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.base import REPORTED_PROBLEMS, TextEvalResult
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.policies.lm.sampler import GreedyCache, LocalSampler
from tiltyard.tasks.interface import Example, Problem

STEPS_PER_FIGHT = 4  # This many held-out steps are compared for each of `eval.episodes`.
_AT_ONCE = 1024
ILLEGAL = "teacher_violation_rate"


def game_metric_names(task: GameTask) -> list[str]:
    """Return the names of the metrics that `GameEvaluator` reports."""
    return [*task.metric_names("steps"), "reward_variance", *task.metric_names("outcome")]


def _with_new_cache(generator: TextGenerator) -> TextGenerator:
    """A prompt's facts are rounded, so many states have the same prompt."""
    sampler = LocalSampler(generator.network, generator.config, generator.cancelled)
    return replace(generator, sampler=GreedyCache(sampler))


class _FightEvaluation(TextEvaluation):
    _wording = "fights, with answers", "tokens", "policy.max_new_tokens"


class GameEvaluator:
    """Scores a language model on whole fights, and on the planner's held-out steps.

    The return is the verifier's reward, for the same fights as a control policy with this seed.
    """

    def __init__(
        self,
        task: GameTask,
        steps: Sequence[Example],
        chat: ChatTokenizer,
        blueprint: TextBlueprint,
        config: TextEvalConfig,
        seed: int,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._task, first = task.open(cancelled), seeds.first_evaluation_seed(seed)
        self._steps = steps
        self._fights = task.fights(range(first, first + config.episodes))
        self._generator = TextGenerator(blueprint.network(), chat, blueprint.config, cancelled)

    def evaluate(self, broadcast: Broadcast | None, steps: int = 0) -> TextEvaluation:
        """Evaluate the broadcast weights, or the model as it was loaded if there are none."""
        if broadcast is not None:
            write_weights(self._generator.network, broadcast.weights)
        self._generator = _with_new_cache(self._generator)
        by_step, fights = self._score(self._steps), self._score(self._fights)
        tallies = [Tally(game_metric_names(self._task)), by_step.tally, fights.tally]
        details = Tally.merged(tallies).means()
        return _FightEvaluation(
            mean_return=fmean(fights.returns),
            std_return=pstdev(fights.returns),
            mean_length=fmean(fights.lengths),
            episodes=len(self._fights),
            capped_episodes=fights.cut_off,
            success_rate=details["success_rate"],
            details=details | {"reward_variance": pvariance(fights.returns)},
            answers=by_step.answers + fights.answers[: REPORTED_PROBLEMS // 3],
        )

    def _score(self, examples: Sequence[Example]) -> TextEvalResult:
        task, result = self._task, TextEvalResult()
        for first in range(0, len(examples), _AT_ONCE):
            problems = task.problems(examples[first : first + _AT_ONCE], "steps")
            groups = self._generator.generate(task, problems, [0], np.random.default_rng(0))
            scorer = task.score_outcomes if problems[0].step is None else task.score_steps
            scores = scorer([played.episode for (played,) in groups])
            for problem, group, score in zip(problems, groups, scores, strict=True):
                expected = [step.text for step in problem.example.steps]
                result.add(group, [score], expected[0] if expected else None)
        return result

    def close(self) -> None:
        """Close the games that the task has opened."""
        self._task.close()


@dataclass(frozen=True)
class DistilTeacher:
    """The trained language model that labels the student's states, with its task."""

    task: GameTask
    chat: ChatTokenizer
    blueprint: TextBlueprint
    weights: Weights


class DistilCollector(Collector):
    """A collector that adds the column `label`: the teacher's action, or -1 if it gives none.

    The student plays alone, and the teacher is asked afterwards about the whole rollout at once.
    """

    def __init__(self, teacher: DistilTeacher, *args: Any, cancelled: Callable[[], bool]) -> None:
        self._task, self._moves = teacher.task, teacher.task.prompter.moves
        network, config = teacher.blueprint.network(), teacher.blueprint.config
        self._generator = _with_new_cache(TextGenerator(network, teacher.chat, config, cancelled))
        write_weights(self._generator.network, teacher.weights)
        super().__init__(*args, cancelled=cancelled)  # type: ignore[misc]
        self._held, self._last = np.full(self._envs.rows, NO_MOVE), np.zeros(self._envs.rows, int)

    def collect(
        self, broadcast: Broadcast, settings: Settings, draw: PoolDraw | None = None
    ) -> tuple[Envelope, Segment]:
        envelope, segment = super().collect(broadcast, settings, draw)
        assert segment.masks is not None
        began = time.perf_counter()
        features, masks = segment.observations[:-1], segment.masks[:-1]
        taken = segment.actions[:, :, 0].astype(int)
        before = np.vstack([self._last, taken[:-1]])
        self._last = taken[-1]
        is_due = map(self._moves.is_due, before, features, masks)
        asked = segment.valid & np.array(list(is_due))
        steps, tally = np.full(asked.shape, NO_MOVE), Tally([ILLEGAL])
        steps[asked] = propose_moves(
            self._generator, self._task, features[asked], masks[asked], tally
        )
        labels = np.empty(asked.shape, np.int64)
        for tick in range(len(asked)):
            self._held = np.where(asked[tick], steps[tick], self._held)
            labels[tick] = self._moves.actions(self._held, masks[tick])
        columns = {"label": np.where(segment.valid, labels, NO_MOVE), "asked": asked}
        inference = envelope.seconds["inference"] + time.perf_counter() - began
        seconds = {**envelope.seconds, "inference": inference}
        envelope = replace(envelope, seconds=seconds, tally=Tally.merged([envelope.tally, tally]))
        return envelope, replace(segment, columns={**segment.columns, **columns})


def propose_moves(
    generator: TextGenerator, task: GameTask, features: Array, masks: Array, tally: Tally
) -> list[int]:
    """Return the model's move in each state. An illegal step is tallied, and gives `NO_MOVE`."""
    problems = [Problem(Example(text), 0) for text in task.prompter.prompts(features, masks)]
    groups = generator.generate(task, problems, [0], np.random.default_rng(0))
    replies = ["".join(reply.text for reply in played.episode.replies) for (played,) in groups]
    checks = check_replies(task.prompter, replies, features, masks)
    for check in checks:
        tally.add({ILLEGAL: check.is_violation})
    return [check.playable_move for check in checks]


@dataclass(frozen=True)
class HeldOutSteps:
    """The planner's held-out steps, as a control policy observes them."""

    features: Array
    masks: Array
    actions: Array


class DistilEvaluator(Evaluator):
    """An evaluator that adds `similarity`: how often the student takes the planner's action."""

    def __init__(
        self, held_out: HeldOutSteps | None, *args: Any, cancelled: Callable[[], bool]
    ) -> None:
        super().__init__(*args, cancelled=cancelled)  # type: ignore[misc]
        self._held_out = held_out

    @torch.no_grad()
    def evaluate(self, broadcast: Broadcast) -> Evaluation:
        evaluation, similarity = super().evaluate(broadcast), None
        if held_out := self._held_out:
            actions = self._mode.act(held_out.features.copy(), held_out.masks)[:, 0]
            similarity = float((actions == held_out.actions).mean())
        return replace(evaluation, details={"similarity": similarity} | evaluation.details)
