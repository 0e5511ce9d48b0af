"""Compiled sampling of actions. `networks/distributions.py` defines the distribution."""

import math

import numpy as np

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import ActionLayout
from tiltyard.policies.kernels.matmul import NO_MASKS, NO_NUMBERS, NO_ROWS
from tiltyard.policies.networks.distributions import LOG_SQRT_2PI, MASKED_LOGIT


class ActionSampler:
    """A seeded sampler of actions from a PPO network's outputs."""

    def __init__(self, layout: ActionLayout, rng: np.random.Generator) -> None:
        self._layout = layout
        self._choices = np.array(layout.choices, np.int64)
        self._rng = rng
        self._scratch = np.empty((2, layout.size), np.float32)
        self.sample(NO_ROWS, NO_NUMBERS, None)

    def sample(self, outputs: Array, log_std: Array, masks: Array | None) -> tuple[Array, Array]:
        """Return actions [N, action width] and their log-probabilities [N]."""
        rows, discrete = len(outputs), len(self._choices)
        actions = np.empty((rows, self._layout.width), np.float32)
        if discrete:
            actions[:, :discrete] = self._rng.random((rows, discrete), np.float32)
        if len(log_std):
            actions[:, discrete:] = self._rng.standard_normal((rows, len(log_std)), np.float32)
        log_probs = np.empty(rows, np.float32)
        masks = NO_MASKS if masks is None else masks
        _draw(self._choices, outputs, log_std, masks, actions, log_probs, self._scratch)
        return actions, log_probs


@inner
def softmax(
    outputs: Array, masks: Array, row: int, mask_row: int, start: int, stop: int, out: Array
) -> None:
    """Write one choice's probabilities into out[0], and their logs into out[1]."""
    highest = np.float32(MASKED_LOGIT)
    for option in range(start, stop):
        allowed = len(masks) == 0 or masks[mask_row, option]
        out[1, option] = outputs[row, option] if allowed else np.float32(MASKED_LOGIT)
        highest = max(highest, out[1, option])
    total = np.float32(0)
    for option in range(start, stop):
        out[1, option] -= highest
        out[0, option] = math.exp(out[1, option])
        total += out[0, option]
    log_total = math.log(total)
    for option in range(start, stop):
        out[0, option] /= total
        out[1, option] -= log_total


@compiled
def _draw(
    choices: Array,
    outputs: Array,
    log_std: Array,
    masks: Array,
    noise: Array,
    log_probs: Array,
    scratch: Array,
) -> None:
    """Turn `noise`, which is uniform for each choice and then normal, into the actions."""
    for row in range(len(outputs)):
        log_prob, start = 0.0, 0
        for column in range(len(choices)):
            softmax(outputs, masks, row, row, start, start + choices[column], scratch)
            left, chosen = noise[row, column], start
            for option in range(start, start + choices[column]):
                if left >= 0 and scratch[0, option] > 0:  # Rounding never picks a masked option.
                    chosen = option
                left -= scratch[0, option]
            noise[row, column] = chosen - start
            log_prob += scratch[1, chosen]
            start += choices[column]
        for axis in range(len(log_std)):
            score, spread = noise[row, len(choices) + axis], log_std[axis]
            if outputs.shape[1] > start + len(log_std):  # The model gives each row its own.
                spread += outputs[row, start + len(log_std) + axis]
            noise[row, len(choices) + axis] = outputs[row, start + axis] + score * math.exp(spread)
            log_prob -= score * score / 2 + spread + LOG_SQRT_2PI
        log_probs[row] = log_prob
