"""SAC's distribution: a Gaussian that tanh squashes into [-1, 1].

A network's outputs are the means, and then a log deviation for each.
"""

import math

from torch import Tensor
from torch.nn.functional import softplus

from tiltyard.policies.networks.distributions import LOG_SQRT_2PI

LOG_STD_RANGE = (-20.0, 2.0)  # The log deviations are clipped to this.


def squashed_sample(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return the actions tanh(mean + deviation * noise), and their log-probabilities [B]."""
    means, log_stds = outputs.chunk(2, 1)
    log_stds = log_stds.clamp(*LOG_STD_RANGE)
    raw = means + log_stds.exp() * noise
    # This is log(1 - tanh(raw)^2), in a form that stays exact where tanh rounds to 1.
    log_slopes = 2 * (math.log(2) - raw - softplus(-2 * raw))
    return raw.tanh(), -(noise.square() / 2 + log_stds + LOG_SQRT_2PI + log_slopes).sum(1)
