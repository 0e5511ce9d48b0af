"""`tiltyard aws`: plan a recipe as SageMaker jobs, run it, and follow it."""

import json
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tiltyard.cli.conventions import (
    Fields,
    JsonOption,
    OverridesArgument,
    format_table,
    printable,
    reserve_stdout,
    show,
)
from tiltyard.core.errors import BadInput, count_noun, unknown_name

FOLLOW_SECONDS = 15

aws = typer.Typer(help="Run a recipe on SageMaker, with Step Functions.", no_args_is_help=True)

_PlanArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="The folder that `aws plan` wrote.")
]


@aws.command()
def plan(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A shipped name or a YAML file.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder, or an earlier plan's.")],
    overrides: OverridesArgument = None,
    earlier_run: Annotated[
        str | None, typer.Option("--from", metavar="RUN", help="Estimate from this run's speed.")
    ] = None,
    prices: Annotated[
        str | None, typer.Option(metavar="FILE", help="A price table.  [default: DIR/prices.csv]")
    ] = None,
    budget: Annotated[float, typer.Option(metavar="DOLLARS", help="The monthly budget.")] = 5000,
    as_json: JsonOption = False,
) -> None:
    """Write the state machine and its IAM policies, and estimate the cost."""
    with reserve_stdout(as_json):
        from tiltyard.integrations.aws.planning import make_plan

        result = make_plan(
            recipe, overrides, out, earlier_run=earlier_run, prices=prices, budget=budget
        )
    show(result, as_json, _plan_lines(result, out))
    for warning in result["warnings"]:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


@aws.command()
def run(
    folder: _PlanArgument,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the last execution's checkpoints.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Start even over budget, or beside a running execution.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Create a plan's resources in your account, and start it."""
    from tiltyard.integrations.aws.account import Account, translate_aws_errors
    from tiltyard.integrations.aws.plan import PlanFiles

    files = PlanFiles.open(folder)
    if files.summary["estimate"]["runs_a_month"] == 0 and not force:
        raise BadInput(f"{_against_budget(files.summary['estimate'])} --force starts it.")
    with translate_aws_errors():
        started = Account(files, partial(print, file=sys.stderr)).start(resume=resume, force=force)
    lines = [f"Started {started['execution']}, into {started['files']}"]
    show(started, as_json, [*lines, f"To follow it: tiltyard aws status {folder} --follow"])


@aws.command()
def status(
    folder: _PlanArgument,
    execution: Annotated[
        str | None, typer.Option(metavar="NAME", help="[default: the last from DIR]")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep reporting until it ends.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Say how far an execution has come. Exits with 1 if it has failed."""
    from tiltyard.integrations.aws.account import Account, translate_aws_errors
    from tiltyard.integrations.aws.plan import PlanFiles

    files = PlanFiles.open(folder)
    with translate_aws_errors():
        account, shown = Account(files, print), list[str]()
        while True:
            result = account.progress(execution)
            execution, lines = result["execution"], list(_status_lines(result))
            for line in (line for line in lines if line not in shown and not as_json):
                print(printable(line), flush=True)
            if not (follow and result["status"] == "RUNNING"):
                break
            shown = lines
            time.sleep(FOLLOW_SECONDS)
    if as_json:
        print(json.dumps(result))
    raise typer.Exit(0 if result["status"] in ("RUNNING", "SUCCEEDED") else 1)


@aws.command()
def job(
    kind: Annotated[str, typer.Argument(metavar="train|evaluate", help="The kind of job.")],
    overrides: OverridesArgument = None,
    root: Annotated[str, typer.Option(metavar="DIR", help="SageMaker's folder.")] = "/opt/ml",
) -> None:
    """Run a SageMaker job. This is the image's entry point."""
    from tiltyard.integrations.aws.container import ProcessingContainer, TrainingContainer

    if kind == "evaluate":
        from tiltyard.integrations.aws.evaluation_job import run_evaluation_job

        return run_evaluation_job(ProcessingContainer(Path(root).resolve()), overrides or [])
    if kind != "train":
        raise unknown_name("kind of job", kind, ["train", "evaluate"])
    if overrides:
        raise BadInput("A training job takes its keys as hyperparameters.")
    from tiltyard.integrations.aws.training_job import run_training_job

    return run_training_job(TrainingContainer(Path(root).resolve()))


def _plan_lines(result: Fields, out: str) -> Iterator[str]:
    estimate, names = result["estimate"], result["names"]
    rows = [("Job", "Instance", "Needs", "Hours", "", "Cost")]
    for job in estimate["jobs"]:
        instance = f"{job['hosts']} x " * (job["hosts"] > 1) + job["instance"]
        needs = f"{job['memory_gb']:g} GB"
        if job["gpu_memory_gb"]:
            needs += f", {job['gpus']} x {job['gpu_memory_gb']:g} GB of GPU"
        figures = f"{job['hours']:.2f}", job["basis"], f"${job['dollars']:,.2f}"
        rows.append((job["name"], instance, needs, *figures))
    rows.append(("In all", "", "", f"{estimate['hours']:.2f}", "", f"${estimate['dollars']:,.2f}"))
    yield from format_table(rows, "<<<><>")
    yield f"\n{_against_budget(estimate)}"
    if any(job["basis"] == "guessed" for job in estimate["jobs"][:-1]):
        yield "A guess may be ten times off. --from RUN goes by a run's own speed."
    carried = f", with {len(result['files']):,} of your files" * bool(result["files"])
    yield f"Wrote {out}, for {names['region']} and the image {names['image']}{carried}."
    yield f"To start it: tiltyard aws run {out}"


def _against_budget(estimate: Fields) -> str:
    budget = f"${estimate['budget']:,.2f}".removesuffix(".00") + " a month"
    if (runs := estimate["runs_a_month"]) == 0:
        return f"One run, at ${estimate['dollars']:,.2f}, is over the budget of {budget}."
    times = "any number of runs" if runs is None else count_noun(runs, "run")
    return f"At on-demand prices, {budget} pays for {times}."


def _status_lines(result: Fields) -> Iterator[str]:
    from tiltyard.training.console import format_duration

    for step in result["steps"]:
        took = f" after {format_duration(step['seconds'])}" if step["seconds"] else ""
        attempts = f", attempt {len(step['jobs'])}" * (len(step["jobs"]) > 1)
        job = f" ({step['jobs'][-1]}{attempts})" if step["jobs"] else ""
        yield f"{step['name']}: {step['state']}{took}{job}"
        if step["cause"] and result["status"] == "RUNNING":
            yield f"  Its last attempt: {step['cause']}"
    yield f"The execution {result['execution']}: {result['status'].lower().replace('_', ' ')}"
    for name in ("cause", "model", "package"):
        if result[name]:
            yield f"{name.capitalize()}: {result[name]}"
