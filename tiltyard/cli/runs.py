"""The commands `train`, `sweep`, `eval`, `set`, `approve` and `recipes`."""

import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tiltyard.cli.conventions import JsonOption, OverridesArgument, RunArgument, exit_codes, show
from tiltyard.core.errors import BadInput, unknown_name

_RecipeArgument = Annotated[
    str | None,
    typer.Argument(metavar="RECIPE", help="A shipped name or a YAML file. Optional with --resume."),
]
_BASICS = ("mean_return", "std_return", "mean_length", "episodes", "capped_episodes")
_WIDEST_VALUE = 40  # in the ranking of a sweep


def train(
    recipe: _RecipeArgument = None,
    overrides: OverridesArgument = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="A folder, or s3://BUCKET/NAME.  [default: runs/RECIPE]"),
    ] = None,
    local: Annotated[
        bool, typer.Option("--local", help="Run in one process, without Ray.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue from the last checkpoint.")
    ] = False,
) -> None:
    """Train from a recipe."""
    with exit_codes():
        from tiltyard.training import train

        train.train(*_split_arguments(recipe, overrides), out=out, local=local, resume=resume)


def sweep(
    recipe: _RecipeArgument = None,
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
        ended = command.sweep(*_split_arguments(recipe, arguments), options, out=out, resume=resume)

    status = ended.status
    print(json.dumps(status) if as_json else "\n".join(_ranking_lines(status, ended.path)))
    if status["state"] == "failed":
        print(f"Error: {_describe_failure(status)}", file=sys.stderr)
    raise typer.Exit(ended.exit_code)


def evaluate(
    run: RunArgument,
    overrides: OverridesArgument = None,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", help="How many episodes to play.")
    ] = None,
    checkpoint: Annotated[
        str, typer.Option(metavar="best|last|untouched", help="Which weights to use.")
    ] = "best",
    as_json: JsonOption = False,
    video: Annotated[
        str | None, typer.Option(metavar="FILE", help="Record an episode as .gif, .webp or .mp4.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="random|script", help="Play the same episodes without the policy."),
    ] = None,
) -> None:
    """Score a run's policy."""
    with exit_codes(reserve_stdout=as_json):
        from tiltyard.actors.text_evaluator import TextEvaluation
        from tiltyard.runs.paths import is_in_job_folder, persistent_path
        from tiltyard.training import stored

        if video and is_in_job_folder(video):
            persistent_path(video).parent.mkdir(parents=True, exist_ok=True)
            print(f"Ray deletes this job's folder, so the video goes to {persistent_path(video)}.")
            video = str(persistent_path(video))
        score = stored.evaluate(
            run, overrides, episodes=episodes, checkpoint=checkpoint, video=video, baseline=baseline
        )
    metrics, is_text = score.metrics(), isinstance(score, TextEvaluation)
    print(json.dumps(metrics) if as_json else "\n".join(_evaluation_lines(metrics, is_text)))


def set_settings(run: RunArgument, overrides: OverridesArgument = None) -> None:
    """Change a setting of a live run."""
    with exit_codes():
        from tiltyard.runs.disk import describe_changes
        from tiltyard.runs.folder import RunFolder
        from tiltyard.training.train import change_settings

        changes = change_settings(run, overrides)
        live = RunFolder(run).is_live()
    when = "sent to the live run" if live else "when the run is resumed, as it is not live now"
    print(f"{describe_changes(changes)}, {when}.")


def approve(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run, a bundle, a sweep or a red team's folder.")
    ],
    code: Annotated[
        str | None,
        typer.Option("--code", metavar="CODE", help="Approve only what a refusal has shown."),
    ] = None,
    only_show: Annotated[
        bool, typer.Option("--show", help="List the programs, and approve nothing.")
    ] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the approval back.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Allow the programs that somebody else's run names to start."""
    with exit_codes():
        from tiltyard.runs import approval_gate, approvals

        if sum([code is not None, only_show, revoke]) > 1:
            raise BadInput("Give only one of --code, --show and --revoke.")
        found = approval_gate.programs_of(run)
        if revoke:
            approvals.forget(found.programs)
        elif not only_show:
            approval_gate.approve(run, found.code if code is None else code)
        is_approved = all(map(approvals.is_approved, found.programs))
    state = "These are approved." if is_approved else f"To approve them: {found.command}"
    lines = [f"{found.source} names:", *(f"  {line}" for line in found.lines()), state]
    nothing = [f"{found.source} names nothing that needs an approval."]
    show(found.to_json() | {"approved": is_approved}, as_json, lines if found.programs else nothing)


def recipes(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the shipped recipes, or print one to start from."""
    from tiltyard.training.recipe import shipped_recipes, summary

    shipped = shipped_recipes()
    if name is None:
        width = max(map(len, shipped))
        for recipe, path in shipped.items():
            print(f"{recipe:<{width}}  {summary(path)}")
        return
    with exit_codes():
        if name.lower() not in shipped:
            raise unknown_name("recipe", name, shipped)
    print(shipped[name.lower()].read_text("utf-8"), end="")


def _split_arguments(
    recipe: str | None, overrides: list[str] | None
) -> tuple[str | None, list[str]]:
    """Return the recipe and the overrides. A resume may leave the recipe out."""
    if recipe and "=" in recipe and not Path(recipe).exists():
        return None, [recipe, *(overrides or [])]
    return recipe, overrides or []


def _evaluation_lines(score: Mapping[str, Any], is_text: bool) -> Iterator[str]:
    what, unit = ("held-out problems, with answers", "tokens") if is_text else ("episodes", "steps")
    if is_text and "worse_rate" in score:
        what = "fights, with answers"
    spread = round(score["std_return"], 12)  # Equal returns leave a rounding error.
    yield (
        f"Return {score['mean_return']:.6g} ± {spread:.3g} over {score['episodes']:,} "
        f"{what} of {score['mean_length']:,.1f} {unit} on average."
    )
    if capped := score["capped_episodes"]:
        limit = "policy.max_new_tokens" if is_text else "eval.max_steps"
        yield f"{capped:,} of them were cut off at the limit, {limit}."
    width = max(19, *map(len, score))
    for name, value in score.items():
        if name not in _BASICS and not (is_text and value is None):
            yield f"  {name:<{width}} {'none' if value is None else f'{value:.3f}'}"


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
