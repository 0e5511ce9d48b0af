"""PPO's epoch on a game's network. `policies/ppo.py` defines its result."""

from itertools import pairwise
from typing import Any

import numpy as np

from tiltyard.core.jit import compiled
from tiltyard.core.payloads import Array, Settings
from tiltyard.monsters.policy.kernels.passes import Outputs, Steps, TreePasses
from tiltyard.policies.kernels.adam import FlatAdam
from tiltyard.policies.kernels.matmul import NO_NUMBERS
from tiltyard.policies.kernels.ppo import (
    METRICS,
    Coefficients,
    PPOBatch,
    mean_metrics,
    surrogate_slope,
    value_slope,
)
from tiltyard.policies.objectives import MAX_LOG_RATIO
from tiltyard.policies.ppo import PPOConfig

_LOSS, _ENTROPY, _NORM = map(METRICS.index, ("loss", "entropy", "grad_norm"))


class TreePPOKernel:
    """The compiled epoch and critic of a `TreeNetwork`, whose parameters it updates in place."""

    def __init__(self, network: Any, start: Any, config: PPOConfig) -> None:
        """`start` is the network that `policy.start_kl_coef` holds this one near, or None."""
        self._config, self._passes = config, TreePasses(network)
        self._start = None if start is None else TreePasses(start)
        self._start_log_probs = np.zeros(0, np.float32)
        self.start_kl = 0.0  # the mean of the last epoch
        self.optimiser = FlatAdam(self._passes.flat, config.max_grad_norm)

    def values(self, features: Array) -> Array:
        """Return the critic's value of each row."""
        return self._passes.values(features)

    def prepare(self, batch: PPOBatch) -> None:
        """Compute what stays the same through all the epochs on a batch."""
        if self._start:
            self._start_log_probs = self._start.log_probs(_steps_of(batch))

    def epoch(self, batch: PPOBatch, order: Array, bounds: Array, settings: Settings) -> Array:
        """Step on each minibatch of `order` between `bounds`, and return the mean `METRICS`."""
        config, steps = self._config, _steps_of(batch)
        coefs = Coefficients.of(settings, config.value_coef, config.value_clip, config.adam_epsilon)
        columns = batch.log_probs, batch.advantages, batch.values, batch.returns
        metrics, start_kl, penalty = np.zeros(len(METRICS)), 0.0, 0.0
        for first, stop in pairwise(bounds.tolist()):
            share = 1 / (stop - first)  # This is one row's weight in the mean.
            for block in self._passes.forward(steps, order[first:stop]):
                at_log_probs, at_values = slopes = np.empty((2, len(block.rows)), np.float32)
                _find_slopes(block, *columns, coefs, share, metrics, slopes)
                if self._start:
                    kls, kl_slopes = self._kl_from_start(block)
                    start_kl += share * float(kls.sum())
                    at_log_probs += config.start_kl_coef * share * kl_slopes
                own, at_sets = self._set_penalty(batch, steps, block.rows)
                penalty += share * own
                at_entropies = -coefs.entropy_coef * share
                self._passes.backward(at_log_probs, at_entropies, at_values, share * at_sets)
            metrics[_NORM] += self.optimiser.step(coefs.lr, coefs.adam_epsilon)
        metrics = mean_metrics(metrics, len(bounds) - 1, coefs)
        self.start_kl = start_kl / (len(bounds) - 1)
        metrics[_LOSS] += config.start_kl_coef * self.start_kl + penalty / (len(bounds) - 1)
        return metrics

    def _set_penalty(self, batch: Any, steps: Steps, rows: Array) -> tuple[float, Array]:
        """Return a subclass's loss on `set_log_probs`, summed over the rows, and its slopes."""
        return 0.0, NO_NUMBERS

    def _kl_from_start(self, block: Outputs) -> tuple[Array, Array]:
        """Return each row's estimate of KL(policy, start), and its slope at the log-probability."""
        log_ratios = self._start_log_probs[block.rows] - block.log_probs
        limited = log_ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        growth = np.expm1(limited)
        return growth - limited, -growth * (limited == log_ratios)


def _steps_of(batch: PPOBatch) -> Steps:
    assert batch.masks is not None
    return Steps(batch.features, batch.masks, batch.actions[:, 0].astype(np.int64))


@compiled
def _find_slopes(
    block: Outputs,
    log_probs: Array,
    advantages: Array,
    values: Array,
    returns: Array,
    coefs: Coefficients,
    share: float,
    metrics: Array,
    slopes: Array,
) -> None:
    """Set the loss's slopes at each row's log-probability and value, and add to the metrics."""
    for row in range(len(block.rows)):
        source = block.rows[row]
        log_ratio = np.float64(block.log_probs[row]) - log_probs[source]
        slope = surrogate_slope(log_ratio, advantages[source], coefs, share, metrics)
        slopes[0, row] = share * slope
        before, target = values[source], returns[source]
        slopes[1, row] = value_slope(block.values[row], before, target, coefs, share, metrics)
        metrics[_ENTROPY] += share * block.entropies[row]
