"""What GRPO knows of each token of an update, and how a user's loss is given its part of that."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from tiltyard.core.payloads import Array, Settings, Tally
from tiltyard.policies import objectives
from tiltyard.policies.lm.minibatches import MicroBatch
from tiltyard.policies.lm.network import TokenOutputs
from tiltyard.policies.user_objectives import UserLoss


@dataclass
class Update:
    """One update's minibatches, and what is known of it. Each tensor is [trained tokens].

    Those from `reference_log_probs` on are filled in for this learner's own tokens alone.
    """

    minibatches: list[list[MicroBatch]]
    minibatch_count: int  # with those that are all masked
    lengths: Array  # [completions], in trained tokens
    rewards: Array  # [completions]
    sampled_log_probs: Tensor
    advantages: Tensor
    returns: Tensor  # the value head's targets
    weights: Tensor  # each token's share of the loss
    is_on_policy: Tensor  # 1 where the token was sampled by the weights that the update began with
    by_sequence: bool  # whether a completion's tokens share one ratio
    is_served: bool  # whether a server sampled the tokens
    reference_log_probs: Tensor | None
    first_log_probs: Tensor  # under the weights that the update began with
    first_whole_log_probs: Tensor  # The KL compares models, and takes no account of `top_p`.
    first_entropies: Tensor
    # These are from the present gradient step, for completions that no micro-batch holds whole.
    partial_log_probs: Tensor
    partial_entropies: Tensor
    logged: Tally = field(default_factory=Tally)  # by the user's loss

    @property
    def tokens(self) -> int:
        """The number of trained tokens."""
        return len(self.weights)

    def keep_first(self, batch: MicroBatch, outputs: TokenOutputs) -> None:
        """Keep a micro-batch's outputs under the weights that the update began with."""
        self.first_log_probs[batch.span] = outputs.log_probs.detach()
        self.first_whole_log_probs[batch.span] = outputs.whole_log_probs.detach()
        self.first_entropies[batch.span] = outputs.entropies.detach()

    def old_log_probs(self, span: slice) -> Tensor:
        """Return the log-probabilities against which the ratios are taken."""
        if self.is_served:  # The importance weight covers the rest of the way, and any lag.
            return self.first_log_probs[span]
        # Sampling and training round differently, most of all in bfloat16. With the same
        # weights on both sides that is only noise, which `log_prob_gap` still shows.
        first, sampled = self.first_log_probs[span], self.sampled_log_probs[span]
        return first.where(self.is_on_policy[span] > 0, sampled)

    def policy_weights(self, span: slice, cap: float) -> Tensor:
        """Return each token's share of the policy's term, corrected for a server's sampling."""
        if not self.is_served:
            return self.weights[span]
        log_ratios = log_ratio(self.first_log_probs[span], self.sampled_log_probs[span])
        return self.weights[span] * objectives.truncated_importance_weights(log_ratios, cap)

    def log_ratios(self, batch: MicroBatch, log_probs: Tensor) -> Tensor:
        """Return the log of each token's ratio."""
        return log_ratio(log_probs, self.old_log_probs(batch.span))

    def completion_means(self, batch: MicroBatch, log_ratios: Tensor) -> Array:
        """Return what the batch's tokens add to each completion's mean log-ratio."""
        # On a GPU, torch's index_add sums in no fixed order, and a seed would not repeat.
        sums = np.bincount(batch.owners, log_ratios.detach().cpu().numpy(), len(self.lengths))
        return np.asarray(sums / self.lengths.clip(1))

    def user_losses(
        self, function: UserLoss, batch: MicroBatch, new: TokenOutputs, settings: Settings
    ) -> tuple[slice, Tensor]:
        """Return the span of the whole completions that the batch has tokens of, and their losses.

        A completion's tokens in other micro-batches enter as constants. Their losses may depend on
        this batch's tokens, so they keep that gradient, but their value is counted there.
        """
        own, ends, rows = batch.span, self.lengths.cumsum(), np.unique(batch.owners)
        covered = slice(int(ends[rows[0]] - self.lengths[rows[0]]), int(ends[rows[-1]]))
        before, after = slice(covered.start, own.start), slice(own.stop, covered.stop)

        def widened(inner: Tensor, others: Tensor) -> Tensor:
            return torch.cat([others[before], inner, others[after]])

        columns = {
            "log_probs": widened(new.log_probs, self.partial_log_probs),
            "entropies": widened(new.entropies, self.partial_entropies),
            "old_log_probs": self.old_log_probs(covered),
            "advantages": self.advantages[covered],
        }
        if self.reference_log_probs is not None:
            # On the scale of the same nucleus, its difference from `log_probs` is the models'.
            log_masses = self.first_whole_log_probs[covered] - self.first_log_probs[covered]
            columns["ref_log_probs"] = self.reference_log_probs[covered] - log_masses
        clips, parts = {name: settings[name] for name in ("clip", "clip_high")}, []
        by_completion = (column.split(self.lengths[rows].tolist()) for column in columns.values())
        for row, *tensors in zip(rows, *by_completion, strict=True):
            given = dict(zip(columns, tensors, strict=True))
            given["ratios"] = self._completion_ratios(given["log_probs"], given["old_log_probs"])
            tally = self.logged if ends[row] <= own.stop else Tally()  # Each is logged once.
            parts.append(function({**given, **clips, "reward": float(self.rewards[row])}, tally))
        losses = torch.cat(parts)
        is_own = widened(torch.ones_like(new.log_probs), torch.zeros_like(self.weights))
        return covered, losses - (1 - is_own) * losses.detach()

    def _completion_ratios(self, log_probs: Tensor, old_log_probs: Tensor) -> Tensor:
        log_ratios = log_ratio(log_probs, old_log_probs)
        if not self.by_sequence:
            return log_ratios.exp()
        return objectives.sequence_ratios(log_ratios, log_ratios.mean().expand_as(log_ratios))


def log_ratio(log_probs: Tensor, base_log_probs: Tensor) -> Tensor:
    """Return the difference of two log-probabilities, bounded so that its exponential is finite."""
    return (log_probs - base_log_probs).clamp(-objectives.MAX_LOG_RATIO, objectives.MAX_LOG_RATIO)
