"""The update that SRL and RLVR share: PPO's clipped loss over sampled tokens, and a KL penalty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor

from tiltyard.core.config import lower_case
from tiltyard.core.groups import Group, TokenSequence
from tiltyard.core.payloads import Array, Metrics, Settings
from tiltyard.core.schedules import NonNegative, Probability
from tiltyard.policies import objectives
from tiltyard.policies.base import Stateful
from tiltyard.policies.lm.base import TextLearn
from tiltyard.policies.lm.batches import Reference, micro_batches, trained_counts
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.normalisers import RunningMoments

REWARD_CLIP = 5.0


class ClippedConfig(TextConfig):
    advantage: Annotated[Literal["group", "value"], BeforeValidator(lower_case)] = "group"
    group_size: int = Field(8, ge=1, le=4096)
    min_reward_std: float = Field(0.01, ge=0)
    refills: int = Field(1, ge=0, le=100)
    clip: Probability = 0.2
    epochs: int = Field(1, ge=1)
    entropy_coef: NonNegative = 0.0
    kl_coef: NonNegative = 0.1
    kl_penalty_target: float = Field(0.05, gt=0)
    gamma: float = Field(1.0, ge=0, le=1)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    value_coef: float = Field(0.5, ge=0)

    fixed: ClassVar[tuple[str, ...]] = (*TextConfig.fixed, "advantage")

    @model_validator(mode="after")
    def _check_group(self) -> "ClippedConfig":
        if self.advantage == "group" and self.group_size < 2:
            raise ValueError("advantage=group compares attempts, so group_size should be 2 or more")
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
class _Piece:
    """A micro-batch, with one value for each of its trained tokens."""

    passages: list[TokenSequence]
    sampled_log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    is_on_policy: Tensor  # 1 where the token was sampled by the weights that the update began with
    reference_log_probs: Tensor | None
    old_log_probs: Tensor | None = None  # the ratio's denominator, from the first epoch on


class ClippedLearn(TextLearn[ClippedConfig]):
    settings = ("lr", "clip", "entropy_coef", "kl_coef")
    monitored = (
        *TextLearn.monitored,
        *("policy_loss", "entropy", "kl", "clip_fraction", "log_prob_gap"),
        *("value_loss", "explained_variance"),
    )

    def setup(self) -> None:
        self.reference = Reference(self.network)
        self.rewards = RunningMoments(1)

    def saved(self) -> Mapping[str, Stateful]:
        return {**super().saved(), "reference": self.reference, "rewards": self.rewards}

    def update(self, data: Sequence[Sequence[Group]], settings: Settings) -> Metrics:
        groups = [group for rollout in data for group in rollout]
        if not groups:
            return {"tokens": 0}
        pieces, metrics = self._prepare(groups, penalised=settings["kl_coef"] > 0)
        tokens = sum(attempt.length for group in groups for attempt in group)
        epochs = [self._step(pieces, tokens, settings) for _ in range(self.config.epochs)]
        # The first epoch saw the weights as the update began; only a later one can be clipped.
        return (
            metrics | epochs[0] | {"clip_fraction": epochs[-1]["clip_fraction"], "tokens": tokens}
        )

    def _prepare(self, groups: list[Group], *, penalised: bool) -> tuple[list[_Piece], Metrics]:
        passages = [one for group in groups for attempt in group for one in attempt.passages]
        units, share = [[passage] for passage in passages], self.team.share(len(passages))
        batches, counts = micro_batches(self.network, units[share]), trained_counts(units)
        own = slice(sum(counts[: share.start]), sum(counts[: share.stop]))  # this learner's tokens
        by_group = self.config.advantage == "group"
        advantages, returns, metrics = (
            _by_group(groups) if by_group else self._by_value(groups, batches, own)
        )
        credited = np.concatenate([one.credited[one.trained] for one in passages])
        sampled = np.concatenate([one.log_probs[one.trained] for one in passages])
        weights, attempts = self.network.checksum(), [one for group in groups for one in group]
        on_policy = np.repeat(
            [one.sampled_by == weights for one in attempts], [one.length for one in attempts]
        )
        columns = (
            torch.tensor(column[own], dtype=torch.float32, device=self.network.memory.device).split(
                trained_counts(batches)
            )
            for column in (sampled, advantages * credited, returns, on_policy)
        )
        references: Sequence[Tensor | None] = [None] * len(batches)
        if penalised:
            references = self.reference.log_probs(batches, self.config.temperature)
        return list(map(_Piece, batches, *columns, references)), metrics

    @torch.no_grad()
    def _by_value(
        self, groups: list[Group], batches: list[list[TokenSequence]], own: slice
    ) -> tuple[Array, Array, Metrics]:
        """GAE over each attempt's tokens, with its reward on the last."""
        config, attempts = self.config, [attempt for group in groups for attempt in group]
        readings = (self.network.read(batch, config.temperature).values for batch in batches)
        nothing = torch.zeros(0, device=self.network.memory.device)
        found = torch.cat([nothing, *(one for one in readings if one is not None)])
        lasts = np.cumsum([attempt.length for attempt in attempts]) - 1
        values = self.team.gather(found, own, lasts[-1] + 1).cpu().numpy()
        earned = np.array([[attempt.reward] for attempt in attempts])
        self.rewards.add(earned)
        mean, deviation = self.rewards.mean_and_deviation()
        rewards, ended = np.zeros_like(values), np.zeros(len(values), bool)
        rewards[lasts] = ((earned[:, 0] - mean) / deviation).clip(-REWARD_CLIP, REWARD_CLIP)
        ended[lasts] = True
        advantages = objectives.generalised_advantages(
            rewards, values, np.roll(values, -1), ended, ended, config.gamma, config.gae_lambda
        )
        returns = advantages + values
        explained = objectives.explained_variance(values, returns)
        return objectives.standardise(advantages), returns, {"explained_variance": explained}

    def _step(self, pieces: list[_Piece], tokens: int, settings: Settings) -> Metrics:
        """Every sum is divided by the whole update's tokens, so the split changes nothing."""
        names = ["loss", "policy_loss", "entropy", "clip_fraction", "log_prob_gap"]
        names += ["kl"] * (settings["kl_coef"] > 0) + ["value_loss"] * self.config.has_value_head
        sums = torch.zeros(len(names), device=self.network.memory.device)
        for piece in pieces:
            terms = self._terms(piece, settings)
            (terms["loss"].sum() / tokens).backward()
            sums += torch.stack([terms[name].detach().sum() for name in names])
        self.team.sum(sums)
        means: Metrics = dict(zip(names, (sums / tokens).tolist(), strict=True))
        return means | {"grad_norm": self.optimiser.apply(settings["lr"]).item()}

    def _terms(self, piece: _Piece, settings: Settings) -> dict[str, Tensor]:
        bonus = settings["entropy_coef"]
        now = self.network.read(piece.passages, self.config.temperature, entropy_trained=bonus > 0)
        if piece.old_log_probs is None:
            # Sampling and reading round differently, most of all in bfloat16. With the same
            # weights on both sides that is only noise, which `log_prob_gap` still shows.
            own = now.log_probs.detach()
            piece.old_log_probs = own.where(piece.is_on_policy > 0, piece.sampled_log_probs)
        ratios = _bounded(now.log_probs - piece.old_log_probs).exp()
        terms = {
            "policy_loss": objectives.clipped_surrogate(ratios, piece.advantages, settings["clip"]),
            "entropy": now.entropies,
            "clip_fraction": ((ratios - 1).abs() > settings["clip"]).float(),
            "log_prob_gap": _bounded(now.log_probs - piece.sampled_log_probs).abs(),
        }
        loss = terms["policy_loss"] - bonus * now.entropies
        if piece.reference_log_probs is not None:
            terms["kl"] = objectives.kl_estimate(
                _bounded(piece.reference_log_probs - now.log_probs)
            )
            loss = loss + settings["kl_coef"] * terms["kl"]
        if now.values is not None:
            terms["value_loss"] = (now.values - piece.returns).square()
            loss = loss + self.config.value_coef * terms["value_loss"]
        return terms | {"loss": loss}


def _by_group(groups: list[Group]) -> tuple[Array, Array, Metrics]:
    of_attempts = np.concatenate(
        [objectives.group_advantages(np.array([one.reward for one in group])) for group in groups]
    )
    advantages = of_attempts.repeat([attempt.length for group in groups for attempt in group])
    return advantages, np.zeros_like(advantages), {}


def _bounded(log_ratios: Tensor) -> Tensor:
    return log_ratios.clamp(-objectives.MAX_LOG_RATIO, objectives.MAX_LOG_RATIO)
