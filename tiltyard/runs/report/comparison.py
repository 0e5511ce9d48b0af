"""The page of a sweep: its trials in order, their curves, and the score against each key."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from tiltyard.runs.report.axes import Axis, log_axis, value_axis
from tiltyard.runs.report.charts import Series, large_chart
from tiltyard.runs.report.page import template
from tiltyard.runs.report.thinning import Curve, Floats

CURVE_POINTS = 200
COLOURED, MOST_CURVES = 6, 16  # of the best trials
MOST_LABELS, LABEL_ROOM = 6, 36  # along an axis of choices: how many, and their characters in all


@dataclass(frozen=True)
class Standing:
    name: str
    values: dict[str, Any]
    state: str
    reason: str | None
    score: float | None
    scored_at: int | None  # steps
    steps: int | None
    seconds: float | None
    has_report: bool
    curve: Floats  # rows of (steps, metric)
    rank: int | None = None

    @property
    def style(self) -> str:
        return f"rank-{self.rank}" if self.rank and self.rank <= COLOURED else "outranked"

    @property
    def cause(self) -> str:
        """The reason in one line: of a traceback, its last."""
        return (self.reason or "").strip().rpartition("\n")[2]


@dataclass(frozen=True)
class Scatter:
    key: str
    x: Axis
    y: Axis
    dots: list[tuple[Standing, float]]  # each with its value on `x`


def shown(value: Any) -> str:
    """As it would be typed, and with no control character."""
    is_plain = isinstance(value, str) and value.isprintable() and value
    return value if is_plain else json.dumps(value, separators=(",", ": "))


def thinned(points: Sequence[tuple[int, float]]) -> Floats:
    curve = Curve(CURVE_POINTS)
    curve.extend(*np.array(points, np.float64).reshape(-1, 2).T)
    return curve.points()


def render_comparison(
    name: str, status: Mapping[str, Any], trials: Sequence[Standing], logarithmic: Collection[str]
) -> str:
    """`trials` come best first. `logarithmic` has the keys that were drawn on that scale."""
    ranked = [one for one in trials if one.rank]
    keys = list(trials[0].values)
    # The best goes on top, so it is drawn last.
    series = [Series(one.style, one.name, one.curve) for one in ranked[:MOST_CURVES][::-1]]
    return template("comparison.html").render(
        name=name,
        status=status,
        trials=trials,
        ranked=ranked,
        keys=keys,
        states=Counter(one.state for one in trials),
        curves=large_chart(series, last_step=0),
        scatters=[_scatter(key, ranked, key in logarithmic) for key in keys if len(ranked) > 1],
        shown=shown,
    )


def _scatter(key: str, trials: Sequence[Standing], logarithmic: bool) -> Scatter:
    scores = [one.score or 0 for one in trials]
    x, places = _axis_of([one.values[key] for one in trials], logarithmic)
    y = value_axis(min(scores), max(scores), intervals=4)
    return Scatter(key, x, y, list(zip(trials, places, strict=True))[::-1])


def _axis_of(values: list[Any], logarithmic: bool) -> tuple[Axis, list[float]]:
    """A few different values, or any that are not numbers, each get a place of their own."""
    are_numbers = all(type(value) in (int, float) for value in values)
    ordered = sorted(values, key=None if are_numbers else shown)
    labels = list(dict.fromkeys(map(shown, ordered)))
    if are_numbers and logarithmic and 0 < ordered[0] < ordered[-1]:
        return log_axis(ordered[0], ordered[-1], intervals=4), values
    if are_numbers and len(labels) > MOST_LABELS:
        return value_axis(ordered[0], ordered[-1], intervals=4), values
    room = LABEL_ROOM // len(labels)
    ticks = {Decimal(place): _cut(label, room) for place, label in enumerate(labels)}
    axis = Axis(Decimal("-0.5"), len(labels) - Decimal("0.5"), ticks if room > 1 else {})
    return axis, [labels.index(shown(value)) for value in values]


def _cut(label: str, room: int) -> str:
    """Keeps the end, where paths and names of models differ."""
    return label if len(label) <= room else f"\N{HORIZONTAL ELLIPSIS}{label[1 - room :]}"
