"""The clipped Adam step on one flat buffer. `ClippedAdam` defines its result."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from tiltyard.core.jit import compiled, inlined, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels.flat import FlatParameters
from tiltyard.policies.kernels.matmul import aligned_zeros
from tiltyard.policies.optimiser import BETAS, EPSILON

_NEGLIGIBLE = float32(1e-30)  # A dead unit's moments would decay into slow denormals.


class AdamState(NamedTuple):
    """The flat buffers that `adam_step` reads and writes."""

    parameters: Array
    gradients: Array
    first_moments: Array
    second_moments: Array
    steps: Array  # [1]
    max_norm: float


class FlatAdam:
    """Adam's state for `FlatParameters`, saved as `ClippedAdam`'s so either path can resume it."""

    def __init__(self, flat: FlatParameters, max_norm: float | None) -> None:
        firsts, seconds = aligned_zeros(2, len(flat.parameters))
        steps = np.zeros(1)
        self.adam = AdamState(
            flat.parameters, flat.gradients, firsts, seconds, steps, max_norm or np.inf
        )
        self._moments = list(zip(flat.views(firsts), flat.views(seconds), strict=True))

    def step(self, lr: float, epsilon: float = EPSILON) -> float:
        """Take `adam_step` from Python."""
        return _adam_step(self.adam, float(lr), epsilon)

    def state_dict(self) -> dict[str, Any]:
        """Return each parameter's moments under torch's names."""
        step = np.array(self.adam.steps[0], np.float32)
        moments = {
            index: {"step": step, "exp_avg": first.copy(), "exp_avg_sq": second.copy()}
            for index, (first, second) in enumerate(self._moments)
            if first.size
        }
        return {"moments": moments}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy saved moments into the flat buffers."""
        for index, saved in state["moments"].items():
            first, second = self._moments[index]
            first[...], second[...] = saved["exp_avg"].numpy(), saved["exp_avg_sq"].numpy()
            self.adam.steps[0] = float(saved["step"])


@inner
def adam_step(adam: AdamState, lr: float, epsilon: float = EPSILON) -> float:
    """Apply and clear the gradient, and return its norm before clipping."""
    parameters, gradients, firsts, seconds, steps, max_norm = adam
    squares = float32(0)
    for index in range(len(gradients)):
        squares += gradients[index] * gradients[index]
    norm = math.sqrt(squares)
    scale = float32(min(1.0, max_norm / (norm + 1e-6)))

    steps[0] += 1
    rate, unbias = _corrections(lr, steps[0])
    for index in range(len(gradients)):
        gradient = gradients[index] * scale
        parameters[index] -= _move(firsts, seconds, index, gradient, rate, unbias, epsilon)
        gradients[index] = 0
    return norm


_adam_step = compiled(adam_step)


@inner
def adam_and_polyak_step(
    adam: AdamState, start: int, size: int, lr: float, targets: Array, tau: float
) -> None:
    """Apply a span of the gradient unclipped, and move its targets `tau` of the way after it.

    The caller counts the step first. One pass does both, since their time goes into moving memory.
    """
    stop = start + size
    parameters, gradients = adam.parameters[start:stop], adam.gradients[start:stop]
    firsts, seconds = adam.first_moments[start:stop], adam.second_moments[start:stop]
    targets, share = targets[start:stop], float32(tau)
    rate, unbias = _corrections(lr, adam.steps[0])
    for index in range(len(gradients)):
        move = _move(firsts, seconds, index, gradients[index], rate, unbias, EPSILON)
        value = parameters[index] - move
        parameters[index] = value
        if share:
            targets[index] += share * (value - targets[index])


@inlined
def _corrections(lr: float, steps: float) -> tuple[Any, Any]:
    return float32(lr / (1 - BETAS[0] ** steps)), float32(1 / (1 - BETAS[1] ** steps))


@inlined
def _move(
    firsts: Array, seconds: Array, index: int, gradient: Any, rate: Any, unbias: Any, epsilon: float
) -> Any:
    """Update one parameter's moments, and return what to subtract from it."""
    first = float32(BETAS[0]) * firsts[index] + float32(1 - BETAS[0]) * gradient
    second = float32(BETAS[1]) * seconds[index] + float32(1 - BETAS[1]) * gradient * gradient
    firsts[index] = float32(0) if abs(first) < _NEGLIGIBLE else first
    seconds[index] = float32(0) if second < _NEGLIGIBLE else second
    return rate * first / (math.sqrt(second * unbias) + float32(epsilon))
