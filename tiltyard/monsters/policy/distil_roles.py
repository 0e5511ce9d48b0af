"""The roles of `distil`: a collector whose states a language model labels, and its evaluator."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tiltyard.actors.collector import Collector
from tiltyard.actors.evaluator import Evaluation, Evaluator
from tiltyard.core.payloads import Array, Broadcast, Envelope, Segment, Settings, Tally, Weights
from tiltyard.monsters.policy.game_task import GameTask
from tiltyard.monsters.policy.moves import NO_MOVE
from tiltyard.monsters.policy.verifier import check_without_playing
from tiltyard.policies.blueprint import write_weights
from tiltyard.policies.lm.blueprint import TextBlueprint
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import TextGenerator
from tiltyard.tasks.interface import Example, Problem

ILLEGAL = "teacher_violation_rate"


@dataclass(frozen=True)
class DistilTeacher:
    task: GameTask
    chat: ChatTokenizer
    blueprint: TextBlueprint
    weights: Weights


class DistilCollector(Collector):
    """Adds the column `label`: the action of the model's step, or -1 where it gives none.

    The student plays alone, so the model is asked afterwards, about a whole rollout at once.
    """

    def __init__(self, tutor: DistilTeacher, *given: Any, cancelled: Callable[[], bool]) -> None:
        self._task, self._moves = tutor.task, tutor.task.prompter.moves
        self._writer = TextGenerator(
            tutor.blueprint.network(), tutor.chat, tutor.blueprint.config, cancelled
        )
        write_weights(self._writer.network, tutor.weights)
        super().__init__(*given, cancelled=cancelled)  # type: ignore[misc]
        self._held, self._last = np.full(self._envs.rows, NO_MOVE), np.zeros(self._envs.rows, int)

    def collect(self, broadcast: Broadcast, settings: Settings) -> tuple[Envelope, Segment]:
        envelope, segment = super().collect(broadcast, settings)
        assert segment.masks is not None
        began = time.perf_counter()
        features = segment.observations[:-1]
        masks = segment.masks[:-1]
        taken = segment.actions[:, :, 0].astype(int)
        before = np.vstack([self._last, taken[:-1]])
        self._last = taken[-1]
        is_due = map(self._moves.is_due, before, features, masks)
        asked = segment.valid & np.array(list(is_due))
        steps, tally = np.full(asked.shape, NO_MOVE), Tally([ILLEGAL])
        steps[asked] = propose_moves(self._writer, self._task, features[asked], masks[asked], tally)
        labels = np.empty(asked.shape, np.int64)
        for tick in range(len(asked)):
            self._held = np.where(asked[tick], steps[tick], self._held)
            labels[tick] = self._moves.actions(self._held, masks[tick])
        columns = {"label": np.where(segment.valid, labels, NO_MOVE), "asked": asked}
        inference = envelope.seconds["inference"] + time.perf_counter() - began
        return replace(
            envelope,
            seconds={**envelope.seconds, "inference": inference},
            tally=Tally.merged([envelope.tally, tally]),
        ), replace(segment, columns={**segment.columns, **columns})


def propose_moves(
    writer: TextGenerator, task: GameTask, features: Array, masks: Array, tally: Tally
) -> list[int]:
    """An illegal step is counted as the model wrote it, and is no move."""
    problems = [Problem(Example(text), 0) for text in task.prompter.prompts(features, masks)]
    groups = writer.generate(task, problems, [0], np.random.default_rng(0))
    replies = ["".join(one.text for one in played.episode.replies) for (played,) in groups]
    findings = check_without_playing(task.prompter, replies, features, masks)
    for finding in findings:
        tally.add({ILLEGAL: finding.is_violation})
    return [one.playable_move for one in findings]


@dataclass(frozen=True)
class HeldOutSteps:
    """The planner's held-out steps, as a control policy sees them."""

    features: Array
    masks: Array
    actions: Array


class DistilEvaluator(Evaluator):
    """Its `similarity` is the share of those steps on which it takes the planner's own action."""

    def __init__(
        self, moments: HeldOutSteps | None, *given: Any, cancelled: Callable[[], bool]
    ) -> None:
        super().__init__(*given, cancelled=cancelled)  # type: ignore[misc]
        self._moments = moments

    @torch.no_grad()
    def evaluate(self, broadcast: Broadcast) -> Evaluation:
        evaluation, alike = super().evaluate(broadcast), None
        if moments := self._moments:
            own = self._mode.act(moments.features.copy(), moments.masks)[:, 0]
            alike = float((own == moments.actions).mean())
        return replace(evaluation, details={"similarity": alike} | evaluation.details)
