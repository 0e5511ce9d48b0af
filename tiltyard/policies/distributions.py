"""The distribution over actions: a categorical for each choice, a Gaussian for the rest.

A network's outputs are every choice's logits, then the means, and perhaps a log deviation for each
mean. `torch.distributions` is left out because building and validating its objects takes longer
than a small minibatch does.
"""

import math

import numpy as np
from torch import Tensor

from tiltyard.core.payloads import Array
from tiltyard.core.spaces import ActionLayout

LOG_SQRT_2PI = math.log(2 * math.pi) / 2
MASKED_LOGIT = -1e30  # finite, so that 0 * log 0 stays 0


def log_stds_of(layout: ActionLayout, outputs: Tensor, log_std: Tensor) -> Tensor:
    """The one for all states, plus each row's own where the model gives them."""
    return log_std + outputs[:, layout.size :] if outputs.shape[1] > layout.size else log_std


def log_probs_and_entropies(
    layout: ActionLayout, outputs: Tensor, log_std: Tensor, actions: Tensor, masks: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each [B], summed over the parts of the action."""
    log_probs = entropies = outputs.new_zeros(len(outputs))
    log_std = log_stds_of(layout, outputs, log_std)
    logits, means = outputs[:, : layout.size].split([layout.options, layout.continuous], dim=1)
    if masks is not None:
        logits = logits.masked_fill(~masks, MASKED_LOGIT)
    if layout.choices:
        for column, choice_logits in enumerate(logits.split(list(layout.choices), dim=1)):
            logs = choice_logits.log_softmax(1)
            log_probs = log_probs + logs.gather(1, actions[:, column, None].long()).squeeze(1)
            entropies = entropies - (logs.exp() * logs).sum(1)
    if layout.continuous:
        scores = (actions[:, len(layout.choices) :] - means) * (-log_std).exp()
        log_probs = log_probs - (scores.square() / 2 + log_std + LOG_SQRT_2PI).sum(1)
        entropies = entropies + (log_std + LOG_SQRT_2PI + 0.5).sum(-1)
    return log_probs, entropies


def most_likely(layout: ActionLayout, outputs: Array, masks: Array | None) -> Array:
    actions = np.empty((len(outputs), layout.width), np.float32)
    logits = outputs[:, : layout.options]
    if masks is not None:
        logits = np.where(masks, logits, -np.inf)
    start = 0
    for column, count in enumerate(layout.choices):
        actions[:, column] = logits[:, start : start + count].argmax(1)
        start += count
    actions[:, len(layout.choices) :] = outputs[:, layout.options : layout.size]
    return actions
