"""What the driver sees. All of it is relative to the car, and scaled to about 1."""

import math
from typing import Any

import numpy as np

from tiltyard.core.jit import inner
from tiltyard.core.payloads import Array
from tiltyard.envs.racing import range_finders
from tiltyard.envs.racing.car import blend, rotated
from tiltyard.envs.racing.circuit import AHEAD
from tiltyard.envs.racing.lines import SPACING

_AHEAD = np.array(AHEAD)
_PER_METRE = 1 / (_AHEAD * SPACING)

RANGES = 10  # where the range finders begin; then the road's bearings, then its bends
BEARINGS = RANGES + len(range_finders.ANGLES)
BENDS = BEARINGS + len(AHEAD)
SIZE = BENDS + len(AHEAD)
BOUND = 10.0


@inner
def observe(car: Any, points: Array, bends: Array, seen: Array) -> None:
    here, ahead = points[car.point], points[car.point + 1]
    seen[0], seen[1], seen[2], seen[3] = car.forward / 50, car.leftward / 5, car.yaw_rate, car.wheel
    seen[4], seen[5] = car.steering, car.pedal
    seen[6] = (blend(here.left_edge, ahead.left_edge, car.share) - car.offset) / 10
    seen[7] = (blend(here.right_edge, ahead.right_edge, car.share) + car.offset) / 10
    normal_x, normal_y = normal_at(car, points)
    seen[8], seen[9] = rotated(car.facing_x, car.facing_y, normal_y, normal_x)
    range_finders.sweep(car, points, seen[RANGES:BEARINGS])
    for ray in range(RANGES, BEARINGS):
        seen[ray] *= 1 / range_finders.RANGE
    for look in range(len(_AHEAD)):
        near, far = points[car.point + _AHEAD[look]], points[car.point + _AHEAD[look] + 1]
        x, y = blend(near.x, far.x, car.share) - car.x, blend(near.y, far.y, car.share) - car.y
        seen[BEARINGS + look] = (y * car.facing_x - x * car.facing_y) * _PER_METRE[look]
        seen[BENDS + look] = bends[car.point, look]
    for feature in range(SIZE):
        seen[feature] = min(max(seen[feature], -BOUND), BOUND)


@inner
def normal_at(car: Any, points: Array) -> tuple[float, float]:
    here, ahead = points[car.point], points[car.point + 1]
    x = blend(here.normal_x, ahead.normal_x, car.share)
    y = blend(here.normal_y, ahead.normal_y, car.share)
    scale = 1 / math.sqrt(x * x + y * y + 1e-12)
    return x * scale, y * scale
