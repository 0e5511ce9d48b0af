"""Reinforcement learning with verifiable rewards.

The model samples a group of completions for each prompt, and the task rewards their outcomes.
`grpo.py` has the update. `RLVRCollect` has dynamic sampling and deals with completions that are too
long. `GRPOCommand` adapts `kl_coef`, checks the first groups, and ends a run that has nothing to
learn from. SRL uses all three.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from statistics import pstdev
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from tiltyard.core.payloads import Alert, Completion, Group, Metrics, Tally, TokenSequence
from tiltyard.core.schedules import Counters
from tiltyard.policies import diagnosis, objectives
from tiltyard.policies.command_modes import KLCommand
from tiltyard.policies.grpo import GRPOConfig, GRPOLearn, advantages_of
from tiltyard.policies.lm.base import ScoredGroup, TextCollect, TextPolicy, TextRollout
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.policies.user_objectives import UserAdvantage
from tiltyard.tasks.interface import DatasetType, Episode, Problem, Score

# "Recent" spans at least so many updates and groups, and fewer until a group has been kept.
_PATIENCE, _FIRST_PATIENCE = (10, 200), (3, 32)


class RLVRConfig(GRPOConfig):
    """The `policy.*` keys of RLVR: those of the update, and those of sampling."""

    min_reward_std: float = Field(0.01, ge=0)
    refills: int = Field(1, ge=0, le=100)
    mask_cut_off: bool = False
    overlong_penalty: float = Field(0.0, ge=0)
    overlong_buffer: float = Field(0.2, ge=0, le=1)  # a share of the token limit

    @model_validator(mode="after")
    def _check_cut_off(self) -> Self:
        if self.ignore_end and (self.mask_cut_off or self.overlong_penalty):
            given = "mask_cut_off" if self.mask_cut_off else "overlong_penalty"
            raise ValueError(
                f"ignore_end=true cuts off every completion, so {given} would apply to them all. "
                "Give only one of the two"
            )
        return self

    @property
    def rounds(self) -> int:
        return 1 + self.refills


class RLVRCollect(TextCollect[RLVRConfig]):
    """Samples and scores groups, with dynamic sampling (DAPO, arXiv:2503.14476).

    A group whose rewards hardly vary has no advantages to learn from. It is dropped, and a new
    problem takes its place, up to `refills` times.
    """

    samples = True
    dataset_type: ClassVar[DatasetType] = "outcome"

    def score(self, episodes: Sequence[Episode]) -> list[Score]:
        """Return each episode's reward."""
        return self.task.score_outcomes(episodes)

    def sequences(self, sample: SampledEpisode, score: Score) -> list[TokenSequence]:
        """Return the tokens to train on, one sequence for each turn."""
        return sample.turns

    def collect(self, problems: Iterator[Problem], groups: int) -> TextRollout:
        assert self.generator is not None
        names = self.task.metric_names(self.dataset_type)
        rollout = TextRollout(Tally([*names, "cut_off", "unscored", "dropped_groups"]))
        temperatures = [self.config.temperature] * self.config.group_size
        checksum = self.generator.checksum()
        for _ in range(self.config.rounds):
            if batch := list(islice(problems, groups - len(rollout.groups))):
                sampled = self.generator.generate(self.task, batch, temperatures, self.rng)
                episodes = [sample.episode for samples in sampled for sample in samples]
                began = time.perf_counter()
                scores = iter(self.score(episodes))
                rollout.scoring_seconds += time.perf_counter() - began
                for samples in sampled:
                    self._add_group(rollout, samples, list(islice(scores, len(samples))), checksum)
        return rollout

    def _add_group(
        self,
        rollout: TextRollout,
        group: list[SampledEpisode],
        scores: list[Score],
        checksum: int | None,
    ) -> None:
        kept = []
        for sample, score in zip(group, scores, strict=True):
            unscored = score.reward is None
            rollout.tally.add({**score.metrics, "cut_off": sample.cut_off, "unscored": unscored})
            if score.reward is not None:
                kept.append(self._completion(sample, score, checksum))
        dropped = self._is_dropped(kept)
        if not dropped:
            if self._user_advantage:
                pairs = zip(group, scores, strict=True)
                scored = [(sample, score) for sample, score in pairs if score.reward is not None]
                kept = self._with_user_advantages(self._user_advantage, kept, scored, rollout.tally)
            rollout.groups.append(kept)
        advantages = iter(self._advantages([] if dropped else kept))
        each = [None if score.reward is None else next(advantages, None) for score in scores]
        rollout.scored.append(ScoredGroup(group, scores, each, dropped))
        rollout.tally.add({"dropped_groups": dropped})
        rollout.steps += len(group)
        rollout.returns += [completion.reward for completion in kept]
        rollout.lengths += [sample.length for sample in group]

    def _advantages(self, group: Group) -> list[float | None]:
        """Return what the learner will train each completion on, where that is one number."""
        if not group or self.config.advantage == "value":
            return []
        given = [one.advantage for one in group if one.advantage is not None]
        pairs = zip(group, given or advantages_of(group, self.config), strict=True)
        return [None if one.masked or each.ndim else float(each) for one, each in pairs]

    @cached_property
    def _user_advantage(self) -> UserAdvantage | None:
        return self.config.user_advantage()

    def _with_user_advantages(
        self,
        function: UserAdvantage,
        group: Group,
        scored: Sequence[tuple[SampledEpisode, Score]],
        tally: Tally,
    ) -> Group:
        """The advantages travel with the group, so those that are saved are those trained on."""
        episodes = [sample.episode for sample, _ in scored]
        metrics, lengths = [score.metrics for _, score in scored], [one.length for one in group]
        names = dict.fromkeys(name for each in metrics for name in each)
        arguments = {
            "rewards": np.array([one.reward - one.penalty for one in group], float),
            "advantages": advantages_of(group, self.config).astype(float),
            "scores": {name: np.array([one.get(name) for one in metrics], float) for name in names},
            "lengths": np.array(lengths),
            "cut_off": np.array([sample.cut_off for sample, _ in scored]),
            "completions": ["\n".join(reply.text for reply in one.replies) for one in episodes],
            "completion_ids": [
                np.concatenate([seq.tokens[seq.loss_mask] for seq in one.sequences])
                for one in group
            ],
            "log_probs": [
                np.concatenate([seq.log_probs[seq.loss_mask] for seq in one.sequences])
                for one in group
            ],
            "row": dict(episodes[0].problem.example.columns),
        }
        pairs = zip(group, function(arguments, lengths, tally), strict=True)
        return [replace(completion, advantage=advantage) for completion, advantage in pairs]

    def _completion(self, sample: SampledEpisode, score: Score, checksum: int | None) -> Completion:
        assert score.reward is not None
        return replace(
            Completion.of(self.sequences(sample, score), score.reward, checksum),
            penalty=self.config.overlong_penalty * self._overlong_share(sample),
            masked=self.config.mask_cut_off and sample.cut_off,
        )

    def _overlong_share(self, sample: SampledEpisode) -> float:
        """Each turn has its own token limit, and the turn that came nearest to it counts."""
        if sample.cut_off:
            return 1.0
        config, shares = self.config, []
        for turn in sample.turns:
            limit = min(config.max_new_tokens, self.chat.max_tokens - len(turn.prompt))
            buffer = config.overlong_buffer * limit
            shares.append(objectives.overlong_penalty(len(turn.tokens), limit, buffer))
        return max(shares)

    def _is_dropped(self, group: Group) -> bool:
        """The task's own rewards decide, or a group of failures would be kept for its lengths."""
        if all(completion.masked for completion in group):
            return True
        deviation = pstdev(completion.reward for completion in group)
        is_compared = self.config.advantage != "value" and self.config.group_size > 1
        return is_compared and deviation < self.config.min_reward_std


class GRPOCommand(KLCommand):
    """Adapts `kl_coef`, checks a run's first groups, and ends one in which nearly all are dropped.

    Its memory has the counts of the `first` groups while the check lasts, those of the `recent`
    ones, and the names of the findings that it has `told`.
    """

    fallbacks: ClassVar[Mapping[str, str]] = {"clip_high": "clip"}
    advice: Mapping[str, str] = diagnosis.ADVICE

    def observe(self, metrics: Metrics) -> None:
        super().observe(metrics)
        memory, counts = self.memory, diagnosis.count_update(metrics, self.config.group_size)
        if "first" in memory or "recent" not in memory:
            memory["first"] = diagnosis.add_counts([memory.get("first", {}), counts])
        memory["has_kept"] = memory.get("has_kept") or metrics["dropped_groups"] != 1
        updates, groups = _PATIENCE if memory["has_kept"] else _FIRST_PATIENCE
        # An older run's checkpoint has fewer kinds of counts, so its patience begins again.
        recent = [old for old in memory.get("recent", []) if old.keys() == counts.keys()] + [counts]
        while len(recent) > updates and sum(part["groups"] for part in recent[1:]) >= groups:
            recent.pop(0)
        total = diagnosis.add_counts(recent)
        is_futile = total["dropped"] / total["groups"] >= diagnosis.NEARLY_ALL_GROUPS
        if len(recent) >= updates and total["groups"] >= groups and is_futile:
            masks = self.config.mask_cut_off
            self.ending = diagnosis.explain_ending(total, self.advice, masks_cut_off=masks)
            recent = []  # A resumed run gets the same patience again.
        memory["recent"] = recent

    def alerts(self, counters: Counters) -> list[Alert]:
        memory, advice, has_ending = self.memory, self.advice, bool(self.ending)
        if first := memory.get("first"):
            is_last = counters.progress >= 1
            found = diagnosis.check_start(first, advice, is_last=is_last, has_ending=has_ending)
            if has_ending or diagnosis.has_seen(first, diagnosis.OUTCOME_GROUPS):
                del memory["first"]
        else:
            found = diagnosis.check_later(memory["recent"], advice)
        told = memory.get("told", ())
        memory["told"] = sorted({*told, *found})
        return [alert for name, alert in found.items() if name not in told]


class RLVR(TextPolicy):
    """GRPO on whole problems, with the task's outcome reward."""

    config_type = RLVRConfig
    learn_mode = GRPOLearn
    collect_mode = RLVRCollect
    command_mode = GRPOCommand

    @staticmethod
    def prepare(config: RLVRConfig, chat: ChatTokenizer) -> RLVRConfig:
        config.user_advantage()
        config.user_loss()
        return config
