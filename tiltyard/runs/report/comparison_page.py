"""The page of `tiltyard compare`, and the drawing of groups that it shares with a sweep's page."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiltyard.runs.comparison import statistics
from tiltyard.runs.comparison.groups import Group
from tiltyard.runs.report.charts import Axis, Chart, Series, large_chart, overlay_chart, value_axis
from tiltyard.runs.report.page import template

COLOURED, MOST_CURVES = 6, 16  # of the best groups or trials
MOST_SEED_CURVES = 20  # of one group
MARK = '<p class="brand">Tiltyard comparison</p>'  # Only such a page may be overwritten.


def format_value(value: Any) -> str:
    """Return a value as it would be typed, with no control character."""
    is_plain = isinstance(value, str) and value.isprintable() and value
    return value if is_plain else json.dumps(value, separators=(",", ": "))


def rank_style(rank: int | None) -> str:
    """Return the CSS class that gives a rank its colour."""
    return f"rank-{rank}" if rank and rank <= COLOURED else "outranked"


@dataclass(frozen=True)
class Drawing:
    """The groups of one task in their order, laid out for the macros of `groups.html`."""

    styles: dict[Group, str]
    scores: Axis | None
    curves: Chart | None
    seeds: dict[Group, Chart]

    @classmethod
    def of(cls, groups: Sequence[Group]) -> "Drawing":
        """Lay out the groups. Only the first few have curves."""
        styles = {group: rank_style(place) for place, group in enumerate(groups, 1)}
        scores = [score for group in groups for score in group.scores]
        axis = value_axis(min(scores), max(scores), intervals=4) if scores else None
        drawn = [group for group in groups if group.counted][:MOST_CURVES]
        # The best goes on top, so it is drawn last.
        curves = large_chart([_group_series(group, styles[group]) for group in drawn[::-1]], 0)
        return cls(styles, axis, curves, _seed_charts(drawn, styles))


def _group_series(group: Group, style: str) -> Series:
    steps, values = statistics.align([run.progress.curve for run in group.counted])
    points = np.column_stack([steps, statistics.interquartile_mean(values)])
    band = None if style == rank_style(None) else statistics.band(values)
    return Series(style, group.label, points, band=band)


def _seed_charts(groups: Sequence[Group], styles: Mapping[Group, str]) -> dict[Group, Chart]:
    """Return a chart of each group's runs. They share their axes, so that they can be compared."""
    lines = {
        group: [
            Series(
                styles[group] if run in group.counted else "uncounted", f"seed {run.seed}", curve
            )
            for run in group.runs
            if len(curve := run.progress.curve)
        ][:MOST_SEED_CURVES]
        for group in groups
    }
    if not lines:
        return {}
    shared = overlay_chart([line for some in lines.values() for line in some])
    return {group: replace(shared, lines=some) for group, some in lines.items()}


def render_comparison(
    tasks: Mapping[str, Sequence[Group]], metric: str, mode: str, notes: Sequence[str]
) -> str:
    """Return the page. Each task's groups come in their order."""
    groups = [group for some in tasks.values() for group in some]
    return template("comparison.html").render(
        name=metric,
        mode=mode,
        groups=groups,
        drawings={task: Drawing.of(some) for task, some in tasks.items()},
        notes=notes,
        format_value=format_value,
    )
