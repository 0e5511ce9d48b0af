"""PPO's fast path: a whole epoch in one compiled call. `ppo_autograd` defines its result."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array, Settings
from tiltyard.policies.distributions import LOG_SQRT_2PI
from tiltyard.policies.kernels import mlp
from tiltyard.policies.kernels.adam import Adam, adam_step
from tiltyard.policies.kernels.arrays import NO_INDICES, NO_MASKS, NO_NUMBERS, NO_ROWS
from tiltyard.policies.kernels.flat import FlatAdam, FlatNetwork
from tiltyard.policies.kernels.mlp import BLOCK, Stack
from tiltyard.policies.kernels.sampling import softmax
from tiltyard.policies.objectives import MAX_LOG_RATIO

if TYPE_CHECKING:
    from tiltyard.policies.ppo import PPOLearn

MEASURES = ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction", "grad_norm")
_LOSS, _POLICY, _VALUE, _ENTROPY, _KL, _CLIPPED, _NORM = range(len(MEASURES))


class Batch(NamedTuple):
    """The steps of one update, a row each. An epoch's order names the valid ones."""

    features: Array
    masks: Array | None
    actions: Array
    log_probs: Array  # under the policy that acted
    advantages: Array
    values: Array  # before this update
    returns: Array


class _Terms(NamedTuple):
    lr: float
    clip: float
    entropy_coef: float
    kl_coef: float
    value_coef: float
    value_clip: float


class _Workspace(NamedTuple):
    choices: Array
    log_std: Array
    log_std_gradient: Array
    features: Array  # [BLOCK, features], to gather rows into
    scratch: (
        Array  # [3, outputs]: probabilities; their logs, or standard scores; d log_prob / d output
    )


class CompiledEpochs:
    def __init__(self, mode: "PPOLearn") -> None:
        self._config = mode.config
        self._flat = flat = FlatNetwork(mode.network)
        self._actor, self._critic = flat.mlps
        self._workspace = _Workspace(
            np.array(mode.spaces.action.choices, np.int64),
            flat.view(mode.network.log_std, flat.parameters),
            flat.view(mode.network.log_std, flat.gradients),
            np.empty((BLOCK, mode.spaces.observation.size), np.float32),
            np.empty((3, mode.spaces.action.size), np.float32),
        )
        self.optimiser = FlatAdam(flat, mode.config.max_grad_norm)
        nothing = Batch(NO_ROWS, None, NO_ROWS, *[NO_NUMBERS] * 4)
        self.run(nothing, NO_INDICES, NO_INDICES, dict.fromkeys(mode.settings, 0))

    def hold(self, column: Array) -> Array:
        return column

    def values(self, features: Array) -> Array:
        return self._flat.outputs(self._critic, features)[:, 0]

    def run(self, batch: Batch, order: Array, bounds: Array, settings: Settings) -> Array:
        terms = _Terms(
            **{name: float(value) for name, value in settings.items()},
            value_coef=self._config.value_coef,
            value_clip=self._config.value_clip or math.inf,
        )
        if batch.masks is None:
            batch = batch._replace(masks=NO_MASKS)
        actor, critic = self._flat.stacks[self._actor], self._flat.stacks[self._critic]
        measures = np.zeros(len(MEASURES))
        _epoch(
            actor,
            critic,
            self._workspace,
            self.optimiser.adam,
            batch,
            order,
            bounds,
            terms,
            measures,
        )
        measures /= len(bounds) - 1
        measures[_LOSS] = (
            measures[_POLICY]
            + terms.value_coef * measures[_VALUE]
            - terms.entropy_coef * measures[_ENTROPY]
            + terms.kl_coef * measures[_KL]
        )
        return measures


@compiled
def _epoch(
    actor: Stack,
    critic: Stack,
    workspace: _Workspace,
    adam: Adam,
    batch: Batch,
    order: Array,
    bounds: Array,
    terms: _Terms,
    measures: Array,
) -> None:
    for minibatch in range(len(bounds) - 1):
        start, stop = bounds[minibatch], bounds[minibatch + 1]
        share = 1 / (stop - start)  # of one row in the mean
        mlp.transpose_weights(actor)
        mlp.transpose_weights(critic)
        for first in range(start, stop, BLOCK):
            rows = order[first : min(first + BLOCK, stop)]
            block = workspace.features[: len(rows)]
            for row in range(len(rows)):
                for feature in range(block.shape[1]):
                    block[row, feature] = batch.features[rows[row], feature]

            mlp.forward(actor, block)
            _policy_deltas(actor, workspace, batch, rows, terms, share, measures)
            mlp.backward(actor, block)
            mlp.forward(critic, block)
            _value_deltas(critic, batch, rows, terms, share, measures)
            mlp.backward(critic, block)
        measures[_NORM] += adam_step(adam, terms.lr)


@inner
def _policy_deltas(
    actor: Stack,
    workspace: _Workspace,
    batch: Any,
    rows: Array,
    terms: _Terms,
    share: float,
    measures: Array,
) -> None:
    choices, log_std, log_std_gradient, _, scratch = workspace
    outputs, deltas = actor.outputs, actor.output_deltas
    actions, masks = batch.actions, batch.masks
    bonus = terms.entropy_coef * share
    for row in range(len(rows)):
        source, log_prob, entropy, options = rows[row], 0.0, 0.0, 0
        for column in range(len(choices)):
            start, options = options, options + choices[column]
            softmax(outputs, masks, row, source, start, options, scratch)
            chosen, spread = start + int(actions[source, column]), 0.0
            for option in range(start, options):
                spread -= scratch[0, option] * scratch[1, option]
            for option in range(start, options):
                deltas[row, option] = bonus * scratch[0, option] * (scratch[1, option] + spread)
                scratch[2, option] = (option == chosen) - scratch[0, option]  # d log_prob / d logit
            log_prob += scratch[1, chosen]
            entropy += spread
        for axis in range(len(log_std)):
            output, precision = options + axis, math.exp(-log_std[axis])
            score = (actions[source, len(choices) + axis] - outputs[row, output]) * precision
            scratch[1, output], scratch[2, output] = score, score * precision
            deltas[row, output] = 0
            log_prob -= score * score / 2 + log_std[axis] + LOG_SQRT_2PI
            entropy += log_std[axis] + LOG_SQRT_2PI + 0.5

        log_ratio = log_prob - batch.log_probs[source]
        slope = share * _surrogate_slope(
            log_ratio, batch.advantages[source], terms, share, measures
        )
        measures[_ENTROPY] += share * entropy
        for output in range(options + len(log_std)):
            deltas[row, output] += slope * scratch[2, output]
        for axis in range(len(log_std)):
            log_std_gradient[axis] += slope * (scratch[1, options + axis] ** 2 - 1) - bonus


@inner
def _surrogate_slope(
    log_ratio: float, advantage: float, terms: _Terms, share: float, measures: Array
) -> float:
    """d (clipped surrogate + KL penalty) / d log_prob, for one row."""
    limited = min(max(log_ratio, -MAX_LOG_RATIO), MAX_LOG_RATIO)
    ratio = math.exp(limited)
    gain = ratio * advantage
    clipped_gain = min(max(ratio, 1 - terms.clip), 1 + terms.clip) * advantage
    measures[_POLICY] -= share * min(gain, clipped_gain)
    measures[_KL] += share * max(ratio - 1 - limited, 0.0)
    measures[_CLIPPED] += share * (abs(ratio - 1) > terms.clip)
    if abs(log_ratio) > MAX_LOG_RATIO:
        return 0.0
    return terms.kl_coef * (ratio - 1) - (0.0 if gain > clipped_gain else gain)


@inner
def _value_deltas(
    critic: Stack,
    batch: Batch,
    rows: Array,
    terms: _Terms,
    share: float,
    measures: Array,
) -> None:
    values, deltas = critic.outputs, critic.output_deltas
    for row in range(len(rows)):
        source = rows[row]
        moved = values[row, 0] - batch.values[source]
        error = slope = float(values[row, 0] - batch.returns[source])
        if abs(moved) > terms.value_clip:
            clipped = batch.values[source] + math.copysign(terms.value_clip, moved)
            if abs(clipped - batch.returns[source]) > abs(error):
                error, slope = clipped - batch.returns[source], 0.0
        measures[_VALUE] += share * error * error
        deltas[row, 0] = 2 * terms.value_coef * share * slope
