"""PPO's fast path: a whole epoch in one compiled call. `policies/ppo.py` defines its result."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array, Settings
from tiltyard.core.spaces import Spaces
from tiltyard.policies.kernels import mlp
from tiltyard.policies.kernels.adam import AdamState, FlatAdam, adam_step
from tiltyard.policies.kernels.matmul import NO_INDICES, NO_MASKS, NO_NUMBERS, NO_ROWS
from tiltyard.policies.kernels.mlp import BLOCK, FlatMlp, FlatNetwork
from tiltyard.policies.kernels.sampling import softmax
from tiltyard.policies.networks.distributions import LOG_SQRT_2PI
from tiltyard.policies.objectives import MAX_LOG_RATIO

METRICS = ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction", "grad_norm")
_LOSS, _POLICY, _VALUE, _ENTROPY, _KL, _CLIPPED, _NORM = range(len(METRICS))


class PPOBatch(NamedTuple):
    """The steps of one update, a row each. An epoch's order names the valid ones."""

    features: Array
    masks: Array | None
    actions: Array
    log_probs: Array  # These are under the policy that acted.
    advantages: Array
    values: Array  # These are from before this update.
    returns: Array


class Coefficients(NamedTuple):
    """The numbers that shape the loss and the step in one epoch."""

    lr: float
    clip: float
    entropy_coef: float
    kl_coef: float
    value_coef: float
    value_clip: float
    adam_epsilon: float

    @classmethod
    def of(
        cls, settings: Settings, value_coef: float, value_clip: float | None, adam_epsilon: float
    ) -> Self:
        """Return the learn mode's settings together with those keys that never change."""
        return cls(
            **{name: float(value) for name, value in settings.items()},
            value_coef=value_coef,
            value_clip=value_clip or math.inf,
            adam_epsilon=adam_epsilon,
        )


class _Workspace(NamedTuple):
    choices: Array
    log_std: Array
    log_std_gradient: Array
    features: Array  # [BLOCK, features], to gather rows into
    # [3, outputs]: probabilities; their logs, or standard scores; d log_prob / d output
    scratch: Array


class PPOKernel:
    """The compiled epoch and critic of a `PPONetwork`, whose parameters it updates in place."""

    def __init__(
        self,
        network: Any,
        spaces: Spaces,
        value_coef: float,
        value_clip: float | None,
        max_grad_norm: float | None,
        adam_epsilon: float,
    ) -> None:
        self._fixed = value_coef, value_clip, adam_epsilon
        self._flat = flat = FlatNetwork(network)
        self._actor, self._critic = flat.mlps
        self._workspace = _Workspace(
            np.array(spaces.action.choices, np.int64),
            flat.view(network.log_std, flat.parameters),
            flat.view(network.log_std, flat.gradients),
            np.empty((BLOCK, spaces.observation.size), np.float32),
            np.empty((3, spaces.action.size), np.float32),
        )
        self.optimiser = FlatAdam(flat, max_grad_norm)
        empty = PPOBatch(NO_ROWS, None, NO_ROWS, *[NO_NUMBERS] * 4)
        self.epoch(empty, NO_INDICES, NO_INDICES, dict.fromkeys(Coefficients._fields[:4], 0))

    def values(self, features: Array) -> Array:
        """Return the critic's value of each row."""
        return self._flat.outputs(self._critic, features)[:, 0]

    def epoch(self, batch: PPOBatch, order: Array, bounds: Array, settings: Settings) -> Array:
        """Step on each minibatch of `order` between `bounds`, and return the mean `METRICS`."""
        coefs = Coefficients.of(settings, *self._fixed)
        if batch.masks is None:
            batch = batch._replace(masks=NO_MASKS)
        actor, critic = self._flat.flat_mlps[self._actor], self._flat.flat_mlps[self._critic]
        adam, metrics = self.optimiser.adam, np.zeros(len(METRICS))
        _epoch(actor, critic, self._workspace, adam, batch, order, bounds, coefs, metrics)
        return mean_metrics(metrics, len(bounds) - 1, coefs)


def mean_metrics(sums: Array, minibatches: int, coefs: Coefficients) -> Array:
    """Return the mean `METRICS` of an epoch, given the sums of all but the loss."""
    metrics = sums / minibatches
    metrics[_LOSS] = (
        metrics[_POLICY]
        + coefs.value_coef * metrics[_VALUE]
        - coefs.entropy_coef * metrics[_ENTROPY]
        + coefs.kl_coef * metrics[_KL]
    )
    return metrics


@compiled
def _epoch(
    actor: FlatMlp,
    critic: FlatMlp,
    workspace: _Workspace,
    adam: AdamState,
    batch: PPOBatch,
    order: Array,
    bounds: Array,
    coefs: Coefficients,
    metrics: Array,
) -> None:
    for minibatch in range(len(bounds) - 1):
        start, stop = bounds[minibatch], bounds[minibatch + 1]
        share = 1 / (stop - start)  # This is one row's weight in the mean.
        mlp.transpose_weights(actor)
        mlp.transpose_weights(critic)
        for first in range(start, stop, BLOCK):
            rows = order[first : min(first + BLOCK, stop)]
            block = workspace.features[: len(rows)]
            for row in range(len(rows)):
                for feature in range(block.shape[1]):
                    block[row, feature] = batch.features[rows[row], feature]

            mlp.forward(actor, block)
            _policy_deltas(actor, workspace, batch, rows, coefs, share, metrics)
            mlp.backward(actor, block)
            mlp.forward(critic, block)
            _value_deltas(critic, batch, rows, coefs, share, metrics)
            mlp.backward(critic, block)
        metrics[_NORM] += adam_step(adam, coefs.lr, coefs.adam_epsilon)


@inner
def _policy_deltas(
    actor: FlatMlp,
    workspace: _Workspace,
    batch: Any,
    rows: Array,
    coefs: Coefficients,
    share: float,
    metrics: Array,
) -> None:
    choices, log_std, log_std_gradient, _, scratch = workspace
    outputs, deltas = actor.outputs, actor.output_deltas
    actions, masks = batch.actions, batch.masks
    bonus = coefs.entropy_coef * share
    for row in range(len(rows)):
        source, log_prob, entropy, options = rows[row], 0.0, 0.0, 0
        for column in range(len(choices)):
            start, options = options, options + choices[column]
            softmax(outputs, masks, row, source, start, options, scratch)
            chosen, choice_entropy = start + int(actions[source, column]), 0.0
            for option in range(start, options):
                choice_entropy -= scratch[0, option] * scratch[1, option]
            for option in range(start, options):
                deltas[row, option] = (
                    bonus * scratch[0, option] * (scratch[1, option] + choice_entropy)
                )
                scratch[2, option] = (option == chosen) - scratch[0, option]  # d log_prob / d logit
            log_prob += scratch[1, chosen]
            entropy += choice_entropy
        for axis in range(len(log_std)):
            output, precision = options + axis, math.exp(-log_std[axis])
            score = (actions[source, len(choices) + axis] - outputs[row, output]) * precision
            scratch[1, output], scratch[2, output] = score, score * precision
            deltas[row, output] = 0
            log_prob -= score * score / 2 + log_std[axis] + LOG_SQRT_2PI
            entropy += log_std[axis] + LOG_SQRT_2PI + 0.5

        log_ratio = log_prob - batch.log_probs[source]
        slope = share * surrogate_slope(log_ratio, batch.advantages[source], coefs, share, metrics)
        metrics[_ENTROPY] += share * entropy
        for output in range(options + len(log_std)):
            deltas[row, output] += slope * scratch[2, output]
        for axis in range(len(log_std)):
            log_std_gradient[axis] += slope * (scratch[1, options + axis] ** 2 - 1) - bonus


@inner
def surrogate_slope(
    log_ratio: float, advantage: float, coefs: Coefficients, share: float, metrics: Array
) -> float:
    """Return d (clipped surrogate + KL penalty) / d log_prob, for one row."""
    limited = min(max(log_ratio, -MAX_LOG_RATIO), MAX_LOG_RATIO)
    ratio = math.exp(limited)
    gain = ratio * advantage
    clipped_gain = min(max(ratio, 1 - coefs.clip), 1 + coefs.clip) * advantage
    metrics[_POLICY] -= share * min(gain, clipped_gain)
    metrics[_KL] += share * max(ratio - 1 - limited, 0.0)
    metrics[_CLIPPED] += share * (abs(ratio - 1) > coefs.clip)
    if abs(log_ratio) > MAX_LOG_RATIO:
        return 0.0
    return coefs.kl_coef * (ratio - 1) - (0.0 if gain > clipped_gain else gain)


@inner
def _value_deltas(
    critic: FlatMlp,
    batch: PPOBatch,
    rows: Array,
    coefs: Coefficients,
    share: float,
    metrics: Array,
) -> None:
    values, deltas = critic.outputs, critic.output_deltas
    for row in range(len(rows)):
        before, target = batch.values[rows[row]], batch.returns[rows[row]]
        deltas[row, 0] = value_slope(values[row, 0], before, target, coefs, share, metrics)


@inner
def value_slope(
    value: float, before: float, target: float, coefs: Coefficients, share: float, metrics: Array
) -> float:
    """Return d (one row's share of the loss) / d value, given the value `before` this update."""
    moved = value - before
    error = slope = float(value - target)
    if abs(moved) > coefs.value_clip:
        clipped = before + math.copysign(coefs.value_clip, moved)
        if abs(clipped - target) > abs(error):
            error, slope = clipped - target, 0.0
    metrics[_VALUE] += share * error * error
    return 2 * coefs.value_coef * share * slope
