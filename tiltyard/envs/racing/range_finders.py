"""Distances to the walls, found through the gates that join the two walls at each point.

So a ray costs the same on any circuit, and never meets a wall that only a bridge passes over.
"""

from typing import Any, NamedTuple

import numpy as np

from tiltyard.core.jit import inner
from tiltyard.core.payloads import Array
from tiltyard.envs.racing.car import blend, rotated

ANGLES = np.radians([-90, -45, -20, -8, 0, 8, 20, 45, 90])
_COSINES, _SINES = np.cos(ANGLES), np.sin(ANGLES)
RANGE = 60.0
_MOST_GATES = 64


class _Post(NamedTuple):
    """One end of a gate, as the driver sees it."""

    forward: float
    leftward: float


@inner
def follow(car: Any, points: Array, ray: int) -> float:
    """One ray, from gate to gate until it misses one."""
    near, far = _gate(car, points[car.point]), _gate(car, points[car.point + 1])
    gate, way = car.point + 1, 1
    if _side(near[0], ray) <= 0 < _side(near[1], ray):  # it points back along the track
        near, far, gate, way = far, near, car.point, -1
    for _ in range(_MOST_GATES):
        if way * _side(far[0], ray) <= 0 < way * _side(near[0], ray):
            return _crossing(near[0], far[0], ray)
        if not way * _side(far[1], ray) <= 0 < way * _side(far[0], ray):
            return _crossing(near[1], far[1], ray)
        if min(_depth(far[0], ray), _depth(far[1], ray)) > RANGE:
            break
        gate += way
        near, far = far, _gate(car, points[gate])
    return RANGE


@inner
def sweep(car: Any, points: Array, ranges: Array) -> None:
    """As `follow` for every ray, in one walk: a wall ends the outermost of those left first."""
    near = _gate(car, points[car.point + 1])
    right, left = 0, len(ANGLES) - 1
    while right <= left and not _passes(near, right):
        ranges[right] = follow(car, points, right)
        right += 1
    while right <= left and not _passes(near, left):
        ranges[left] = follow(car, points, left)
        left -= 1
    for gate in range(car.point + 2, car.point + 1 + _MOST_GATES):
        if right > left or min(near[0].forward, near[1].forward) > RANGE:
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
        ranges[ray] = RANGE


@inner
def _gate(car: Any, point: Any) -> tuple[_Post, _Post]:
    """The left post, and the right one."""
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
    return min(max(blend(_depth(near, ray), _depth(far, ray), share), 0.0), RANGE)
