"""Nucleus sampling (Holtzman et al. 2020, arXiv:1904.09751), alike in collectors and the learner.

The nucleus is the fewest likeliest tokens whose probabilities add up to `top_p`. Tokens that tie
with its least likely one belong to it too, so it does not depend on the order of a sort.
"""

import torch
from torch import Tensor

_CANDIDATES = (64, 2048)  # Most nuclei are small, and sorting a whole vocabulary is slow.


def keep_nucleus(log_probs: Tensor, top_p: float) -> Tensor:
    """Return the log-probabilities [rows, vocabulary] to sample from: -inf outside the nucleus."""
    if top_p == 1:
        return log_probs
    return log_probs.masked_fill(_is_outside(log_probs, top_p), -torch.inf).log_softmax(1)


def log_nucleus_mass(log_probs: Tensor, chosen: Tensor, top_p: float) -> Tensor:
    """Return the log of each row's probability within the nucleus, which `keep_nucleus` divides by.

    A `chosen` token that other weights sampled may lie outside the nucleus of these. It is counted
    in, so that its log-probability stays finite and has a gradient.
    """
    if top_p == 1:
        return log_probs.new_zeros(len(log_probs))
    is_outside = _is_outside(log_probs, top_p).scatter_(1, chosen[:, None], False)
    return log_probs.masked_fill(is_outside, -torch.inf).logsumexp(1)


@torch.no_grad()
def _is_outside(log_probs: Tensor, top_p: float) -> Tensor:
    count, vocabulary = log_probs.shape
    least, rows = log_probs.new_empty(count), torch.arange(count, device=log_probs.device)
    for candidates in (*(size for size in _CANDIDATES if size < vocabulary), vocabulary):
        likeliest = log_probs[rows].topk(candidates).values
        is_enough = likeliest.exp().cumsum(1) >= top_p
        least[rows] = likeliest.where(is_enough, -torch.inf).amax(1)
        rows = rows[~is_enough[:, -1]]
    return log_probs < least[:, None]
