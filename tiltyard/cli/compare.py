"""The command `compare`, and the table of groups that it shares with `sweep --seeds`."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from tiltyard.cli.conventions import Fields, JsonOption, format_table, show

GROUP_HEADINGS = ("seeds", "mean", "IQM", "95% interval", "steps", "state")


def compare(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Runs, sweeps or folders of runs.")
    ],
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What to compare.  [default: eval/mean_return]"),
    ] = None,
    mode: Annotated[
        str | None, typer.Option(metavar="max|min", help="Whether high or low is best.")
    ] = None,
    out: Annotated[
        str, typer.Option(metavar="FILE", help="Where the page goes.")
    ] = "runs/comparison.html",
    as_json: JsonOption = False,
) -> None:
    """Draw runs together, grouped by config over their seeds."""
    from tiltyard.training import compare

    result = asdict(compare.compare(runs, metric=metric, mode=mode, out=out))
    show(result, as_json, _lines(result))


def group_cells(group: Fields) -> list[str]:
    """Return a group's cells under `GROUP_HEADINGS`."""
    counted, total = len(group["seeds"]), len(group["runs"])
    return [
        str(total) if counted == total else f"{counted} of {total}",
        *("-" if group[name] is None else f"{group[name]:.6g}" for name in ("mean", "iqm")),
        " to ".join(f"{end:.6g}" for end in group["interval"] or ()) or "-",
        f"{group['steps']:,}",
        group["state"],
    ]


def short_path(path: Path) -> Path:
    """Return a path from the current folder, if it lies below that."""
    return Path(os.path.relpath(path)) if path.is_relative_to(Path.cwd()) else path


def _lines(result: Fields) -> Iterator[str]:
    for task, groups in groupby(result["groups"], key=lambda group: group["task"]):
        yield f"The last {result['metric']} on {task}:"
        rows = [[group["label"], *group_cells(group)] for group in groups]
        yield from (*format_table([["config", *GROUP_HEADINGS], *rows]), "")
    yield from result["notes"]
    yield f"Report: {short_path(result['report'])}"
