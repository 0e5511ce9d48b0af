"""What SRL and RLVR share around the update: sampling groups, and stopping when none is of use."""

import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import pstdev
from typing import ClassVar, Generic, TypeVar

from tiltyard.core.groups import Completion, TokenSequence
from tiltyard.core.payloads import Ending, Metrics, Tally
from tiltyard.policies.kl_controller import KLCommand
from tiltyard.policies.lm.base import TextCollect, TextRollout
from tiltyard.policies.lm.clipped import ClippedConfig
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.tasks.interface import DatasetType, Episode, Problem, Score

Config = TypeVar("Config", bound=ClippedConfig)

NEARLY_ALL = 0.98
# The updates and the groups to look back over: fewer while none has ever been kept.
PATIENCE, FIRST_PATIENCE = (10, 200), (3, 32)
SOLVED = 0.9


class SampledCollect(TextCollect[Config], Generic[Config]):
    samples = True
    need: ClassVar[DatasetType]

    @abstractmethod
    def score(self, episodes: Sequence[Episode]) -> list[Score]: ...

    def passages(self, played: SampledEpisode, score: Score) -> list[TokenSequence]:
        return played.turns

    def collect(self, problems: Iterator[Problem], groups: int) -> TextRollout:
        """A dropped group gives its place to another problem, `refills` times."""
        assert self.writer is not None
        names = [*self.task.metric_names(self.need), "cut_off", "unscored", "dropped_groups"]
        rollout = TextRollout(Tally(names))
        temperatures = [self.config.temperature] * self.config.group_size
        weights = self.writer.network.checksum()
        for _ in range(self.config.rounds):
            if wanted := list(islice(problems, groups - len(rollout.groups))):
                played = self.writer.generate(self.task, wanted, temperatures, self.rng)
                began = time.perf_counter()
                scores = iter(self.score([one.episode for group in played for one in group]))
                rollout.scoring_seconds += time.perf_counter() - began
                for group in played:
                    self._add(rollout, group, list(islice(scores, len(group))), weights)
        return rollout

    def _add(
        self, rollout: TextRollout, group: list[SampledEpisode], scores: list[Score], weights: int
    ) -> None:
        attempts = []
        for played, score in zip(group, scores, strict=True):
            unscored = score.reward is None
            rollout.tally.add({**score.metrics, "cut_off": played.cut_off, "unscored": unscored})
            if score.reward is not None:
                attempts.append(Completion.of(self.passages(played, score), score.reward, weights))
        rewards = [attempt.reward for attempt in attempts]
        compared = self.config.advantage == "group"
        dropped = not rewards or (compared and pstdev(rewards) < self.config.min_reward_std)
        rollout.tally.add({"dropped_groups": dropped})
        rollout.groups += [] if dropped else [attempts]
        rollout.steps += len(group)
        rollout.returns += rewards
        rollout.lengths += [played.length for played in group]


class SampledCommand(KLCommand):
    """Ends a run whose groups are nearly all dropped. It has failed, unless they are solved."""

    def observe(self, metrics: Metrics) -> None:
        super().observe(metrics)
        self.memory["has_kept"] = self.memory.get("has_kept") or metrics["dropped_groups"] != 1
        updates, groups = PATIENCE if self.memory["has_kept"] else FIRST_PATIENCE
        recent = [*self.memory.get("recent", []), _outcome(metrics, self.config.group_size)]
        while len(recent) > updates and sum(one["groups"] for one in recent[1:]) >= groups:
            recent.pop(0)
        total = {name: sum(one[name] for one in recent) for name in recent[0]}
        dropped, solved = total["dropped"] / total["groups"], total["solved"] / total["groups"]
        if len(recent) >= updates and total["groups"] >= groups and dropped >= NEARLY_ALL:
            what = f"{dropped:.0%} of the last {total['groups']:.0f} groups were dropped"
            self.ending = _ending(what, solved, metrics)
            recent = []  # a resume gets the same patience again
        self.memory["recent"] = recent


def _outcome(metrics: Metrics, group_size: int) -> dict[str, float]:
    """Of one update, counted in groups."""
    groups = (metrics["steps"] or 0) / group_size
    solved = metrics.get("success_rate") or metrics.get("exact_match") or 0
    dropped = metrics["dropped_groups"] or 0
    return {"groups": groups, "dropped": dropped * groups, "solved": solved * groups}


def _ending(what: str, solved: float, metrics: Metrics) -> Ending:
    if solved >= SOLVED:
        return Ending(f"{what}, as the model solves them. To gain more, give it harder problems.")
    if (metrics["unscored"] or 0) > 0.5:
        advice = "The reward is mostly None: check it with `tiltyard data check`."
    elif (metrics["cut_off"] or 0) > 0.5:
        advice = "Most completions are cut off: raise policy.max_new_tokens"
        advice += (
            ", or teach the format first (the recipe sft-srl-rlvr)."
            if "well_formed" in metrics
            else "."
        )
    elif (metrics.get("well_formed", 1) or 0) < 0.1:
        advice = (
            "The model does not close its thought with </think> and then write a step. Teach it "
            "that first (the recipe sft-srl-rlvr), or give task.step_prefill='<think></think>'."
        )
    else:
        advice = (
            "Check the reward with `tiltyard data check`. If the problems are too hard, warm up "
            "with sft or srl first; if the attempts are all alike, raise policy.temperature."
        )
    cause = "since their attempts all earned about the same, so there is nothing to learn from."
    return Ending(f"{what}, {cause} {advice}", failed=True)
