"""Which of players' fights have drifted.

A fight's own `drift` finds a state that is strange in itself. It misses one that was rare in
training and has become common, which only all the fights together can show. So a classifier
learns to tell them from fights simulated on the old scenarios.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from tiltyard.core.payloads import Array
from tiltyard.monsters.bundles.calibration import USUAL, mean_states
from tiltyard.monsters.bundles.field import Field
from tiltyard.monsters.releases.reconstruction import simulated
from tiltyard.monsters.runtime.monster import Monster
from tiltyard.monsters.runtime.telemetry import TelemetryLine

_RIDGE, _NEWTON_STEPS, _MOST_DEVIATIONS = 10.0, 8, 5


def drifted(
    field: Field, monster: Monster, fights: Sequence[TelemetryLine], seeds: range
) -> list[TelemetryLine]:
    levels = np.random.default_rng(0).choice([one["level"] for one in fights], len(seeds))
    usual = mean_states(list(simulated(field, monster, field.bouts(seeds), levels).values()))
    is_unlike = unlike(mean_states(fights), usual)
    return [one for one, flag in zip(fights, is_unlike, strict=True) if flag or one["drift"] > 1]


def unlike(real: Array, usual: Array) -> Array:
    """[real] bool: more like the real ones than nearly all the usual ones are. Each half of the
    rows is judged by a classifier that learned from the other."""
    states = np.vstack([real, usual])
    is_real = np.arange(len(real) + len(usual)) < len(real)
    deviations = (states - states.mean(0)) / (states.std(0) + 1e-6)
    scaled = deviations.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    inputs = np.column_stack([scaled, np.ones(len(states))])
    found = np.zeros(len(states), bool)
    for half in (np.arange(len(states)) % 2 == one for one in (0, 1)):
        scores = inputs @ _logistic_regression(inputs[~half], is_real[~half])
        found[half] = scores[half] > np.quantile(scores[half & ~is_real], USUAL)
    return found[is_real]


def _logistic_regression(inputs: Array, labels: Array) -> Array:
    weights = np.zeros(inputs.shape[1])
    ridge = _RIDGE * np.eye(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = expit(inputs @ weights)
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + ridge
        weights -= np.linalg.solve(curvature, inputs.T @ (chances - labels) + ridge @ weights)
    return weights
