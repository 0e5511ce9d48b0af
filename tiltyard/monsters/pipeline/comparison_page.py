"""The comparison of a monster's stages as a table, and as a plot of wins against lore adherence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from scipy.optimize import isotonic_regression
from scipy.stats import binomtest

from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.charts import MISSING, Axis, value_axis
from tiltyard.runs.report.page import template
from tiltyard.runs.status import new_status
from tiltyard.training.stage_status import stage_excerpt, stage_summaries

Row = Mapping[str, Any]
_COLUMNS = {
    "success_rate": "Wins",
    "success_interval": "95% interval",
    "violation_rate": "Violations",
    "lore_adherence": "Lore adherence",
    "lore_compliance": "Lore compliance",
    "similarity": "Similarity",
    "same_move": "Same move",
    "reward": "Reward",
    "episodes": "Fights",
}
_FORMS = {"similarity": ".3f", "reward": ".3f", "episodes": ","}
_LABEL_GAP = 0.075  # the height of a label, as a share of the plot's


def win_interval(rate: float, fights: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a win rate, which is sound near 0 and 1 too."""
    low, high = binomtest(round(rate * fights), fights).proportion_ci(method="wilson")
    return float(low), float(high)


def write_comparison(
    folder: RunFolder, scored: Sequence[Row], held_out: Sequence[str]
) -> list[str]:
    """Write a finished run's status and report, and return the table's lines for a terminal.

    `held_out` says which of places and players the fights did not share with training.
    """
    rows = list(map(_stored_row, scored))
    status = new_status("finished", stages=stage_summaries(folder), comparison=rows)
    status["held_out"] = list(held_out)
    fights = _describe_fights(held_out)
    columns = {key: title for key, title in _COLUMNS.items() if _is_measured(key, rows)}
    values = {"name": folder.path.name, "status": status, "columns": columns, "cells": _cells}
    values |= {"excerpt": stage_excerpt(folder), "fights": fights, "plot": WinsPlot.of(rows)}
    folder.write_status(status, partial(template("side_by_side.html", __package__).render, values))
    return [*_table_lines(rows, columns), fights]


def _stored_row(scores: Row) -> Row:
    row = {key: scores.get(key) for key in ("name", "kind", "page", *_COLUMNS)}
    if row["success_rate"] is not None:
        row["success_interval"] = win_interval(row["success_rate"], int(row["episodes"] or 1))
    return row


def _is_measured(key: str, rows: Sequence[Row]) -> bool:
    return any(row[key] is not None for row in rows)


def _describe_fights(held_out: Sequence[str]) -> str:
    if held_out:
        return f"All play the same fights, with {' and '.join(held_out)} that training never saw."
    return "All play the same fights, with new seeds but the places and players of training."


def _cells(row: Row, columns: Iterable[str]) -> Iterator[str]:
    for key in columns:
        if (value := row[key]) is None:
            yield MISSING
        elif key == "success_interval":
            yield f"{100 * value[0]:.1f} to {value[1]:.1%}"
        else:
            yield format(value, _FORMS.get(key, ".1%"))


def _table_lines(rows: Sequence[Row], columns: Mapping[str, str]) -> Iterator[str]:
    table = [["", *columns.values()], *([str(row["name"]), *_cells(row, columns)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *rest in table:
        line = "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        yield line.replace(MISSING, "-")


@dataclass(frozen=True)
class WinsPlot:
    """The layout of the plot, in percent. Labels stand to its right, where none hides a dot."""

    x: Axis
    y: Axis
    dots: list[tuple[Row, float]]  # Each has its label's height, from 0 at the foot to 1.

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self | None:
        """Lay out the rows that have both measures, or return None if fewer than two do."""
        rows = [row for row in rows if None not in (row["success_rate"], row["lore_adherence"])]
        if len(rows) < 2:
            return None
        rows.sort(key=lambda row: row["success_rate"])
        x = _percent_axis(min(row["lore_adherence"] for row in rows))
        y = _percent_axis(min(row["success_interval"][0] for row in rows))
        heights = spread_labels([y.place(100 * row["success_rate"]) for row in rows])
        return cls(x, y, list(zip(rows, heights, strict=True)))


def spread_labels(heights: Sequence[float]) -> list[float]:
    """Move rising heights as little as possible, so that they are a label apart within 0 to 1."""
    gap = min(_LABEL_GAP, 1 / len(heights))
    stacked = [gap * index for index in range(len(heights))]
    lifts = isotonic_regression([own - below for own, below in zip(heights, stacked, strict=True)])
    return list(map(float, lifts.x.clip(0, 1 - stacked[-1]) + stacked))


def _percent_axis(least: float) -> Axis:
    axis = value_axis(min(100 * least, 90), 100, intervals=6)
    return replace(axis, ticks={value: f"{label}%" for value, label in axis.ticks.items()})
