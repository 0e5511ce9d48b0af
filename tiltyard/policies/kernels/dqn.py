"""DQN's fast path: a gradient step in one compiled call. `policies/dqn.py` defines its result."""

from typing import Any, NamedTuple

import numpy as np
from torch import nn

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels import mlp
from tiltyard.policies.kernels.adam import AdamState, FlatAdam, adam_step
from tiltyard.policies.kernels.matmul import NO_INDICES, NO_MASKS, NO_NUMBERS, NO_ROWS
from tiltyard.policies.kernels.mlp import BLOCK, FlatMlp, FlatNetwork

METRICS = ("loss", "mean_q", "td_error", "grad_norm")
_LOSS, _MEAN_Q, _ERROR, _NORM = range(len(METRICS))


class DQNBatch(NamedTuple):
    """One minibatch of transitions, normalised for the network."""

    features: Array
    actions: Array  # These are indices among the joint actions.
    rewards: Array
    discounts: Array
    next_features: Array
    next_allowed: Array | None
    weights: Array


class DQNKernel:
    """The compiled gradient step of a `DQNNetwork`, whose parameters it updates in place."""

    def __init__(
        self, network: Any, target: nn.Module, double: bool, max_grad_norm: float | None
    ) -> None:
        flat = FlatNetwork(network)
        (self._online,) = flat.flat_mlps.values()
        (self._target,) = FlatNetwork(target).flat_mlps.values()
        self._actions = network.actions.count
        self._double = double
        self.optimiser = FlatAdam(flat, max_grad_norm)
        empty = DQNBatch(NO_ROWS, NO_INDICES, NO_NUMBERS, NO_NUMBERS, NO_ROWS, None, NO_NUMBERS)
        self.step(empty, 0)

    def step(self, batch: DQNBatch, lr: float) -> tuple[Array, Array]:
        """Take one gradient step, and return each row's TD error and each of `METRICS`."""
        if batch.next_allowed is None:
            batch = batch._replace(next_allowed=NO_MASKS)
        errors, metrics = np.empty(len(batch.features), np.float32), np.zeros(len(METRICS))
        networks, adam = (self._online, self._target), self.optimiser.adam
        _step(*networks, adam, batch, self._actions, self._double, float(lr), errors, metrics)
        return errors, metrics


@compiled
def _step(
    online: FlatMlp,
    target: FlatMlp,
    adam: AdamState,
    batch: Any,
    actions: int,
    double: bool,
    lr: float,
    errors: Array,
    metrics: Array,
) -> None:
    if len(errors) == 0:
        return
    share, duelling = 1 / len(errors), online.layers[-1, 2] > actions
    outputs, deltas, target_values = online.outputs, online.output_deltas, target.outputs
    selector = outputs if double else target_values
    mlp.transpose_weights(online)
    for first in range(0, len(errors), BLOCK):
        features = batch.features[first : first + BLOCK]
        next_features = batch.next_features[first : first + BLOCK]
        mlp.forward(target, next_features)
        if double:
            mlp.forward(online, next_features)
        for row in range(len(features)):
            source = first + row
            best = _best_allowed(selector, row, batch.next_allowed, source, actions)
            future = _value(target_values, row, best, actions, duelling)
            errors[source] = -(batch.rewards[source] + batch.discounts[source] * future)

        mlp.forward(online, features)
        for row in range(len(features)):
            source = first + row
            value = _value(outputs, row, batch.actions[source], actions, duelling)
            errors[source] += value
            error, weight = errors[source], share * batch.weights[source]
            metrics[_LOSS] += weight * (error * error / 2 if abs(error) < 1 else abs(error) - 0.5)
            metrics[_MEAN_Q] += share * value
            metrics[_ERROR] += share * abs(error)
            slope = weight * min(max(error, -1.0), 1.0)
            for action in range(actions):
                deltas[row, action] = -slope / actions if duelling else 0.0
            deltas[row, batch.actions[source]] += slope
            if duelling:
                deltas[row, actions] = slope
        mlp.backward(online, features)
    metrics[_NORM] = adam_step(adam, lr)


@inner
def _best_allowed(outputs: Array, row: int, allowed: Array, source: int, actions: int) -> int:
    best = -1
    for action in range(actions):
        if len(allowed) and not allowed[source, action]:
            continue
        if best < 0 or outputs[row, action] > outputs[row, best]:
            best = action
    return best


@inner
def _value(outputs: Array, row: int, action: int, actions: int, duelling: bool) -> float:
    value: float = outputs[row, action]
    if duelling:
        value += outputs[row, actions]
        for other in range(actions):
            value -= outputs[row, other] / actions
    return value
