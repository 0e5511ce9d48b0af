"""Supervised Reinforcement Learning (Deng et al. 2025, arXiv:2510.25992).

An expert's solution becomes one problem for each step. The model sees the earlier steps, thinks,
and writes the next; the reward is that step's likeness to the expert's. So there is something to
learn from even where no whole attempt would ever succeed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from tiltyard.core.config import lower_case
from tiltyard.core.groups import TokenSequence
from tiltyard.policies.lm.base import TextEval, TextEvalResult, TextPolicy
from tiltyard.policies.lm.clipped import ClippedConfig, ClippedLearn
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.policies.lm.sampled import SampledCollect, SampledCommand
from tiltyard.policies.lm.solving import record
from tiltyard.tasks.interface import DatasetType, Episode, Example, Score, Task, turn_text


class SRLConfig(ClippedConfig):
    kl_penalty_target: float = Field(0.03, gt=0)
    credit: Annotated[Literal["all", "action"], BeforeValidator(lower_case)] = "all"


class SRLCollect(SampledCollect[SRLConfig]):
    need = "steps"

    def score(self, episodes: Sequence[Episode]) -> list[Score]:
        return self.task.score_steps(episodes)

    def passages(self, played: SampledEpisode, score: Score) -> list[TokenSequence]:
        """A reply in a bad format has no action, and answers for all of its tokens."""
        if self.config.credit == "all":
            return played.turns
        (turn,) = played.turns
        first = self.chat.token_at(played.episode.prompt, turn.tokens.tolist(), score.action_start)
        return [replace(turn, credited=np.arange(len(turn.tokens)) >= first)]


class SRLEval(TextEval[SRLConfig]):
    @classmethod
    def metric_names(cls, task: Task) -> list[str]:
        return task.metric_names("steps")

    def evaluate(self, examples: Sequence[Example]) -> TextEvalResult:
        task, verdict = self.task, TextEvalResult()
        problems = task.problems(examples, "steps")
        for group in self.writer.generate(task, problems, [0], np.random.default_rng(0)):
            episode = group[0].episode
            expert = turn_text(task.demonstration(episode.problem)[0][1]).partition("</think>")[2]
            record(verdict, group, task.score_steps([episode]), expert)
        return verdict


class SRL(TextPolicy):
    config_type = SRLConfig
    learn_mode = ClippedLearn
    collect_mode = SRLCollect
    eval_mode = SRLEval
    command_mode = SampledCommand

    @staticmethod
    def dataset_type(config: SRLConfig, task: Task) -> DatasetType:
        return "steps"
