"""The lap that a point with the car's grip, power, brakes and drag would drive along a line."""

import math

import numpy as np

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.envs.racing import lines
from tiltyard.envs.racing.car import BRAKE, DRAG, GRIP, TOP_SPEED, most_drive


def speed_profile(line: Array) -> Array:
    """What each bend allows, lowered by a forward pass for power and a backward for brakes."""
    bends = np.maximum(abs(lines.curvatures(line)), 1e-9)
    speeds: Array = np.minimum(np.sqrt(GRIP / bends), TOP_SPEED)
    _lower(speeds, bends, lines.steps(line), int(speeds.argmin()))
    return speeds


def lap_time(line: Array) -> float:
    speeds = speed_profile(line)
    return float((2 * lines.steps(line) / (speeds + np.roll(speeds, -1))).sum())


@compiled
def _lower(speeds: Array, bends: Array, steps: Array, slowest: int) -> None:
    count = len(speeds)
    for passed in range(2 * count):  # twice round, as drag may slow even the slowest bend
        here, ahead = (slowest + passed) % count, (slowest + passed + 1) % count
        speed = speeds[here]
        gain = min(most_drive(speed), _spare_grip(speed, bends[here])) - DRAG * speed**2
        speeds[ahead] = min(speeds[ahead], math.sqrt(speed**2 + 2 * gain * steps[here]))
    for passed in range(count):
        here, behind = (slowest - passed) % count, (slowest - passed - 1) % count
        speed = speeds[here]
        loss = min(BRAKE, _spare_grip(speed, bends[here])) + DRAG * speed**2
        speeds[behind] = min(speeds[behind], math.sqrt(speed**2 + 2 * loss * steps[behind]))


@inner
def _spare_grip(speed: float, bend: float) -> float:
    return math.sqrt(max(GRIP**2 - (speed**2 * bend) ** 2, 0.0))
