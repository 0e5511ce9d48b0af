"""Closed lines in the plane, as arrays of points whose last is followed by the first."""

import numpy as np
from scipy.interpolate import CubicSpline

from tiltyard.core.payloads import Array

SPACING = 2.5  # metres between the points of an even line, to within a rounding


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


def smooth(line: Array) -> Array:
    """Return the line averaged over a few metres, as a survey's noise would pass for bends."""
    for _ in range(2):
        line = (np.roll(line, 1, 0) + 2 * line + np.roll(line, -1, 0)) / 4
    return line


def normals(line: Array) -> Array:
    """Return the unit vector to the left at each point."""
    along = np.roll(line, -1, 0) - np.roll(line, 1, 0)
    left: Array = along[:, ::-1] * [-1, 1] / np.hypot(*along.T)[:, None]
    return left


def turns(line: Array) -> Array:
    """Return the change of direction at each point, positive to the left."""
    after = (np.roll(line[:, :2], -1, 0) - line[:, :2]) @ [1, 1j]
    angles: Array = np.angle(after * np.roll(after, 1).conj())
    return angles


def curvatures(line: Array) -> Array:
    """Return 1 / radius at each point, positive in a bend to the left."""
    lengths = step_lengths(line)
    bends: Array = 2 * turns(line) / (lengths + np.roll(lengths, 1))
    return bends


def room_beside(line: Array, within: int) -> Array:
    """Return [2, points]: how far left and right no point `within` so many places is nearer."""
    places = np.arange(len(line))[:, None] + np.delete(np.arange(-within, within + 1), within)
    x, y = (column.take(places, mode="wrap") - column[:, None] for column in line.T)
    left_x, left_y = normals(line).T[:, :, None]
    # This is the curvature of the circle that touches the line here and meets the other point.
    bends = 2 * (x * left_x + y * left_y) / np.maximum(x * x + y * y, 1e-9)
    room: Array = 1 / np.maximum([bends.max(1), -bends.min(1)], 1e-9)
    return room
