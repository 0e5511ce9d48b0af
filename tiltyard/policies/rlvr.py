"""Reinforcement learning with verifiable rewards, by GRPO (Shao et al. 2024, arXiv:2402.03300).

The model samples a group of completions for each prompt, and the task rewards their outcomes.

    A    = (reward - the group's mean) / the group's deviation
    r    = a token's probability now / its probability when it was sampled
    loss = -min(r A, clip(r, 1 - clip, 1 + clip) A) - entropy_coef entropy + kl_coef KL

The KL is to the model as the stage began, and the loss is the mean over the update's tokens.
`GRPOLearn` has the advantages, the loss and the epochs. `RLVRCollect` has dynamic sampling, and
`GRPOCommand` adapts `kl_coef` and ends a run that has nothing to learn from. SRL uses all three.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import pstdev
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor

from tiltyard.core.config import lower_case
from tiltyard.core.payloads import (
    Array,
    Completion,
    Ending,
    Group,
    Metrics,
    Settings,
    Tally,
    TokenSequence,
)
from tiltyard.core.schedules import NonNegative, Probability
from tiltyard.policies import objectives
from tiltyard.policies.base import Stateful
from tiltyard.policies.command_modes import KLCommand
from tiltyard.policies.lm.base import TextCollect, TextLearn, TextPolicy, TextRollout
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.generator import SampledEpisode
from tiltyard.policies.lm.network import ReferenceModel, token_counts
from tiltyard.policies.networks.normalisers import RunningMoments
from tiltyard.tasks.interface import DatasetType, Episode, Problem, Score, Task

_REWARD_CLIP = 5.0  # in deviations, with advantage=value
_MOST_DROPPED, _SOLVED = 0.98, 0.9  # shares of the recent groups
# "Recent" spans at least so many updates and groups, and fewer until a group has been kept.
_PATIENCE, _FIRST_PATIENCE = (10, 200), (3, 32)


class RLVRConfig(TextConfig):
    """The `policy.*` keys of RLVR."""

    advantage: Annotated[Literal["group", "value"], BeforeValidator(lower_case)] = "group"
    group_size: int = Field(8, ge=1, le=4096)
    min_reward_std: float = Field(0.01, ge=0)
    refills: int = Field(1, ge=0, le=100)
    clip: Probability = 0.2
    epochs: int = Field(1, ge=1)
    entropy_coef: NonNegative = 0.01
    kl_coef: NonNegative = 0.1
    kl_penalty_target: float = Field(0.05, gt=0)
    gamma: float = Field(1.0, ge=0, le=1)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    value_coef: float = Field(0.5, ge=0)

    fixed: ClassVar[tuple[str, ...]] = (*TextConfig.fixed, "advantage")

    @model_validator(mode="after")
    def _check_group(self) -> "RLVRConfig":
        if self.advantage == "group" and self.group_size < 2:
            raise ValueError(
                "advantage=group compares completions, so group_size should be 2 or more"
            )
        return self

    @property
    def steps_per_problem(self) -> int:
        return self.group_size

    @property
    def has_value_head(self) -> bool:
        return self.advantage == "value"

    @property
    def rounds(self) -> int:
        return 1 + self.refills


@dataclass
class _MicroBatch:
    """Sequences that go through the model together. Each tensor is [trained tokens]."""

    sequences: list[TokenSequence]
    sampled_log_probs: Tensor
    advantages: Tensor
    returns: Tensor  # the value head's targets
    is_on_policy: Tensor  # 1 where the token was sampled by the weights that the update began with
    reference_log_probs: Tensor | None
    old_log_probs: Tensor | None = None  # the ratio's denominator, which the first epoch sets


class GRPOLearn(TextLearn[RLVRConfig]):
    """GRPO's update. Each epoch is one gradient step on all the groups."""

    settings = ("lr", "clip", "entropy_coef", "kl_coef")
    monitored = (
        *TextLearn.monitored,
        *("policy_loss", "entropy", "kl", "clip_fraction", "log_prob_gap"),
        *("value_loss", "explained_variance"),
    )

    def setup(self) -> None:
        self.reference = ReferenceModel(self.network)
        self.reward_moments = RunningMoments(1)

    def saved(self) -> Mapping[str, Stateful]:
        return {**super().saved(), "reference": self.reference, "rewards": self.reward_moments}

    def update(self, data: Sequence[Sequence[Group]], settings: Settings) -> Metrics:
        groups = [group for rollout in data for group in rollout]
        if not groups:
            return {"tokens": 0}
        batches, metrics = self._prepare_batches(groups, uses_kl=settings["kl_coef"] > 0)
        tokens = sum(completion.length for group in groups for completion in group)
        epochs = [self._run_epoch(batches, tokens, settings) for _ in range(self.config.epochs)]
        # The first epoch saw the weights as the update began; only a later one can be clipped.
        clip_fraction = epochs[-1]["clip_fraction"]
        return metrics | epochs[0] | {"clip_fraction": clip_fraction, "tokens": tokens}

    def _run_epoch(self, batches: list[_MicroBatch], tokens: int, settings: Settings) -> Metrics:
        """Every sum is divided by the whole update's tokens, so micro-batching changes nothing."""
        names = ["loss", "policy_loss", "entropy", "clip_fraction", "log_prob_gap"]
        names += ["kl"] * (settings["kl_coef"] > 0) + ["value_loss"] * self.config.has_value_head
        sums = torch.zeros(len(names), device=self.network.device)
        for batch in batches:
            terms = self._loss(batch, settings)
            (terms["loss"].sum() / tokens).backward()
            sums += torch.stack([terms[name].detach().sum() for name in names])
        self.team.sum(sums)
        means: Metrics = dict(zip(names, (sums / tokens).tolist(), strict=True))
        return means | {"grad_norm": self.optimiser.apply(settings["lr"]).item()}

    def _loss(self, batch: _MicroBatch, settings: Settings) -> dict[str, Tensor]:
        """Return each token's loss, and the terms that are logged beside it."""
        clip, entropy_coef = settings["clip"], settings["entropy_coef"]
        temperature = self.config.temperature
        new = self.network.forward(batch.sequences, temperature, entropy_grad=entropy_coef > 0)
        if batch.old_log_probs is None:
            # Sampling and training round differently, most of all in bfloat16. With the same
            # weights on both sides that is only noise, which `log_prob_gap` still shows.
            recomputed = new.log_probs.detach()
            batch.old_log_probs = recomputed.where(batch.is_on_policy > 0, batch.sampled_log_probs)
        ratios = _log_ratio(new.log_probs, batch.old_log_probs).exp()
        terms = {
            "policy_loss": objectives.clipped_surrogate(ratios, batch.advantages, clip),
            "entropy": new.entropies,
            "clip_fraction": ((ratios - 1).abs() > clip).float(),
            "log_prob_gap": _log_ratio(new.log_probs, batch.sampled_log_probs).abs(),
        }
        loss = terms["policy_loss"] - entropy_coef * new.entropies
        if (reference := batch.reference_log_probs) is not None:
            terms["kl"] = objectives.kl_estimate(_log_ratio(reference, new.log_probs))
            loss = loss + settings["kl_coef"] * terms["kl"]
        if new.values is not None:
            terms["value_loss"] = (new.values - batch.returns).square()
            loss = loss + self.config.value_coef * terms["value_loss"]
        return terms | {"loss": loss}

    def _group_advantages(self, groups: list[Group]) -> Array:
        """Standardise the rewards within each group. A completion's tokens share its advantage."""
        rewards = [np.array([completion.reward for completion in group]) for group in groups]
        advantages = np.concatenate([objectives.group_advantages(row) for row in rewards])
        return advantages.repeat([completion.length for group in groups for completion in group])

    @torch.no_grad()
    def _value_advantages(
        self, completions: list[Completion], batches: list[list[TokenSequence]], own: slice
    ) -> tuple[Array, Array, Metrics]:
        """Run GAE over each completion's tokens, with its reward on the last, as PPO does."""
        config = self.config
        outputs = (self.network.forward(batch, config.temperature) for batch in batches)
        own_values = [output.values for output in outputs if output.values is not None]
        joined = torch.cat([torch.zeros(0, device=self.network.device), *own_values])
        lasts = np.cumsum([completion.length for completion in completions]) - 1
        values = self.team.gather(joined, own, lasts[-1] + 1).cpu().numpy()
        earned = np.array([[completion.reward] for completion in completions])
        self.reward_moments.add(earned)
        mean, deviation = self.reward_moments.mean_and_deviation()
        rewards, ended = np.zeros_like(values), np.zeros(len(values), bool)
        rewards[lasts] = ((earned[:, 0] - mean) / deviation).clip(-_REWARD_CLIP, _REWARD_CLIP)
        ended[lasts] = True
        advantages = objectives.generalised_advantages(
            rewards, values, np.roll(values, -1), ended, ended, config.gamma, config.gae_lambda
        )
        returns = advantages + values
        explained = objectives.explained_variance(values, returns)
        return objectives.standardise(advantages), returns, {"explained_variance": explained}

    def _prepare_batches(
        self, groups: list[Group], *, uses_kl: bool
    ) -> tuple[list[_MicroBatch], Metrics]:
        """Cut this learner's share into micro-batches, with all that stays fixed over epochs."""
        completions = [completion for group in groups for completion in group]
        sequences = [sequence for completion in completions for sequence in completion.sequences]
        units, share = [[sequence] for sequence in sequences], self.team.share(len(sequences))
        batches, counts = self.network.micro_batches(units[share]), token_counts(units)
        own = slice(sum(counts[: share.start]), sum(counts[: share.stop]))  # this learner's tokens

        if self.config.advantage == "value":
            advantages, returns, metrics = self._value_advantages(completions, batches, own)
        else:
            advantages = self._group_advantages(groups)
            returns, metrics = np.zeros_like(advantages), {}
        reward_mask = np.concatenate([seq.reward_mask[seq.loss_mask] for seq in sequences])
        sampled = np.concatenate([seq.log_probs[seq.loss_mask] for seq in sequences])
        checksum = self.network.checksum()
        on_policy = np.repeat(
            [completion.weights_checksum == checksum for completion in completions],
            [completion.length for completion in completions],
        )

        device, sizes = self.network.device, token_counts(batches)
        columns = (
            torch.tensor(column[own], dtype=torch.float32, device=device).split(sizes)
            for column in (sampled, advantages * reward_mask, returns, on_policy)
        )
        references: Sequence[Tensor | None] = [None] * len(batches)
        if uses_kl:
            references = self.reference.log_probs(batches, self.config.temperature)
        return list(map(_MicroBatch, batches, *columns, references)), metrics


def _log_ratio(log_probs: Tensor, base_log_probs: Tensor) -> Tensor:
    return (log_probs - base_log_probs).clamp(-objectives.MAX_LOG_RATIO, objectives.MAX_LOG_RATIO)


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
        checksum = self.generator.network.checksum()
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
        self, rollout: TextRollout, group: list[SampledEpisode], scores: list[Score], checksum: int
    ) -> None:
        kept = []
        for sample, score in zip(group, scores, strict=True):
            unscored = score.reward is None
            rollout.tally.add({**score.metrics, "cut_off": sample.cut_off, "unscored": unscored})
            if score.reward is not None:
                kept.append(Completion.of(self.sequences(sample, score), score.reward, checksum))
        rewards = [completion.reward for completion in kept]
        is_relative = self.config.advantage == "group"
        dropped = not rewards or (is_relative and pstdev(rewards) < self.config.min_reward_std)
        if not dropped:
            rollout.groups.append(kept)
        rollout.tally.add({"dropped_groups": dropped})
        rollout.steps += len(group)
        rollout.returns += rewards
        rollout.lengths += [sample.length for sample in group]


class GRPOCommand(KLCommand):
    """Adapts `kl_coef`, and ends a run in which nearly all recent groups were dropped."""

    def observe(self, metrics: Metrics) -> None:
        super().observe(metrics)
        self.memory["has_kept"] = self.memory.get("has_kept") or metrics["dropped_groups"] != 1
        updates, groups = _PATIENCE if self.memory["has_kept"] else _FIRST_PATIENCE
        recent = [*self.memory.get("recent", []), _count_groups(metrics, self.config.group_size)]
        while len(recent) > updates and sum(counts["groups"] for counts in recent[1:]) >= groups:
            recent.pop(0)
        total = {name: sum(counts[name] for counts in recent) for name in recent[0]}
        dropped, solved = total["dropped"] / total["groups"], total["solved"] / total["groups"]
        if len(recent) >= updates and total["groups"] >= groups and dropped >= _MOST_DROPPED:
            summary = f"{dropped:.0%} of the last {total['groups']:.0f} groups were dropped"
            self.ending = _explain_ending(summary, solved, metrics)
            recent = []  # A resumed run gets the same patience again.
        self.memory["recent"] = recent


def _count_groups(metrics: Metrics, group_size: int) -> dict[str, float]:
    groups = (metrics["steps"] or 0) / group_size
    solved = metrics.get("success_rate") or metrics.get("exact_match") or 0
    dropped = metrics["dropped_groups"] or 0
    return {"groups": groups, "dropped": dropped * groups, "solved": solved * groups}


def _explain_ending(summary: str, solved: float, metrics: Metrics) -> Ending:
    """The run has failed, unless its groups were dropped because the model solves them."""
    if solved >= _SOLVED:
        advice = "To gain more, give it harder problems."
        return Ending(f"{summary}, as the model solves them. {advice}")
    if (metrics["unscored"] or 0) > 0.5:
        advice = "The reward is mostly None: check it with `tiltyard data check`."
    elif (metrics["cut_off"] or 0) > 0.5:
        for_srl = ", or teach the format first (the recipe sft-srl-rlvr)"
        advice = "Most completions are cut off: raise policy.max_new_tokens"
        advice += f"{for_srl}." if "well_formed" in metrics else "."
    elif (metrics.get("well_formed", 1) or 0) < 0.1:
        advice = (
            "The model does not close its thought with </think> and then write a step. Teach it "
            "that first (the recipe sft-srl-rlvr), or give task.step_prefill='<think></think>'."
        )
    else:
        advice = (
            "Check the reward with `tiltyard data check`. If the problems are too hard, warm up "
            "with sft or srl first; if the completions are all alike, raise policy.temperature."
        )
    cause = "since their completions all earned about the same, so there is nothing to learn from."
    return Ending(f"{summary}, {cause} {advice}", failed=True)


class RLVR(TextPolicy):
    """GRPO on whole problems, with the task's outcome reward."""

    config_type = RLVRConfig
    learn_mode = GRPOLearn
    collect_mode = RLVRCollect
    command_mode = GRPOCommand

    @staticmethod
    def dataset_type(config: RLVRConfig, task: Task) -> DatasetType:
        return "outcome"
