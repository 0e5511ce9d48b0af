"""Objectives as pure functions. Losses come back per sample, for the caller to weigh and mask."""

import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from tiltyard.core.payloads import Array

MAX_LOG_RATIO = 20.0  # This keeps exp() far from float32's limit.
Aggregation = Literal["token", "sequence", "constant"]


def _check_same_shape(**arrays: Any) -> None:
    shapes = {name: tuple(array.shape) for name, array in arrays.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"These should have one shape: {shapes}")


def generalised_advantages(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    ended: Array,
    gamma: float,
    gae_lambda: float,
) -> Array:
    """Return the GAE advantages (Schulman et al. 2015, arXiv:1506.02438) over [T, N].

    A[t] = r[t] + gamma V'[t] - V[t] + gamma lambda A[t + 1]. Only a terminal state has V' = 0,
    but the trace is cut at a time limit too.
    """
    _check_same_shape(
        rewards=rewards, values=values, next_values=next_values, terminated=terminated, ended=ended
    )
    advantages: Array = rewards + gamma * next_values * ~terminated - values
    carried = (gamma * gae_lambda * ~ended).astype(advantages.dtype)
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += carried[step] * advantages[step + 1]
    return advantages


def standardise(advantages: Array) -> Array:
    """Shift and scale to mean 0 and deviation 1. One sample, or equal ones, give zeros."""
    centred = advantages - advantages.mean(dtype=np.float64)
    return np.asarray(centred / (centred.std() + 1e-8), np.float32)


def group_advantages(rewards: Array, *, scale: bool = True, leave_one_out: bool = False) -> Array:
    """Return GRPO's (r - mean) / deviation within one group. Equal rewards give exactly 0.

    Without `scale` there is no division, as in Dr. GRPO (Liu et al. 2025, arXiv:2503.20783). With
    `leave_one_out` the mean is of the other n - 1 rewards, as in RLOO (Ahmadian et al. 2024,
    arXiv:2402.14740), which comes to the same as a factor of n / (n - 1).
    """
    if not np.ptp(rewards):
        return np.zeros(len(rewards), np.float32)
    advantages = standardise(rewards) if scale else rewards - rewards.mean()
    factor = len(rewards) / (len(rewards) - 1) if leave_one_out else 1
    return np.asarray(advantages * factor, np.float32)


def overlong_penalty(length: int, limit: int, buffer: float) -> float:
    """Return DAPO's soft penalty, max(0, length - (limit - buffer)) / buffer, up to the limit.

    It rises from 0 to 1 over the last `buffer` tokens (Yu et al. 2025, arXiv:2503.14476).
    """
    return max(0.0, 1 - (limit - length) / buffer) if buffer else 0.0


def token_weights(lengths: Array, aggregation: Aggregation, max_length: int) -> Array:
    """Return each token's weight in the loss of N completions that have these lengths.

    `token` is 1 / sum(lengths), as in DAPO. `sequence` is 1 / (N its completion's length), as in
    GRPO's paper and GSPO. `constant` is 1 / (N max_length), as in Dr. GRPO.
    """
    if aggregation == "sequence":
        return np.asarray(1 / (len(lengths) * lengths.repeat(lengths)))
    tokens = lengths.sum()
    return np.full(tokens, 1 / (tokens if aggregation == "token" else len(lengths) * max_length))


def sequence_ratios(log_ratios: Tensor, mean_log_ratios: Tensor) -> Tensor:
    """Give each token its sequence's ratio s = exp(mean log-ratio), with the gradient s d log p.

    This is GSPO in its token-wise form (Zheng et al. 2025, arXiv:2507.18071). Where a sequence's
    tokens share an advantage, their sum has the gradient of the plain form. Unlike that form, it
    lets their advantages differ, and lets them go through the model in several passes.
    """
    _check_same_shape(log_ratios=log_ratios, mean_log_ratios=mean_log_ratios)
    return (mean_log_ratios.detach() + (log_ratios - log_ratios.detach())).exp()


def truncated_importance_weights(log_ratios: Tensor, cap: float) -> Tensor:
    """Return min(p / q, cap), given log p - log q, for samples of q that stand in for those of p.

    The cap bounds the variance, at the price of a bias. The weights have no gradient.
    """
    return log_ratios.detach().exp().clamp(max=cap)


def preference_loss(margins: Tensor) -> Tensor:
    """Return DPO's -log sigmoid(m), where m = beta (chosen log-ratio - rejected log-ratio)."""
    return -torch.nn.functional.logsigmoid(margins)


def explained_variance(values: Array, returns: Array) -> float | None:
    """Return 1 - Var[returns - values] / Var[returns], or None if the returns do not vary."""
    _check_same_shape(values=values, returns=returns)
    variance = float(returns.var())
    return 1 - float((returns - values).var()) / variance if variance > 1e-12 else None


def clipped_surrogate(
    ratios: Tensor, advantages: Tensor, clip: Any, clip_high: float | None = None
) -> Tensor:
    """Return PPO's policy loss, -min(r A, clip(r) A) (Schulman et al. 2017, arXiv:1707.06347).

    The ratio is clipped at 1 - clip and 1 + clip, or at DAPO's 1 + clip_high (arXiv:2503.14476).
    """
    _check_same_shape(ratios=ratios, advantages=advantages)
    clipped = ratios.clamp(1 - clip, 1 + (clip if clip_high is None else clip_high))
    return -torch.minimum(ratios * advantages, clipped * advantages)


def value_loss(values: Tensor, returns: Tensor, old_values: Tensor, clip: float | None) -> Tensor:
    """Return the squared error or, with `clip`, the larger of that and the clipped value's."""
    _check_same_shape(values=values, returns=returns, old_values=old_values)
    loss = (values - returns).square()
    if clip is None:
        return loss
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return torch.maximum(loss, (clipped - returns).square())


def kl_estimate(log_ratios: Tensor) -> Tensor:
    """Return r - 1 - log r, which is unbiased for KL(acting, new policy) and never negative."""
    return torch.expm1(log_ratios) - log_ratios


def generalised_jsd(student: Tensor, teacher: Tensor, beta: float) -> Tensor:
    """Return GKD's divergence of each row of log-probabilities [tokens, vocabulary].

    With M = beta T + (1 - beta) S, it is beta KL(T || M) + (1 - beta) KL(S || M) (Agarwal et al.
    2023, arXiv:2306.13649). That vanishes at both ends, where its scaled limits are used instead:
    the forward KL(T || S) at 0, and the reverse KL(S || T) at 1.
    """
    _check_same_shape(student=student, teacher=teacher)

    def kl(first: Tensor, second: Tensor) -> Tensor:
        return (first.exp() * (first - second)).sum(1)

    if beta in (0, 1):
        return kl(student, teacher) if beta else kl(teacher, student)
    mixture = torch.logaddexp(teacher + math.log(beta), student + math.log1p(-beta))
    return beta * kl(teacher, mixture) + (1 - beta) * kl(student, mixture)


def q_targets(
    rewards: Tensor,
    discounts: Tensor,
    selector: Tensor,
    target_values: Tensor,
    allowed: Tensor | None,
) -> Tensor:
    """Return r + discount * target_values[argmax selector], among the allowed next actions.

    Double DQN (van Hasselt et al. 2015, arXiv:1509.06461) selects with the online network's values
    [B, A]. Plain DQN passes the target network's as both.
    """
    _check_same_shape(rewards=rewards, discounts=discounts)
    _check_same_shape(selector=selector, target_values=target_values)
    if allowed is not None:
        selector = selector.masked_fill(~allowed, -torch.inf)
    return rewards + discounts * target_values.gather(1, selector.argmax(1, keepdim=True)).squeeze(
        1
    )


def huber(errors: Tensor) -> Tensor:
    """Return the Huber loss, which is e^2 / 2 up to |e| = 1, and linear from there."""
    return torch.where(errors.abs() < 1, errors.square() / 2, errors.abs() - 0.5)
