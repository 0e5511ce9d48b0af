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
from tiltyard.core.groups import Passage
from tiltyard.policies.lm.base import TextEval, TextPolicy, Verdict
from tiltyard.policies.lm.clipped import ClippedConfig, ClippedLearn
from tiltyard.policies.lm.sampled import SampledCollect, SampledCommand
from tiltyard.policies.lm.solving import record
from tiltyard.policies.lm.writer import Played
from tiltyard.tasks.interface import Episode, Example, Need, Score, Task, text_of


class SRLConfig(ClippedConfig):
    kl_penalty_target: float = Field(0.03, gt=0)
    credit: Annotated[Literal["all", "action"], BeforeValidator(lower_case)] = "all"


class SRLCollect(SampledCollect[SRLConfig]):
    need = "steps"

    def score(self, episodes: Sequence[Episode]) -> list[Score]:
        return self.task.score_steps(episodes)

    def passages(self, played: Played, score: Score) -> list[Passage]:
        """A reply in a bad format has no action, and answers for all of its tokens."""
        if self.config.credit == "all":
            return played.turns
        (turn,) = played.turns
        first = self.chat.token_at(played.episode.prompt, turn.tokens.tolist(), score.action_start)
        return [replace(turn, credited=np.arange(len(turn.tokens)) >= first)]


class SRLEval(TextEval[SRLConfig]):
    @classmethod
    def measures(cls, task: Task) -> list[str]:
        return task.part_names("steps")

    def evaluate(self, examples: Sequence[Example]) -> Verdict:
        task, verdict = self.task, Verdict()
        problems = task.problems(examples, "steps")
        for group in self.writer.play(task, problems, [0], np.random.default_rng(0)):
            episode = group[0].episode
            expert = text_of(task.demonstration(episode.problem)[0][1]).partition("</think>")[2]
            record(verdict, group, task.score_steps([episode]), expert)
        return verdict


class SRL(TextPolicy):
    config_type = SRLConfig
    learn_mode = ClippedLearn
    collect_mode = SRLCollect
    eval_mode = SRLEval
    command_mode = SampledCommand

    @staticmethod
    def need(config: SRLConfig, task: Task) -> Need:
        return "steps"
