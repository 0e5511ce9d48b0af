"""A circuit as the simulator reads it, and the reference lap that a point mass drives on it.

A line is an array of points in the plane. It is closed, so its last point leads to its first.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.interpolate import CubicSpline

from tiltyard.core.jit import compiled, inner
from tiltyard.core.payloads import Array
from tiltyard.envs.racing.car import BRAKE, DRAG, GRIP, TOP_SPEED, most_drive

VERGE = 3.0  # of grass, between the track's edge and its wall
AHEAD = (2, 4, 7, 11, 16, 22, 30, 40, 52, 66, 84, 104)  # points at which the driver sees the road
_SAME_CORNER = 24  # points. Parts further apart may overlap, as at a bridge.

POINT = np.dtype(
    [
        *((name, "f4") for name in ("x", "y", "normal_x", "normal_y")),
        *((name, "f4") for name in ("left_edge", "right_edge", "left_wall", "right_wall")),
    ]
)

SPACING = 2.5  # metres between the points of an even line, to within a rounding


@dataclass(frozen=True, eq=False)
class Circuit:
    """A closed track, as a table with a row for each point of its centre line."""

    name: str
    points: Array  # of POINT. Edges and walls are distances from the centre line.
    bends: Array  # the sharpest in each stretch ahead. Kept apart, so that points fit the cache.
    length: float
    reference_lap_time: float

    @classmethod
    def through(cls, name: str, rows: Array, race_line: Array | None = None) -> Self:
        """Build a circuit from rows of x, y, and the track's width to the right and the left."""
        origin = rows[:, :2].mean(0)  # Map coordinates are too large for float32.
        surveyed = resample(rows - [*origin, 0, 0])
        centre = _smooth(surveyed[:, :2])
        normals = _left_normals(centre)
        moved_left = ((centre - surveyed[:, :2]) * normals).sum(1)
        edges = np.maximum([surveyed[:, 3] - moved_left, surveyed[:, 2] + moved_left], 0)
        # Inside a tight corner a wall stops short of its centre, or it would cross itself.
        walls = np.minimum(edges + VERGE, 0.95 * _room_beside(centre, _SAME_CORNER))

        points = np.zeros(len(centre), POINT)
        points["x"], points["y"] = centre.T
        points["normal_x"], points["normal_y"] = normals.T
        points["left_edge"], points["right_edge"] = np.minimum(edges, 0.9 * walls)
        points["left_wall"], points["right_wall"] = walls
        bends = _bends_ahead(_curvatures(centre))
        length = float(step_lengths(centre).sum())
        line = centre if race_line is None else _smooth(resample(race_line))
        return cls(name, points, bends, length, reference_lap_time(line))

    def outline(self, of: str) -> tuple[Array, Array]:
        """Return the left and the right line of its `edge` or its `wall`."""
        points = self.points
        centre = np.column_stack([points["x"], points["y"]])
        normals = np.column_stack([points["normal_x"], points["normal_y"]])
        left, right = (normals * points[f"{side}_{of}"][:, None] for side in ("left", "right"))
        return centre + left, centre - right


def _bends_ahead(curvatures: Array) -> Array:
    """Return signed roots of curvatures, which go with the inverse of a bend's speed."""
    count = len(curvatures)
    windows = sliding_window_view(np.resize(curvatures, count + AHEAD[-1]), AHEAD[-1])[:count]
    stretches = (windows[:, near:far] for near, far in pairwise((0, *AHEAD)))
    sharpest = np.column_stack([one[np.arange(count), abs(one).argmax(1)] for one in stretches])
    roots: Array = (np.sign(sharpest) * np.sqrt(10 * abs(sharpest))).astype(np.float32)
    return roots


def speed_profile(line: Array) -> Array:
    """Return the speed at each point that the car's grip, power, brakes and drag allow."""
    bends = np.maximum(abs(_curvatures(line)), 1e-9)
    speeds: Array = np.minimum(np.sqrt(GRIP / bends), TOP_SPEED)
    _limit_speeds(speeds, bends, step_lengths(line), int(speeds.argmin()))
    return speeds


def reference_lap_time(line: Array) -> float:
    """Return the seconds that a lap along the line takes at its `speed_profile`."""
    speeds = speed_profile(line)
    return float((2 * step_lengths(line) / (speeds + np.roll(speeds, -1))).sum())


@compiled
def _limit_speeds(speeds: Array, bends: Array, steps: Array, slowest: int) -> None:
    count = len(speeds)
    for passed in range(2 * count):  # It goes twice round, as drag may slow even the slowest bend.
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


def step_lengths(line: Array) -> Array:
    """Return the distance from each point to the next."""
    lengths: Array = np.hypot(*(np.roll(line[:, :2], -1, 0) - line[:, :2]).T)
    return lengths


def resample(rows: Array) -> Array:
    """Return points `SPACING` apart on a spline through x and y, with the other columns there."""
    closed = np.vstack([rows, rows[:1]])
    reached = np.concatenate([[0], step_lengths(rows).cumsum()])
    spline = CubicSpline(reached, closed[:, :2], bc_type="periodic")
    fine = np.linspace(0, reached[-1], round(reached[-1] / SPACING) * 2 + 1)
    travelled = np.concatenate([[0], step_lengths(spline(fine))[:-1].cumsum()])
    wanted = np.linspace(0, travelled[-1], round(travelled[-1] / SPACING), endpoint=False)
    places = np.interp(wanted, travelled, fine)
    others = (np.interp(places, reached, column) for column in closed.T[2:])
    return np.column_stack([spline(places), *others])


def _smooth(line: Array) -> Array:
    """Return the line averaged over a few metres, as a survey's noise would pass for bends."""
    for _ in range(2):
        line = (np.roll(line, 1, 0) + 2 * line + np.roll(line, -1, 0)) / 4
    return line


def _left_normals(line: Array) -> Array:
    """Return the unit vector to the left at each point."""
    along = np.roll(line, -1, 0) - np.roll(line, 1, 0)
    left: Array = along[:, ::-1] * [-1, 1] / np.hypot(*along.T)[:, None]
    return left


def turn_angles(line: Array) -> Array:
    """Return the change of direction at each point, positive to the left."""
    after = (np.roll(line[:, :2], -1, 0) - line[:, :2]) @ [1, 1j]
    angles: Array = np.angle(after * np.roll(after, 1).conj())
    return angles


def _curvatures(line: Array) -> Array:
    """Return 1 / radius at each point, positive in a bend to the left."""
    lengths = step_lengths(line)
    bends: Array = 2 * turn_angles(line) / (lengths + np.roll(lengths, 1))
    return bends


def _room_beside(line: Array, within: int) -> Array:
    """Return [2, points]: how far left and right no point `within` so many places is nearer."""
    places = np.arange(len(line))[:, None] + np.delete(np.arange(-within, within + 1), within)
    x, y = (column.take(places, mode="wrap") - column[:, None] for column in line.T)
    left_x, left_y = _left_normals(line).T[:, :, None]
    # This is the curvature of the circle that touches the line here and meets the other point.
    bends = 2 * (x * left_x + y * left_y) / np.maximum(x * x + y * y, 1e-9)
    room: Array = 1 / np.maximum([bends.max(1), -bends.min(1)], 1e-9)
    return room
