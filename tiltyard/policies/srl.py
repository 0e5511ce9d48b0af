"""Supervised Reinforcement Learning (Deng et al. 2025, arXiv:2510.25992).

SRL has something to learn from even where the model never solves a whole problem. It is GRPO, with
the update of `grpo.py`, on other prompts and another reward:

- Step-wise prompts. An expert's solution of N steps becomes N problems. Each prompt has the
  question and the expert's earlier steps, and the model replies `<think>...</think> next step`.
  `tasks/step_prompts.py` has the wording.
- The similarity reward. The thought is free. The step earns difflib's ratio 2M / T to the expert's,
  from 0 to 1, and a reply in another form earns -1. `tasks/step_rewards.py` computes it, and a
  variant for steps that are JSON actions.
- The variance filter. A group whose rewards have a deviation below `min_reward_std` is dropped and
  replaced. This is RLVR's dynamic sampling, which `SRLCollect` inherits.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from tiltyard.core.config import lower_case
from tiltyard.core.payloads import TokenSequence
from tiltyard.core.schedules import NonNegative
from tiltyard.policies.lm.base import TextEval, TextEvalResult
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.policies.objectives import Aggregation
from tiltyard.policies.rlvr import RLVR, RLVRCollect, RLVRConfig
from tiltyard.tasks.interface import DatasetType, Episode, Example, Score, Task, turn_text


class SRLConfig(RLVRConfig):
    """The `policy.*` keys of SRL."""

    # RLVR's defaults cut the thought short, and settle on a step that only looks like the expert's.
    lr: NonNegative = 1e-4
    loss_aggregation: Annotated[Aggregation, BeforeValidator(lower_case)] = "token"
    kl_penalty_target: float = Field(0.03, gt=0)
    credit: Annotated[Literal["all", "action"], BeforeValidator(lower_case)] = "all"


class SRLCollect(RLVRCollect):
    """Samples a group of next steps for each prompt, and rewards their similarity."""

    config: SRLConfig
    dataset_type = "steps"

    def score(self, episodes: Sequence[Episode]) -> list[Score]:
        return self.task.score_steps(episodes)

    def sequences(self, sample: SampledEpisode, score: Score) -> list[TokenSequence]:
        """Return the reply's tokens. With `credit=action`, the thought's get no advantage.

        A malformed reply has no action, so all of its tokens answer for its reward.
        """
        if self.config.credit == "all":
            return sample.turns
        (turn,) = sample.turns
        first = self.chat.token_at(sample.episode.prompt, turn.tokens.tolist(), score.action_start)
        return [replace(turn, reward_mask=np.arange(len(turn.tokens)) >= first)]


class SRLEval(TextEval[SRLConfig]):
    """Scores one greedy reply to each step of the held-out solutions."""

    @classmethod
    def metric_names(cls, task: Task) -> list[str]:
        return task.metric_names("steps")

    def evaluate(self, examples: Sequence[Example]) -> TextEvalResult:
        task, result = self.task, TextEvalResult()
        problems = task.problems(examples, "steps")
        for samples in self.generator.generate(task, problems, [0], np.random.default_rng(0)):
            episode = samples[0].episode
            expert = turn_text(task.demonstration(episode.problem)[0][1]).partition("</think>")[2]
            result.add(samples, task.score_steps([episode]), expert)
        return result


class SRL(RLVR):
    """GRPO on single steps of an expert's solutions, with the similarity reward."""

    config_type = SRLConfig
    collect_mode = SRLCollect
    eval_mode = SRLEval

    @staticmethod
    def dataset_type(config: SRLConfig, task: Task) -> DatasetType:
        return "steps"
