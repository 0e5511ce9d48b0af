"""The command `sweep`, and the ranking that it prints."""

import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tiltyard.cli.conventions import JsonOption, exit_codes
from tiltyard.cli.runs import RecipeArgument, split_arguments

_WIDEST_VALUE = 40


def sweep(
    recipe: RecipeArgument = None,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=RANGE|VALUE]...",
            help="Such as 'policy.lr=loguniform(1e-4,1e-2)'. Also grid, choice, uniform, randint.",
        ),
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(metavar="N", help="Trials at each point of the grid.  [default: 1]"),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="none|asha|pbt", help="How poor trials are stopped or changed."),
    ] = None,
    interval: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Steps between comparisons of trials.")
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What to rank by.  [default: eval/mean_return]"),
    ] = None,
    mode: Annotated[
        str | None, typer.Option(metavar="max|min", help="Whether high or low is best.")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The sweep's folder.  [default: runs/RECIPE-sweep]"),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Run the trials that are left.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Try many values on Ray Tune, and rank them."""
    with exit_codes(reserve_stdout=as_json):
        from tiltyard.integrations.tune import command
        from tiltyard.integrations.tune.sweep import SweepOptions

        options = SweepOptions(samples, scheduler, metric, mode, interval)
        ended = command.sweep(*split_arguments(recipe, arguments), options, out=out, resume=resume)

    status = ended.status
    print(json.dumps(status) if as_json else "\n".join(_ranking_lines(status, ended.path)))
    if status["state"] == "failed":
        print(f"Error: {_describe_failure(status)}", file=sys.stderr)
    raise typer.Exit(ended.exit_code)


def _ranking_lines(status: Mapping[str, Any], folder: Path) -> Iterator[str]:
    keys = list(status["trials"][0]["values"])
    table = [["rank", "trial", status["metric"], *keys, "steps", "state"]]
    table += [_cells(trial, keys) for trial in status["trials"]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield ""
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    yield ""
    yield from _next_steps(status, _short(folder))


def _cells(trial: Mapping[str, Any], keys: list[str]) -> list[str]:
    from tiltyard.runs.report.sweep_page import format_value

    values = (format_value(trial["values"][key]) for key in keys)
    return [
        str(trial["rank"] or "-"),
        trial["name"],
        "-" if trial["score"] is None else f"{trial['score']:.6g}",
        *(
            item if len(item) <= _WIDEST_VALUE else f"...{item[3 - _WIDEST_VALUE :]}"
            for item in values
        ),
        f"{trial['steps'] or 0:,}",
        trial["state"],
    ]


def _next_steps(status: Mapping[str, Any], folder: Path) -> Iterator[str]:
    if status["best"]:
        yield f"Best run: {folder / status['best']}"
        yield f"To train with its values: tiltyard train {shlex.quote(str(folder / 'best.yaml'))}"
    yield f"Report: {folder / 'report.html'}"
    if status["state"] == "stopped":
        yield f"Stopped. To go on: tiltyard sweep --out {shlex.quote(str(folder))} --resume"


def _short(path: Path) -> Path:
    return Path(os.path.relpath(path)) if path.is_relative_to(Path.cwd()) else path


def _describe_failure(status: Mapping[str, Any]) -> str:
    """Say why a sweep has no best trial."""
    failed = [trial for trial in status["trials"] if trial["state"] == "failed"]
    if not failed:
        return f"No trial has any {status['metric']}. Give them longer, or another --metric."
    return f"No trial ended well. {failed[0]['name']} failed first:\n{failed[0]['reason']}"
