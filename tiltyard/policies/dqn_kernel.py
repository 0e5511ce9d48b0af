"""DQN's fast path: a gradient step in one compiled call. `dqn.AutogradSteps` defines its result."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.policies.kernels import mlp
from tiltyard.policies.kernels.adam import Adam, adam_step
from tiltyard.policies.kernels.arrays import NO_INDICES, NO_MASKS, NO_NUMBERS, NO_ROWS
from tiltyard.policies.kernels.flat import FlatAdam, FlatNetwork
from tiltyard.policies.kernels.mlp import BLOCK, Stack

if TYPE_CHECKING:
    from tiltyard.policies.dqn import DQNLearn

MEASURES = ("loss", "mean_q", "td_error", "grad_norm")
_LOSS, _MEAN_Q, _ERROR, _NORM = range(len(MEASURES))


class QBatch(NamedTuple):
    features: Array
    actions: Array  # indices among the joint actions
    rewards: Array
    discounts: Array
    next_features: Array
    next_allowed: Array | None
    weights: Array


class CompiledSteps:
    def __init__(self, mode: "DQNLearn") -> None:
        flat = FlatNetwork(mode.network)
        (self._online,) = flat.stacks.values()
        (self._target,) = FlatNetwork(mode.target.model).stacks.values()
        self._actions = mode.network.actions.count
        self._double = mode.config.double
        self.optimiser = FlatAdam(flat, mode.config.max_grad_norm)
        self.run(QBatch(NO_ROWS, NO_INDICES, NO_NUMBERS, NO_NUMBERS, NO_ROWS, None, NO_NUMBERS), 0)

    def run(self, batch: QBatch, lr: float) -> tuple[Array, Array]:
        if batch.next_allowed is None:
            batch = batch._replace(next_allowed=NO_MASKS)
        errors, measures = np.empty(len(batch.features), np.float32), np.zeros(len(MEASURES))
        networks, adam = (self._online, self._target), self.optimiser.adam
        _step(*networks, adam, batch, self._actions, self._double, float(lr), errors, measures)
        return errors, measures


@compiled
def _step(
    online: Stack,
    target: Stack,
    adam: Adam,
    batch: Any,
    actions: int,
    double: bool,
    lr: float,
    errors: Array,
    measures: Array,
) -> None:
    if len(errors) == 0:
        return
    share, duelling = 1 / len(errors), online.layers[-1, 2] > actions
    outputs, deltas, judge = online.outputs, online.output_deltas, target.outputs
    chooser = outputs if double else judge
    mlp.transpose_weights(online)
    for first in range(0, len(errors), BLOCK):
        features = batch.features[first : first + BLOCK]
        next_features = batch.next_features[first : first + BLOCK]
        mlp.forward(target, next_features)
        if double:
            mlp.forward(online, next_features)
        for row in range(len(features)):
            source = first + row
            best = _best_allowed(chooser, row, batch.next_allowed, source, actions)
            future = _value(judge, row, best, actions, duelling)
            errors[source] = -(batch.rewards[source] + batch.discounts[source] * future)

        mlp.forward(online, features)
        for row in range(len(features)):
            source = first + row
            value = _value(outputs, row, batch.actions[source], actions, duelling)
            errors[source] += value
            error, weight = errors[source], share * batch.weights[source]
            measures[_LOSS] += weight * (error * error / 2 if abs(error) < 1 else abs(error) - 0.5)
            measures[_MEAN_Q] += share * value
            measures[_ERROR] += share * abs(error)
            slope = weight * min(max(error, -1.0), 1.0)
            for action in range(actions):
                deltas[row, action] = -slope / actions if duelling else 0.0
            deltas[row, batch.actions[source]] += slope
            if duelling:
                deltas[row, actions] = slope
        mlp.backward(online, features)
    measures[_NORM] = adam_step(adam, lr)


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
