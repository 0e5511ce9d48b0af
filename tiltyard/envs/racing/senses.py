"""What the driver sees. All of it is relative to the car, and scaled to about 1."""

import math
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.compiling import inner
from tiltyard.core.payloads import Array
from tiltyard.envs.racing.car import rotated
from tiltyard.envs.racing.circuit import AHEAD
from tiltyard.envs.racing.lines import SPACING

_ANGLES = np.radians([-90, -45, -20, -8, 0, 8, 20, 45, 90])
_COSINES, _SINES, _AHEAD = np.cos(_ANGLES), np.sin(_ANGLES), np.array(AHEAD)
RANGE = 60.0
_MOST_GATES = 64

RANGES = 10  # where the range finders begin; then the road's bearings, then its bends
BEARINGS = RANGES + len(_ANGLES)
BENDS = BEARINGS + len(AHEAD)
SIZE = BENDS + len(AHEAD)
BOUND = 10.0


@inner
def observe(car: Any, points: Array, seen: Array) -> None:
    here, ahead = points[car.point], points[car.point + 1]
    seen[0], seen[1], seen[2], seen[3] = car.forward / 50, car.leftward / 5, car.yaw_rate, car.wheel
    seen[4], seen[5] = car.steering, car.pedal
    seen[6] = (blend(here.left_edge, ahead.left_edge, car.share) - car.offset) / 10
    seen[7] = (blend(here.right_edge, ahead.right_edge, car.share) + car.offset) / 10
    normal_x, normal_y = normal_at(car, points)
    seen[8], seen[9] = rotated(car.facing_x, car.facing_y, normal_y, normal_x)
    for ray in range(len(_COSINES)):
        along_x, along_y = rotated(car.facing_x, car.facing_y, _COSINES[ray], _SINES[ray])
        seen[RANGES + ray] = distance_to_wall(car, points, along_x, along_y) / RANGE
    for look in range(len(_AHEAD)):
        near, far = points[car.point + _AHEAD[look]], points[car.point + _AHEAD[look] + 1]
        x, y = blend(near.x, far.x, car.share) - car.x, blend(near.y, far.y, car.share) - car.y
        seen[BEARINGS + look] = (y * car.facing_x - x * car.facing_y) / (_AHEAD[look] * SPACING)
        seen[BENDS + look] = here.bends[look]
    for feature in range(SIZE):
        seen[feature] = min(max(seen[feature], -BOUND), BOUND)


@inner
def blend(first: float, second: float, share: float) -> float:
    return first + (second - first) * share


@inner
def normal_at(car: Any, points: Array) -> tuple[float, float]:
    here, ahead = points[car.point], points[car.point + 1]
    x = blend(here.normal_x, ahead.normal_x, car.share)
    y = blend(here.normal_y, ahead.normal_y, car.share)
    scale = 1 / math.sqrt(x * x + y * y + 1e-12)
    return x * scale, y * scale


@inner
def distance_to_wall(car: Any, points: Array, along_x: float, along_y: float) -> float:
    """Follows the ray through the gates that join the two walls at each point, until it misses one.

    So it costs the same on any circuit, and never meets a wall that only a bridge passes over.
    """
    near = _posts(car, points[car.point], along_x, along_y)
    far = _posts(car, points[car.point + 1], along_x, along_y)
    gate, way = car.point + 1, 1
    if near.left_side <= 0 < near.right_side:  # it points back along the track
        near, far, gate, way = far, near, car.point, -1
    for _ in range(_MOST_GATES):
        if way * far.left_side <= 0 < way * near.left_side:
            return _crossing(near.left_side, far.left_side, near.left_depth, far.left_depth)
        if not way * far.right_side <= 0 < way * far.left_side:
            return _crossing(near.right_side, far.right_side, near.right_depth, far.right_depth)
        if min(far.left_depth, far.right_depth) > RANGE:
            break
        gate += way
        near, far = far, _posts(car, points[gate], along_x, along_y)
    return RANGE


class _Posts(NamedTuple):
    """A gate's two ends: how far each lies to the left of a ray, and along it."""

    left_side: float
    right_side: float
    left_depth: float
    right_depth: float


@inner
def _posts(car: Any, point: Any, along_x: float, along_y: float) -> _Posts:
    depth, side = rotated(point.x - car.x, point.y - car.y, along_x, -along_y)
    deeper, aside = rotated(point.normal_x, point.normal_y, along_x, -along_y)
    left, right = point.left_wall, point.right_wall
    return _Posts(
        side + left * aside, side - right * aside, depth + left * deeper, depth - right * deeper
    )


@inner
def _crossing(side: float, next_side: float, depth: float, next_depth: float) -> float:
    share = side / (side - next_side) if side != next_side else 0.0
    return min(max(blend(depth, next_depth, share), 0.0), RANGE)
