"""Axes with round ticks.

The arithmetic is decimal: three steps of 0.1 make 0.3, and a range of 1e308 does not overflow.
"""

import math
from dataclasses import dataclass
from decimal import Decimal

from tiltyard.runs.report.formats import in_units_of

# A range narrower than this, relative to its values, is rounding error and is drawn flat.
FLAT = Decimal("1e-6")


@dataclass(frozen=True)
class Axis:
    low: Decimal
    high: Decimal
    ticks: dict[Decimal, str]  # value to label
    logarithmic: bool = False

    def place(self, value: float | Decimal) -> float:
        """0 at the low end, 1 at the high end."""
        if self.logarithmic:
            low, high = self.low.adjusted(), self.high.adjusted()
            return (float(Decimal(value).log10()) - low) / (high - low)
        return float((Decimal(value) - self.low) / (self.high - self.low))


def value_axis(low: float, high: float, intervals: int) -> Axis:
    """From the round number at or below `low` to the one at or above `high`."""
    start, end = Decimal(str(low)), Decimal(str(high))
    size = max(abs(start), abs(end))
    if end - start <= size * FLAT:
        margin = size / 10 or Decimal(1)
        start, end = start - margin, end + margin
    step = _round_step((end - start) / intervals)
    ticks = _ticks(math.floor(start / step), math.ceil(end / step), step)
    return Axis(min(ticks), max(ticks), ticks)


def steps_axis(last: float, intervals: int) -> Axis:
    """From 0 to exactly `last`, so that a curve fills the width."""
    end = Decimal(max(last, 1))
    step = max(_round_step(end / intervals), Decimal(1))
    return Axis(Decimal(0), end, _ticks(0, math.floor(end / step), step))


def log_axis(low: float, high: float, intervals: int) -> Axis:
    """Powers of ten around two different positive values."""
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    stride = math.ceil((last - first) / intervals)
    values = [Decimal(10) ** power for power in range(first, last + stride, stride)]
    ticks = {value: in_units_of(value, value) for value in values}
    return Axis(values[0], values[-1], ticks, logarithmic=True)


def _round_step(least: Decimal) -> Decimal:
    """The smallest of 1, 2 or 5 times a power of ten that reaches `least`."""
    steps = (Decimal(digit).scaleb(least.adjusted()) for digit in (1, 2, 5, 10))
    return next(step for step in steps if step >= least)


def _ticks(first: int, last: int, step: Decimal) -> dict[Decimal, str]:
    size = max(abs(first), abs(last)) * step
    return {n * step: in_units_of(n * step, size) for n in range(first, last + 1)}
