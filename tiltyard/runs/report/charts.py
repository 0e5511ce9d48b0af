"""Curves laid out for the chart template.

Positions are percentages of the plot from its top left corner, so that a chart stretches to any
width while its text and strokes keep their size.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiltyard.runs.report.axes import Axis, log_axis, steps_axis, value_axis
from tiltyard.runs.report.formats import number
from tiltyard.runs.report.thinning import Floats

Position = tuple[float, float]

MOST_DOTS = 40
# A peak this many times the median would flatten the rest of a curve on a linear axis.
SPIKE = 50


@dataclass(frozen=True)
class Series:
    style: str  # a class in the style sheet
    label: str
    points: Floats  # rows of (steps, value)
    spread: Floats | None = None  # half the height of a band around each point

    def outline(self) -> Floats:
        """The way round the band: out along its top and back along its bottom."""
        if self.spread is None:
            return np.empty((0, 2))
        offset = np.column_stack([np.zeros_like(self.spread), self.spread])
        with np.errstate(over="ignore"):
            edges = np.concatenate([self.points + offset, (self.points - offset)[::-1]])
        return edges.clip(-sys.float_info.max, sys.float_info.max)


@dataclass(frozen=True)
class Line:
    style: str
    label: str
    path: list[Position]
    band: list[Position]
    dotted: bool
    readings: list[str]  # "steps value" for each position of the path


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[Line]

    def position(self, steps: float, value: float) -> Position:
        return _position(self.x, self.y, steps, value)


def large_chart(
    series: Sequence[Series], last_step: float, include: Sequence[float] = ()
) -> Chart | None:
    """Several series on a linear axis that also reaches `include`; None if all are empty."""
    drawn = [one for one in series if len(one.points)]
    if not drawn:
        return None
    points = np.concatenate([part for one in drawn for part in (one.points, one.outline())])
    values = [*points[:, 1], *include]
    x = steps_axis(max(last_step, points[:, 0].max()), intervals=6)
    y = value_axis(min(values), max(values), intervals=8)
    return Chart(x, y, [_line(one, x, y) for one in drawn])


def small_chart(series: Series, last_step: float, *, from_zero: bool = False) -> Chart:
    steps, values = series.points.T
    low, high = 0 if from_zero else values.min(), values.max()
    spiky = low > 0 and high / SPIKE > np.sort(values)[len(values) // 2]
    x = steps_axis(max(last_step, steps.max()), intervals=5)
    y = (log_axis if spiky else value_axis)(low, high, intervals=4)
    return Chart(x, y, [_line(series, x, y)])


def _line(series: Series, x: Axis, y: Axis) -> Line:
    readings = [f"{number(steps)} {number(value)}" for steps, value in series.points]
    if series.spread is not None:
        pairs = zip(readings, series.spread, strict=True)
        readings = [f"{reading} ± {number(spread, 3)}" for reading, spread in pairs]
    return Line(
        style=series.style,
        label=series.label,
        path=[_position(x, y, *point) for point in series.points],
        band=[_position(x, y, *point) for point in series.outline()],
        dotted=len(series.points) <= MOST_DOTS,
        readings=readings,
    )


def _position(x: Axis, y: Axis, steps: float, value: float) -> Position:
    return round(100 * x.place(steps), 2), round(100 * (1 - y.place(value)), 1)
