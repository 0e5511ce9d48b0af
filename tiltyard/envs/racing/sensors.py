"""What the driver sees. All of it is relative to the car, and scaled to about 1.

The range finders' rays go through the gates that join the two walls at each point. So a ray costs
the same on any circuit, and never meets a wall that only a bridge passes over.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.jit import inner
from tiltyard.core.payloads import Array
from tiltyard.envs.racing.car import blend, rotated
from tiltyard.envs.racing.circuit import AHEAD
from tiltyard.envs.racing.lines import SPACING

RAY_ANGLES = np.radians([-90, -45, -20, -8, 0, 8, 20, 45, 90])
_COSINES, _SINES = np.cos(RAY_ANGLES), np.sin(RAY_ANGLES)
RAY_RANGE = 60.0
_MOST_GATES = 64
_AHEAD = np.array(AHEAD)
_PER_METRE = 1 / (_AHEAD * SPACING)

RANGES = 10  # where the range finders begin; then the road's bearings, then its bends
BEARINGS = RANGES + len(RAY_ANGLES)
BENDS = BEARINGS + len(AHEAD)
SIZE = BENDS + len(AHEAD)
BOUND = 10.0


@inner
def observe(car: Any, points: Array, bends: Array, observation: Array) -> None:
    """Write one car's features into `observation`."""
    here, ahead = points[car.point], points[car.point + 1]
    observation[0], observation[1], observation[2], observation[3] = (
        car.forward / 50,
        car.leftward / 5,
        car.yaw_rate,
        car.wheel,
    )
    observation[4], observation[5] = car.steering, car.pedal
    observation[6] = (blend(here.left_edge, ahead.left_edge, car.share) - car.offset) / 10
    observation[7] = (blend(here.right_edge, ahead.right_edge, car.share) + car.offset) / 10
    normal_x, normal_y = normal_at(car, points)
    observation[8], observation[9] = rotated(car.facing_x, car.facing_y, normal_y, normal_x)
    cast_rays(car, points, observation[RANGES:BEARINGS])
    for ray in range(RANGES, BEARINGS):
        observation[ray] *= 1 / RAY_RANGE
    for look in range(len(_AHEAD)):
        near, far = points[car.point + _AHEAD[look]], points[car.point + _AHEAD[look] + 1]
        x, y = blend(near.x, far.x, car.share) - car.x, blend(near.y, far.y, car.share) - car.y
        observation[BEARINGS + look] = (y * car.facing_x - x * car.facing_y) * _PER_METRE[look]
        observation[BENDS + look] = bends[car.point, look]
    for feature in range(SIZE):
        observation[feature] = min(max(observation[feature], -BOUND), BOUND)


@inner
def normal_at(car: Any, points: Array) -> tuple[float, float]:
    """Return the unit vector to the left of the centre line, where the car is."""
    here, ahead = points[car.point], points[car.point + 1]
    x = blend(here.normal_x, ahead.normal_x, car.share)
    y = blend(here.normal_y, ahead.normal_y, car.share)
    scale = 1 / math.sqrt(x * x + y * y + 1e-12)
    return x * scale, y * scale


class _Post(NamedTuple):
    """One end of a gate, as the driver sees it."""

    forward: float
    leftward: float


@inner
def cast_ray(car: Any, points: Array, ray: int) -> float:
    """Return the distance to the wall along one ray, going from gate to gate until it misses."""
    near, far = _gate(car, points[car.point]), _gate(car, points[car.point + 1])
    gate, way = car.point + 1, 1
    if _side(near[0], ray) <= 0 < _side(near[1], ray):  # It points back along the track.
        near, far, gate, way = far, near, car.point, -1
    for _ in range(_MOST_GATES):
        if way * _side(far[0], ray) <= 0 < way * _side(near[0], ray):
            return _crossing(near[0], far[0], ray)
        if not way * _side(far[1], ray) <= 0 < way * _side(far[0], ray):
            return _crossing(near[1], far[1], ray)
        if min(_depth(far[0], ray), _depth(far[1], ray)) > RAY_RANGE:
            break
        gate += way
        near, far = far, _gate(car, points[gate])
    return RAY_RANGE


@inner
def cast_rays(car: Any, points: Array, ranges: Array) -> None:
    """Do as `cast_ray` does for every ray in one walk, in which the outermost rays end first."""
    near = _gate(car, points[car.point + 1])
    right, left = 0, len(RAY_ANGLES) - 1
    while right <= left and not _passes(near, right):
        ranges[right] = cast_ray(car, points, right)
        right += 1
    while right <= left and not _passes(near, left):
        ranges[left] = cast_ray(car, points, left)
        left -= 1
    for gate in range(car.point + 2, car.point + 1 + _MOST_GATES):
        if right > left or min(near[0].forward, near[1].forward) > RAY_RANGE:
            break
        far = _gate(car, points[gate])
        while right <= left and _side(far[0], left) <= 0:
            ranges[left] = _crossing(near[0], far[0], left)
            left -= 1
        while right <= left and _side(far[1], right) > 0:
            ranges[right] = _crossing(near[1], far[1], right)
            right += 1
        near = far
    for ray in range(right, left + 1):
        ranges[ray] = RAY_RANGE


@inner
def _gate(car: Any, point: Any) -> tuple[_Post, _Post]:
    """Return the left post and the right one."""
    x, y = rotated(point.x - car.x, point.y - car.y, car.facing_x, -car.facing_y)
    across_x, across_y = rotated(point.normal_x, point.normal_y, car.facing_x, -car.facing_y)
    left, right = point.left_wall, point.right_wall
    return (
        _Post(x + left * across_x, y + left * across_y),
        _Post(x - right * across_x, y - right * across_y),
    )


@inner
def _passes(gate: tuple[_Post, _Post], ray: int) -> bool:
    return _side(gate[1], ray) <= 0 < _side(gate[0], ray)


@inner
def _side(post: _Post, ray: int) -> float:
    metres_to_its_left: float = post.leftward * _COSINES[ray] - post.forward * _SINES[ray]
    return metres_to_its_left


@inner
def _depth(post: _Post, ray: int) -> float:
    metres_along_it: float = post.forward * _COSINES[ray] + post.leftward * _SINES[ray]
    return metres_along_it


@inner
def _crossing(near: _Post, far: _Post, ray: int) -> float:
    side, next_side = _side(near, ray), _side(far, ray)
    share = side / (side - next_side) if side != next_side else 0.0
    return min(max(blend(_depth(near, ray), _depth(far, ray), share), 0.0), RAY_RANGE)
