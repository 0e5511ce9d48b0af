"""The one chart engine, for the `plot` macro of `charts.html`, and numbers as people read them.

Positions are percentages of the plot from its top left corner, so that a chart stretches to any
width while its text and strokes keep their size. The axes' arithmetic is decimal: three steps of
0.1 make 0.3, and a range of 1e308 does not overflow.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np

from tiltyard.runs.report.history import Floats

Position = tuple[float, float]

MOST_DOTS = 40
# A peak this many times the median would flatten the rest of a curve on a linear axis.
SPIKE = 50
# A range narrower than this, relative to its values, is rounding error and is drawn flat.
FLAT = Decimal("1e-6")

MISSING = "\N{EN DASH}"
SUFFIXES = ("", "k", "M", "B", "T")


@dataclass(frozen=True)
class Axis:
    """The range of one axis, with its labelled ticks."""

    low: Decimal
    high: Decimal
    ticks: dict[Decimal, str]  # value to label
    logarithmic: bool = False

    def place(self, value: float | Decimal) -> float:
        """Return where a value lies, from 0 at the low end to 1 at the high end."""
        if self.logarithmic:
            low, high = self.low.adjusted(), self.high.adjusted()
            return (float(Decimal(value).log10()) - low) / (high - low)
        return float((Decimal(value) - self.low) / (self.high - self.low))


@dataclass(frozen=True)
class Series:
    """The data of one curve, with an optional band around it."""

    style: str  # a class in the style sheet
    label: str
    points: Floats  # rows of (steps, value)
    spread: Floats | None = None  # half the height of a band around each point
    band: Floats | None = None  # rows of (low, high), for a band that is not symmetric

    def outline(self) -> Floats:
        """Return the way round the band: out along its top and back along its bottom."""
        if self.band is not None:
            low, high = (np.column_stack([self.points[:, 0], edge]) for edge in self.band.T)
            return np.concatenate([high, low[::-1]])
        if self.spread is None:
            return np.empty((0, 2))
        offset = np.column_stack([np.zeros_like(self.spread), self.spread])
        with np.errstate(over="ignore"):
            edges = np.concatenate([self.points + offset, (self.points - offset)[::-1]])
        return edges.clip(-sys.float_info.max, sys.float_info.max)

    @property
    def dotted(self) -> bool:
        """Whether it has so few points that each is marked."""
        return len(self.points) <= MOST_DOTS

    def readings(self) -> list[str]:
        """Return the text "STEPS VALUE" for each point."""
        readings = [f"{number(steps)} {number(value)}" for steps, value in self.points]
        if self.spread is None:
            return readings
        pairs = zip(readings, self.spread, strict=True)
        return [f"{reading} ± {number(spread, 3)}" for reading, spread in pairs]


@dataclass(frozen=True)
class Chart:
    """Two axes and the lines between them, ready to be drawn."""

    x: Axis
    y: Axis
    lines: Sequence[Series]

    def position(self, steps: float, value: float) -> Position:
        """Return where a point lies in the plot."""
        return round(100 * self.x.place(steps), 2), round(100 * (1 - self.y.place(value)), 1)

    def positions(self, points: Floats) -> list[Position]:
        """Return where each of these points lies in the plot."""
        return [self.position(*point) for point in points.tolist()]


def large_chart(
    series: Sequence[Series], last_step: float, include: Sequence[float] = ()
) -> Chart | None:
    """Lay out series on a linear axis that also reaches `include`. Return None if all are empty."""
    drawn = [line for line in series if len(line.points)]
    if not drawn:
        return None
    points = np.concatenate([part for line in drawn for part in (line.points, line.outline())])
    values = [*points[:, 1], *include]
    x = steps_axis(max(last_step, points[:, 0].max()), intervals=6)
    y = value_axis(min(values), max(values), intervals=8)
    return Chart(x, y, drawn)


def small_chart(series: Series, last_step: float, *, from_zero: bool = False) -> Chart:
    """Lay out one series, on a logarithmic axis if a spike would flatten the rest."""
    steps, values = series.points.T
    low, high = 0 if from_zero else values.min(), values.max()
    spiky = low > 0 and high / SPIKE > np.sort(values)[len(values) // 2]
    x = steps_axis(max(last_step, steps.max()), intervals=5)
    y = (log_axis if spiky else value_axis)(low, high, intervals=4)
    return Chart(x, y, [series])


def overlay_chart(series: Sequence[Series], *, is_histogram: bool = False) -> Chart:
    """Lay out series on top of each other in a small chart. A histogram's values are percents."""
    points = np.concatenate([line.points for line in series])
    y = value_axis(points[:, 1].min(), points[:, 1].max(), intervals=4)
    x = steps_axis(points[:, 0].max(), intervals=5, least_step=0 if is_histogram else 1)
    if is_histogram:
        y = replace(y, ticks={value: f"{label}%" for value, label in y.ticks.items()})
    return Chart(x, y, series)


def value_axis(low: float, high: float, intervals: int) -> Axis:
    """Return an axis from the round number at or below `low` to the one at or above `high`."""
    start, end = Decimal(str(low)), Decimal(str(high))
    size = max(abs(start), abs(end))
    if end - start <= size * FLAT:
        margin = size / 10 or Decimal(1)
        start, end = start - margin, end + margin
    step = _round_step((end - start) / intervals)
    ticks = _ticks(math.floor(start / step), math.ceil(end / step), step)
    return Axis(min(ticks), max(ticks), ticks)


def steps_axis(last: float, intervals: int, least_step: int = 1) -> Axis:
    """Return an axis from 0 to exactly `last`, so that a curve fills the width."""
    end = Decimal(max(last, least_step))
    step = max(_round_step(end / intervals), Decimal(least_step))
    return Axis(Decimal(0), end, _ticks(0, math.floor(end / step), step))


def log_axis(low: float, high: float, intervals: int) -> Axis:
    """Return an axis of the powers of ten around two different positive values."""
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    stride = math.ceil((last - first) / intervals)
    values = [Decimal(10) ** power for power in range(first, last + stride, stride)]
    ticks = {value: _in_units_of(value, value) for value in values}
    return Axis(values[0], values[-1], ticks, logarithmic=True)


def _round_step(least: Decimal) -> Decimal:
    """Return the smallest of 1, 2 or 5 times a power of ten that reaches `least`."""
    steps = (Decimal(digit).scaleb(least.adjusted()) for digit in (1, 2, 5, 10))
    return next(step for step in steps if step >= least)


def _ticks(first: int, last: int, step: Decimal) -> dict[Decimal, str]:
    size = max(abs(first), abs(last)) * step
    return {n * step: _in_units_of(n * step, size) for n in range(first, last + 1)}


def number(value: float | None, digits: int = 4) -> str:
    """Return a value to so many significant digits, as in 0.0123, 487.3, 12.35k or 3e-5."""
    if value is None or not math.isfinite(value):
        return MISSING
    rounded = Decimal(f"{value:.{digits}g}")
    return _in_units_of(rounded, abs(rounded))


def _in_units_of(value: Decimal, size: Decimal) -> str:
    """Return every digit of `value` in the notation that suits `size`, as an axis needs."""
    if not value:
        return "0"
    power = size.adjusted()
    if not -4 <= power < 3 * len(SUFFIXES):
        text = f"{value.normalize():e}".replace("e+", "e")
    else:
        thousands = power // 3 if power >= 4 else 0
        text = f"{value.scaleb(-3 * thousands).normalize():,f}{SUFFIXES[thousands]}"
    return text.replace("-", "\N{MINUS SIGN}")


def whole(value: float | None) -> str:
    """Return a value rounded to a whole number, with commas between the thousands."""
    return MISSING if value is None else f"{value:,.0f}"


def duration(seconds: float | None) -> str:
    """Return a time in its two largest units, as in 12 ms, 8.4 s, 3 min 5 s or 3 d 4 h."""
    if seconds is None:
        return MISSING
    if 0 < seconds < 0.9995:
        return f"{number(seconds * 1000, 3)} ms"
    if seconds < 59.95:
        return f"{number(seconds, 3)} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days:,} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"


def percent(fraction: float) -> str:
    """Return a fraction as a whole percentage, which is 0% only for exactly 0."""
    return "<1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"
