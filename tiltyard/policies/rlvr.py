"""Reinforcement learning with verifiable rewards, by GRPO (Shao et al. 2024, arXiv:2402.03300).

The model attempts a whole problem, in one turn or several, and the task checks the outcome.
"""

from collections.abc import Sequence

from tiltyard.core.schedules import NonNegative
from tiltyard.policies.lm.base import TextPolicy
from tiltyard.policies.lm.clipped import ClippedConfig, ClippedLearn
from tiltyard.policies.lm.sampled import SampledCollect, SampledCommand
from tiltyard.tasks.interface import DatasetType, Episode, Score, Task


class RLVRConfig(ClippedConfig):
    entropy_coef: NonNegative = 0.01


class RLVRCollect(SampledCollect[RLVRConfig]):
    need = "outcome"

    def score(self, episodes: Sequence[Episode]) -> list[Score]:
        return self.task.score_outcomes(episodes)


class RLVR(TextPolicy):
    config_type = RLVRConfig
    learn_mode = ClippedLearn
    collect_mode = RLVRCollect
    command_mode = SampledCommand

    @staticmethod
    def dataset_type(config: RLVRConfig, task: Task) -> DatasetType:
        return "outcome"
