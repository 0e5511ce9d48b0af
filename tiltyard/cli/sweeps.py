"""The command `sweep`."""

import json
import sys
from contextlib import nullcontext
from typing import Annotated

import typer

from tiltyard.cli.conventions import AsJson, exit_codes, stdout_to_stderr
from tiltyard.cli.runs import Recipe, apart


def sweep(
    recipe: Recipe = None,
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
        str | None, typer.Option(metavar="none|asha|pbt", help="What becomes of a poor trial.")
    ] = None,
    interval: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Until the scheduler compares trials.")
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What to rank by.  [default: eval/mean_return]"),
    ] = None,
    mode: Annotated[str | None, typer.Option(metavar="max|min", help="Which end is best.")] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The sweep's folder.  [default: runs/RECIPE-sweep]"),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the trials left.")] = False,
    as_json: AsJson = False,
) -> None:
    """Try many values on Ray Tune, and rank them."""
    with exit_codes(), stdout_to_stderr() if as_json else nullcontext():
        from tiltyard.integrations.tune import command
        from tiltyard.integrations.tune.sweep import SweepOptions

        options = SweepOptions(samples, scheduler, metric, mode, interval)
        ended = command.sweep(*apart(recipe, arguments), options, out=out, resume=resume)
    from tiltyard.cli.ranking import failure, ranking_lines

    status = ended.status
    print(json.dumps(status) if as_json else "\n".join(ranking_lines(status, ended.path)))
    if status["state"] == "failed":
        print(f"Error: {failure(status)}", file=sys.stderr)
    raise typer.Exit(ended.exit_code)
