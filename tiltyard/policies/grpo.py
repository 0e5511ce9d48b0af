"""The update of RLVR and SRL: GRPO (Shao et al. 2024, arXiv:2402.03300) and its variants.

    A    = (reward - the group's mean) / the group's deviation
    r    = a token's probability now / its probability when it was sampled
    loss = -min(r A, clip(r, 1 - clip, 1 + clip_high) A) - entropy_coef entropy + kl_coef KL

The KL is to the model as the stage began, and the loss is the mean of each completion's own mean.
Dr. GRPO, DAPO, GSPO and RLOO each change a part of this, and `objectives.py` has their formulas. A
user's functions may replace A and the clipped term, and `user_objectives.py` calls them.

Where a server samples, r is against the learner's own probability as the update began. The clipped
term is then weighted by min(that probability / the server's, importance_cap).
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field, field_validator, model_validator
from torch import Tensor

from tiltyard.core.config import lower_case
from tiltyard.core.payloads import Array, Completion, Group, Metrics, Settings
from tiltyard.core.references import is_reference
from tiltyard.core.schedules import NonNegative, Probability
from tiltyard.policies import objectives
from tiltyard.policies.base import Stateful
from tiltyard.policies.grpo_tokens import Update, log_ratio
from tiltyard.policies.lm.base import TextLearn
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.minibatches import MicroBatch, split_update
from tiltyard.policies.lm.network import ReferenceModel, TokenOutputs
from tiltyard.policies.networks.normalisers import RunningMoments
from tiltyard.policies.user_objectives import UserAdvantage, UserLoss

_REWARD_CLIP = 5.0  # in deviations, with advantage=value
_ANY_CASE = BeforeValidator(lower_case)


def _read_trl_scaling(value: object) -> object:
    return {"group": True, "none": False}.get(str(value).lower(), value)


class GRPOConfig(TextConfig):
    """The `policy.*` keys of the update."""

    lr: NonNegative = 3e-4
    advantage: str = "group"  # `group`, `value`, or a user's module:function
    loss: str | None = None  # A user's module:function takes the place of the clipped term.
    group_size: int = Field(8, ge=1, le=4096)
    baseline: Annotated[Literal["mean", "leave_one_out"], _ANY_CASE] = "mean"
    scale_rewards: Annotated[bool, BeforeValidator(_read_trl_scaling)] = True
    # In a mean over all tokens, one rambling completion drowns out the short ones that succeed.
    loss_aggregation: Annotated[objectives.Aggregation, _ANY_CASE] = "sequence"
    importance_sampling_level: Annotated[Literal["token", "sequence"], _ANY_CASE] = "token"
    clip: Probability = 0.2
    clip_high: NonNegative | None = None  # None follows `clip`.
    importance_cap: float = Field(2.0, ge=1)  # for completions that a server has sampled
    epochs: int = Field(1, ge=1)
    minibatches: int = Field(1, ge=1)
    entropy_coef: NonNegative = 0.0
    kl_coef: NonNegative = 0.0
    kl_penalty_target: float = Field(0.05, gt=0)
    gamma: float = Field(1.0, ge=0, le=1)
    gae_lambda: float = Field(0.95, ge=0, le=1)
    value_coef: float = Field(0.5, ge=0)

    fixed: ClassVar[tuple[str, ...]] = (*TextConfig.fixed, "advantage")

    @model_validator(mode="before")
    @classmethod
    def _dependent_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        defaults = {}
        if "lora_rank" in values and values["lora_rank"] is None:
            defaults["lr"] = 1e-5  # Adam moves each weight by about the rate, and these are many.
        if "kl_penalty_target" in values:
            defaults["kl_coef"] = 0.1  # A coefficient of 0 would never adapt towards the target.
        return defaults | values

    @field_validator("advantage")
    @classmethod
    def _read_advantage(cls, name: str) -> str:
        if not (is_reference(name) or name.lower() in ("group", "value")):
            raise ValueError("should be group, value, or a function of yours as module:function")
        return name if is_reference(name) else name.lower()

    @field_validator("loss")
    @classmethod
    def _read_loss(cls, name: str | None) -> str | None:
        if name is not None and not is_reference(name):
            raise ValueError(
                "should be a function of yours, as module:function. The recipes dapo, dr-grpo "
                "and gspo have those papers' objectives"
            )
        return name

    @model_validator(mode="after")
    def _check_advantage(self) -> Self:
        if self.advantage == "group" and self.group_size < 2:
            raise ValueError(
                "advantage=group compares completions, so group_size should be 2 or more"
            )
        if self.advantage == "value" and not (self.baseline == "mean" and self.scale_rewards):
            given = "baseline=leave_one_out" if self.scale_rewards else "scale_rewards=false"
            raise ValueError(
                f"{given} changes how a group's rewards are compared, but advantage=value uses "
                "no groups. Give only one of the two"
            )
        return self

    @property
    def steps_per_problem(self) -> int:
        return self.group_size

    @property
    def minibatch_count(self) -> int:
        return self.minibatches

    @property
    def has_value_head(self) -> bool:
        return self.advantage == "value"

    def user_advantage(self) -> UserAdvantage | None:
        """Import the function `policy.advantage`, if that key names one."""
        return UserAdvantage(self.advantage) if is_reference(self.advantage) else None

    def user_loss(self) -> UserLoss | None:
        """Import the function `policy.loss`, if there is one."""
        return UserLoss(self.loss) if self.loss else None


def advantages_of(group: Group, config: GRPOConfig) -> Array:
    """Return the advantage of each of a group's completions, as `advantage=group` trains on it.

    A masked completion has none, though its reward counts in the baseline of the others.
    """
    rewards = np.array([completion.reward - completion.penalty for completion in group])
    advantages = objectives.group_advantages(
        rewards, scale=config.scale_rewards, leave_one_out=config.baseline == "leave_one_out"
    )
    return np.where([completion.masked for completion in group], 0, advantages)


def _token_advantages(group: Group, config: GRPOConfig) -> Array:
    """Return each trained token's advantage. A user's function has put its own in the group."""
    given = [one.advantage for one in group if one.advantage is not None]
    pairs = zip(group, given or advantages_of(group, config), strict=True)
    return np.concatenate([np.resize(each, one.trained_length) for one, each in pairs])


class GRPOLearn(TextLearn[GRPOConfig]):
    """GRPO's update. Each epoch takes one gradient step on each minibatch."""

    settings = ("lr", "clip", "clip_high", "entropy_coef", "kl_coef")
    monitored = (
        *TextLearn.monitored,
        *("policy_loss", "entropy", "kl", "clip_fraction", "log_prob_gap"),
        *("sequence_clip_fraction", "value_loss", "explained_variance", "truncated_share"),
    )

    def setup(self) -> None:
        self.reference = ReferenceModel(self.network)
        self.reward_moments = RunningMoments(1)
        self._user_loss = self.config.user_loss()
        self._asked = self._user_loss.asks if self._user_loss else []
        self._by_sequence = self.config.importance_sampling_level == "sequence"
        # GSPO's narrow range clips far more by design, so its share is held to no limit.
        self._clip_metric = "sequence_clip_fraction" if self._by_sequence else "clip_fraction"

    def saved(self) -> Mapping[str, Stateful]:
        return {**super().saved(), "reference": self.reference, "rewards": self.reward_moments}

    def update(self, data: Sequence[Sequence[Group]], settings: Settings) -> Metrics:
        config, groups = self.config, list(chain(*data))
        if not any(completion.trained_length for completion in chain(*groups)):
            return {"tokens": 0}
        if config.minibatches > 1:  # A group stays together, so that it can share its prompt.
            groups = [groups[place] for place in self.rng.permutation(len(groups))]
        uses_kl = settings["kl_coef"] > 0 or "ref_log_probs" in self._asked
        update, metrics = self._prepare(groups, uses_kl=uses_kl)
        with torch.no_grad():  # These will not be trained on until the weights have moved.
            for batch in chain(*update.minibatches[1:]):
                self._forward(update, batch, is_first=True)
        epochs = [self._run_epoch(update, settings, epoch) for epoch in range(config.epochs)]
        # The last epoch is the furthest from the weights that sampled.
        clipped = {self._clip_metric: epochs[-1][self._clip_metric]}
        if self._user_loss:
            metrics |= self.team.merge(update.logged, self.network.device).means()
        return metrics | epochs[0] | clipped | self._first_metrics(update)

    def _run_epoch(self, update: Update, settings: Settings, epoch: int) -> Metrics:
        """Each token's weight is fixed for the update, so micro-batching changes nothing."""
        names = ["loss", "policy_loss", self._clip_metric]
        names += ["value_loss"] * self.config.has_value_head
        sums, norms = torch.zeros(len(names), device=self.network.device), []
        entropy_grad = settings["entropy_coef"] > 0 or "entropies" in self._asked
        for step, batches in enumerate(update.minibatches):
            is_first = epoch == step == 0
            partial_means = self._partial_means(update, batches, is_first)
            for batch in batches:
                new = self._forward(update, batch, is_first, entropy_grad)
                ratios = self._ratios(update, batch, new.log_probs, partial_means)
                terms = self._loss(update, batch, new, ratios, settings)
                (terms["loss"] * update.minibatch_count).backward()
                sums += torch.stack([terms[name].detach() for name in names])
            norms.append(self.optimiser.apply(settings["lr"]).item())
        self.team.sum(sums)
        return {**dict(zip(names, sums.tolist(), strict=True)), "grad_norm": fmean(norms)}

    def _forward(
        self, update: Update, batch: MicroBatch, is_first: bool, entropy_grad: bool = False
    ) -> TokenOutputs:
        config = self.config
        outputs = self.network.forward(
            batch.sequences, config.temperature, top_p=config.top_p, entropy_grad=entropy_grad
        )
        if is_first:
            update.keep_first(batch, outputs)
        return outputs

    @torch.no_grad()
    def _partial_means(self, update: Update, batches: list[MicroBatch], is_first: bool) -> Array:
        """Measure ahead the completions that no one micro-batch holds whole.

        Return their mean log-ratios, and keep their tokens' outputs for a user's loss.
        """
        means = np.zeros(len(update.lengths))
        for batch in batches:
            if (self._by_sequence or self._user_loss) and batch.is_partial:
                now = self._forward(update, batch, is_first)
                update.partial_log_probs[batch.span] = now.log_probs
                update.partial_entropies[batch.span] = now.entropies
                means += update.completion_means(batch, update.log_ratios(batch, now.log_probs))
        return means

    def _ratios(
        self, update: Update, batch: MicroBatch, log_probs: Tensor, partial_means: Array
    ) -> Tensor:
        log_ratios = update.log_ratios(batch, log_probs)
        if not self._by_sequence:
            return log_ratios.exp()
        means = partial_means if batch.is_partial else update.completion_means(batch, log_ratios)
        return objectives.sequence_ratios(log_ratios, log_ratios.new_tensor(means[batch.owners]))

    def _loss(
        self,
        update: Update,
        batch: MicroBatch,
        new: TokenOutputs,
        ratios: Tensor,
        settings: Settings,
    ) -> dict[str, Tensor]:
        """Return a micro-batch's part of the update's loss, and of the terms that are logged."""
        clip, clip_high, span = settings["clip"], settings["clip_high"], batch.span
        if self._user_loss:
            covered, losses = update.user_losses(self._user_loss, batch, new, settings)
        else:
            covered, advantages = span, update.advantages[span]
            losses = objectives.clipped_surrogate(ratios, advantages, clip, clip_high)
        is_outside = (1 - ratios > clip) | (ratios - 1 > clip_high)
        weights = update.policy_weights(covered, self.config.importance_cap)
        terms = {
            "policy_loss": (weights * losses).sum(),
            self._clip_metric: is_outside.sum() / update.tokens,
        }
        loss = terms["policy_loss"] - settings["entropy_coef"] * new.entropies.sum() / update.tokens
        if (reference := update.reference_log_probs) is not None:
            kl = objectives.kl_estimate(log_ratio(reference[span], new.whole_log_probs))
            loss = loss + settings["kl_coef"] * (update.weights[span] * kl).sum()
        if new.values is not None:
            terms["value_loss"] = (new.values - update.returns[span]).square().sum() / update.tokens
            loss = loss + self.config.value_coef * terms["value_loss"]
        return terms | {"loss": loss}

    def _first_metrics(self, update: Update) -> Metrics:
        """Return the means per token under the weights that the update began with."""
        first = update.first_log_probs
        gaps = log_ratio(first, update.sampled_log_probs)
        terms = {"entropy": update.first_entropies, "log_prob_gap": gaps.abs()}
        if update.is_served:
            terms["truncated_share"] = (gaps.exp() > self.config.importance_cap).float()
        if update.reference_log_probs is not None:
            log_ratios = log_ratio(update.reference_log_probs, update.first_whole_log_probs)
            terms["kl"] = objectives.kl_estimate(log_ratios)
        columns, sums = torch.stack(list(terms.values())), first.new_zeros(len(terms))
        for batch in chain(*update.minibatches):
            sums += columns[:, batch.span].sum(1)
        self.team.sum(sums)
        means = dict(zip(terms, (sums / update.tokens).tolist(), strict=True))
        return {**means, "tokens": update.tokens}

    def _prepare(self, groups: list[Group], *, uses_kl: bool) -> tuple[Update, Metrics]:
        """Split the update, and work out all that stays fixed over its gradient steps."""
        config, completions = self.config, list(chain(*groups))
        count = min(config.minibatches, len(completions))
        minibatches = split_update(completions, count, self.network, self.team)
        batches = list(chain(*minibatches))
        lengths = np.array([completion.trained_length for completion in completions])
        trained = [completion for completion in completions if completion.trained_length]
        sequences = [sequence for completion in trained for sequence in completion.sequences]

        if config.advantage == "value":
            advantages, returns, metrics = self._value_advantages(trained, batches)
        else:
            advantages = np.concatenate([_token_advantages(group, config) for group in groups])
            returns, metrics = np.zeros(lengths.sum()), {}
        reward_mask = np.concatenate([seq.reward_mask[seq.loss_mask] for seq in sequences])
        sampled = np.concatenate([seq.log_probs[seq.loss_mask] for seq in sequences])
        weights = objectives.token_weights(lengths, config.loss_aggregation, config.max_new_tokens)
        checksum = self.network.checksum()
        on_policy = np.repeat([one.weights_checksum == checksum for one in completions], lengths)

        def column(values: Array) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=self.network.device)

        reference, blank = None, np.zeros(len(sampled))
        if uses_kl:
            reference, own = column(blank), [batch.sequences for batch in batches]
            parts = self.reference.log_probs(own, config.temperature)
            for batch, log_probs in zip(batches, parts, strict=True):
                reference[batch.span] = log_probs
        update = Update(
            minibatches,
            count,
            lengths,
            rewards=np.array([one.reward - one.penalty for one in completions]),
            sampled_log_probs=column(sampled),
            advantages=column(advantages * reward_mask),
            returns=column(returns),
            weights=column(weights),
            is_on_policy=column(on_policy),
            by_sequence=self._by_sequence,
            is_served=completions[0].is_served,
            reference_log_probs=reference,
            first_log_probs=column(blank),
            first_whole_log_probs=column(blank),
            first_entropies=column(blank),
            partial_log_probs=column(blank),
            partial_entropies=column(blank),
        )
        return update, metrics

    @torch.no_grad()
    def _value_advantages(
        self, completions: list[Completion], batches: list[MicroBatch]
    ) -> tuple[Array, Array, Metrics]:
        """Run GAE over each completion's tokens, with its reward on the last, as PPO does."""
        config = self.config
        lasts = np.cumsum([completion.length for completion in completions]) - 1
        predicted = torch.zeros(lasts[-1] + 1, device=self.network.device)
        for batch in batches:
            own_values = self.network.forward(batch.sequences, config.temperature).values
            assert own_values is not None
            predicted[batch.span] = own_values
        self.team.sum(predicted)
        values = predicted.cpu().numpy()
        earned = np.array([[completion.reward - completion.penalty] for completion in completions])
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
