"""The clipped Adam step on one flat buffer. `ClippedAdam` defines its result."""

import math
from typing import NamedTuple

from numpy import float32

from tiltyard.core.jit import inner
from tiltyard.core.payloads import Array
from tiltyard.policies.optimiser import BETAS, EPSILON

_NEGLIGIBLE = float32(1e-30)  # a dead unit's moments would decay into denormals, which are slow


class Adam(NamedTuple):
    parameters: Array
    gradients: Array
    first_moments: Array
    second_moments: Array
    steps: Array  # [1]
    max_norm: float


@inner
def adam_step(adam: Adam, lr: float) -> float:
    """Spends and clears the gradient. Returns its norm before clipping."""
    parameters, gradients, firsts, seconds, steps, max_norm = adam
    squares = float32(0)
    for place in range(len(gradients)):
        squares += gradients[place] * gradients[place]
    norm = math.sqrt(squares)
    scale = float32(min(1.0, max_norm / (norm + 1e-6)))

    steps[0] += 1
    rate = float32(lr / (1 - BETAS[0] ** steps[0]))
    unbias = float32(1 / (1 - BETAS[1] ** steps[0]))
    for place in range(len(gradients)):
        gradient = gradients[place] * scale
        first = float32(BETAS[0]) * firsts[place] + float32(1 - BETAS[0]) * gradient
        second = float32(BETAS[1]) * seconds[place] + float32(1 - BETAS[1]) * gradient * gradient
        parameters[place] -= rate * first / (math.sqrt(second * unbias) + float32(EPSILON))
        firsts[place] = float32(0) if abs(first) < _NEGLIGIBLE else first
        seconds[place] = float32(0) if second < _NEGLIGIBLE else second
        gradients[place] = 0
    return norm
