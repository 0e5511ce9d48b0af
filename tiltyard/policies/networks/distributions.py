"""From a network's outputs to actions: a categorical for each choice, a Gaussian for the rest.

A network's outputs are every choice's logits, then the means, and perhaps a log deviation for each
mean. `torch.distributions` is left out because building and validating its objects takes longer
than a small minibatch does.
"""

import math

import numpy as np
import torch
from torch import Tensor

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import ActionLayout

LOG_SQRT_2PI = math.log(2 * math.pi) / 2
MASKED_LOGIT = -1e30  # It is finite, so that 0 * log 0 stays 0.
MAX_COMBINATIONS = 4096


def row_log_stds(layout: ActionLayout, outputs: Tensor, log_std: Tensor) -> Tensor:
    """Return the log deviation that all states share, plus each row's own if the model has one."""
    return log_std + outputs[:, layout.size :] if outputs.shape[1] > layout.size else log_std


def log_probs_and_entropies(
    layout: ActionLayout, outputs: Tensor, log_std: Tensor, actions: Tensor, masks: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return log-probabilities and entropies, each [B] and summed over the action's parts."""
    log_probs = entropies = outputs.new_zeros(len(outputs))
    log_std = row_log_stds(layout, outputs, log_std)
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
    """Return the likeliest allowed option of each choice, and then the means."""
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


def most_likely_in_torch(layout: ActionLayout, outputs: Tensor, masks: Tensor | None) -> Tensor:
    """Do what `most_likely` does, in operations that ONNX can hold."""
    firsts = np.cumsum([0, *layout.choices]).tolist()
    logits = mask_logits(outputs[:, : layout.options], masks)
    choices = [
        logits[:, first : first + count].argmax(1, keepdim=True).float()
        for first, count in zip(firsts, layout.choices, strict=False)
    ]
    means = [outputs[:, layout.options : layout.size]] if layout.continuous else []
    return torch.cat(choices + means, 1)


def option_probabilities(layout: ActionLayout, outputs: Tensor, masks: Array | None) -> Array:
    """Return [B, options] probabilities, which sum to 1 within each choice."""
    allowed = None if masks is None else torch.tensor(masks)
    logits = mask_logits(outputs[:, : layout.options], allowed).double()
    return torch.cat([part.softmax(1) for part in logits.split(list(layout.choices), 1)], 1).numpy()


def mask_logits(logits: Tensor, masks: Tensor | None) -> Tensor:
    """Return the logits with `MASKED_LOGIT` wherever the mask forbids the option."""
    return logits if masks is None else torch.where(masks, logits, MASKED_LOGIT)


class JointActions:
    """Several discrete choices as one list of their combinations, so that each has a Q-value."""

    def __init__(self, layout: ActionLayout) -> None:
        self._choices = layout.choices
        self.count = math.prod(layout.choices)
        if len(layout.choices) > 1 and self.count > MAX_COMBINATIONS:
            raise BadInput(
                f"DQN needs a value for each combination in {layout.space}, and takes at most "
                f"{MAX_COMBINATIONS:,}. Use ppo, which treats each choice apart."
            )
        picks = np.stack(np.unravel_index(np.arange(self.count), layout.choices), axis=1)
        self.actions = picks.astype(np.float32)  # [count, action width]
        self.options = picks + np.cumsum((0, *layout.choices))[:-1]

    def index_of(self, actions: Array) -> Array:
        """Return each action's index among the combinations."""
        return np.asarray(np.ravel_multi_index(tuple(actions.T.astype(np.int64)), self._choices))

    def allowed(self, masks: Array | None) -> Array | None:
        """Return [B, count] masks, in which a combination is allowed if each of its options is."""
        if masks is None or len(self._choices) == 1:
            return masks
        return np.ascontiguousarray(masks[:, self.options].all(axis=2))

    def best(self, scores: Array, masks: Array | None) -> Array:
        """Return the allowed action with the highest score in each row."""
        allowed = self.allowed(masks)
        scores = scores if allowed is None else np.where(allowed, scores, -np.inf)
        return np.asarray(self.actions[scores.argmax(axis=1)])

    def option_probabilities(self, probabilities: Array) -> Array:
        """Return each option's probability [B, options], from each combination's [B, count]."""
        grid, axes = probabilities.reshape(-1, *self._choices), range(1, len(self._choices) + 1)
        return np.hstack([grid.sum(tuple(set(axes) - {axis})) for axis in axes])

    def best_in_torch(self, scores: Tensor, masks: Tensor | None) -> Tensor:
        """Do what `best` does, in operations that ONNX can hold."""
        if masks is not None:
            masks = masks.float()[:, torch.as_tensor(self.options, device=masks.device)].amin(2) > 0
        actions = torch.as_tensor(self.actions, device=scores.device)
        return actions[mask_logits(scores, masks).argmax(1)]
