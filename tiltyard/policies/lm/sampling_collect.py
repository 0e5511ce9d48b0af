"""The plain collect mode of a policy that learns from its own completions."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from tiltyard.core.payloads import Completion, Tally
from tiltyard.policies.lm.base import ScoredGroup, TextCollect, TextRollout
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.tasks.interface import Problem, Score

_Config = TypeVar("_Config", bound=TextConfig)


class SamplingCollect(TextCollect[_Config]):
    """Samples a group for each prompt, and scores it if `uses_rewards`. Equal rewards are kept."""

    samples = True

    def collect(self, problems: Iterator[Problem], groups: int) -> TextRollout:
        assert self.generator is not None
        names = [*self.task.metric_names("outcome"), "unscored"] if self.uses_rewards else []
        rollout = TextRollout(Tally([*names, "cut_off"]))
        temperatures = [self.config.temperature] * self.config.steps_per_problem
        batch = list(islice(problems, groups))
        sampled = self.generator.generate(self.task, batch, temperatures, self.rng)
        episodes = [sample.episode for samples in sampled for sample in samples]
        began = time.perf_counter()
        unscored = [Score(None, {})] * len(episodes)
        scores = iter(self.task.score_outcomes(episodes) if self.uses_rewards else unscored)
        rollout.scoring_seconds = time.perf_counter() - began
        for samples in sampled:
            self._add_group(rollout, samples, list(islice(scores, len(samples))))
        return rollout

    def _add_group(
        self, rollout: TextRollout, samples: list[SampledEpisode], scores: list[Score]
    ) -> None:
        group = []
        for sample, score in zip(samples, scores, strict=True):
            is_unscored = score.reward is None if self.uses_rewards else None
            rollout.tally.add({**score.metrics, "cut_off": sample.cut_off, "unscored": is_unscored})
            rollout.returns += [] if score.reward is None else [score.reward]
            if sample.turns and not is_unscored:
                group.append(self._completion(sample, score))
        rollout.groups += [group] if group else []
        rollout.scored.append(ScoredGroup(samples, scores, [None] * len(samples), not group))
        rollout.steps += len(samples)
        rollout.lengths += [sample.length for sample in samples]

    def _completion(self, sample: SampledEpisode, score: Score) -> Completion:
        return Completion.of(sample.turns, score.reward or 0.0)
