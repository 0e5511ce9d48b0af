"""The page of a sweep: its trials in order, their curves, and the score against each key."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from tiltyard.runs.comparison.groups import Group
from tiltyard.runs.comparison.scores import CURVE_POINTS
from tiltyard.runs.report.charts import Axis, Series, large_chart, log_axis, value_axis
from tiltyard.runs.report.comparison_page import MOST_CURVES, Drawing, format_value, rank_style
from tiltyard.runs.report.history import Curve, Floats
from tiltyard.runs.report.page import template

MOST_LABELS, LABEL_ROOM = 6, 36  # along an axis of choices: how many, and their characters in all


@dataclass(frozen=True)
class Standing:
    """How one trial of a sweep stands: its values, its state, its score and its curve."""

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
        """The CSS class that gives the trial its colour."""
        return rank_style(self.rank)

    @property
    def cause(self) -> str:
        """The reason in one line. For a traceback, that is its last line."""
        return (self.reason or "").strip().rpartition("\n")[2]


@dataclass(frozen=True)
class _Scatter:
    key: str
    x: Axis
    y: Axis
    dots: list[tuple[Standing, float]]  # each with its value on `x`


def downsample(points: Sequence[tuple[int, float]]) -> Floats:
    """Return the points as a curve of at most `CURVE_POINTS` means."""
    curve = Curve(CURVE_POINTS)
    curve.extend(*np.array(points, np.float64).reshape(-1, 2).T)
    return curve.points()


def render_sweep(
    name: str,
    status: Mapping[str, Any],
    trials: Sequence[Standing],
    logarithmic: Collection[str],
    configs: Mapping[Group, int | None] | None = None,
) -> str:
    """Return the page. `trials` come best first, and `logarithmic` names keys on that scale.

    A sweep over seeds gives the ranks of its `configs`, which are then drawn in place of trials.
    """
    ranked = [trial for trial in trials if trial.rank]
    # The best goes on top, so it is drawn last.
    series = [Series(trial.style, trial.name, trial.curve) for trial in ranked[:MOST_CURVES][::-1]]
    if configs:
        ranked, series = [_as_trial(group, rank) for group, rank in configs.items() if rank], []
    varied = ranked[0].values if len(ranked) > 1 else ()
    return template("sweep.html").render(
        name=name,
        status=status,
        trials=trials,
        ranked=ranked,
        keys=list(trials[0].values),
        states=Counter(trial.state for trial in trials),
        curves=large_chart(series, last_step=0),
        scatters=[_scatter(key, ranked, key in logarithmic) for key in varied],
        drawing=configs and Drawing.of(list(configs)),
        format_value=format_value,
    )


def _as_trial(group: Group, rank: int) -> Standing:
    outcome = group.label, group.values, group.state, None, group.iqm
    return Standing(*outcome, None, group.steps, None, False, downsample([]), rank)


def _scatter(key: str, trials: Sequence[Standing], logarithmic: bool) -> _Scatter:
    scores = [trial.score or 0 for trial in trials]
    x, positions = _axis_of([trial.values[key] for trial in trials], logarithmic)
    y = value_axis(min(scores), max(scores), intervals=4)
    return _Scatter(key, x, y, list(zip(trials, positions, strict=True))[::-1])


def _axis_of(values: list[Any], logarithmic: bool) -> tuple[Axis, list[float]]:
    """A few different values, or any that are not numbers, each get a place of their own."""
    are_numbers = all(type(value) in (int, float) for value in values)
    ordered = sorted(values, key=None if are_numbers else format_value)
    labels = list(dict.fromkeys(map(format_value, ordered)))
    if are_numbers and logarithmic and 0 < ordered[0] < ordered[-1]:
        return log_axis(ordered[0], ordered[-1], intervals=4), values
    if are_numbers and len(labels) > MOST_LABELS:
        return value_axis(ordered[0], ordered[-1], intervals=4), values
    room = LABEL_ROOM // len(labels)
    ticks = {Decimal(index): _cut(label, room) for index, label in enumerate(labels)}
    axis = Axis(Decimal("-0.5"), len(labels) - Decimal("0.5"), ticks if room > 1 else {})
    return axis, [labels.index(format_value(value)) for value in values]


def _cut(label: str, room: int) -> str:
    """Shorten a label from its start, since paths and names of models differ at the end."""
    return label if len(label) <= room else f"\N{HORIZONTAL ELLIPSIS}{label[1 - room :]}"
