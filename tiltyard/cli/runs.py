"""The commands `train`, `sweep`, `eval`, `set`, `approve` and `recipes`."""

import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tiltyard.cli.compare import GROUP_HEADINGS, group_cells, short_path
from tiltyard.cli.conventions import (
    Fields,
    JsonOption,
    LocalOption,
    OverridesArgument,
    RunArgument,
    format_table,
    reserve_stdout,
    show,
)
from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.recipes import shipped_recipes
from tiltyard.runs.paths import is_in_job_folder, persistent_path

_RecipeArgument = Annotated[
    str | None,
    typer.Argument(metavar="RECIPE", help="A shipped name or a YAML file. Optional with --resume."),
]
_MAX_CELL = 40  # characters of a value in the ranking of a sweep


def train(
    recipe: _RecipeArgument = None,
    overrides: OverridesArgument = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="A folder, or s3://BUCKET/NAME.  [default: runs/RECIPE]"),
    ] = None,
    local: LocalOption = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue from the last checkpoint.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run that --out holds.")
    ] = False,
) -> None:
    """Train from a recipe."""
    from tiltyard.training import train

    given = _split_arguments(recipe, overrides)
    train.train(*given, out=out, local=local, resume=resume, overwrite=overwrite)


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
    seeds: Annotated[
        int | None,
        typer.Option(metavar="N", help="Train each config on N seeds, and rank the configs."),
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
    with reserve_stdout(as_json):
        from tiltyard.integrations.tune import command
        from tiltyard.integrations.tune.sweep import SweepOptions

        options = SweepOptions(samples, scheduler, metric, mode, interval, seeds)
        ended = command.sweep(*_split_arguments(recipe, arguments), options, out=out, resume=resume)

    status = ended.status
    show(status, as_json, _ranking_lines(status, short_path(ended.path)))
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
    record: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write the steps to a new Parquet file, for bc."),
    ] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which policy, if the run has several.")
    ] = None,
) -> None:
    """Score a run's policy."""
    with reserve_stdout(as_json):
        from tiltyard.training import stored

        if video and is_in_job_folder(video):
            video = str(persistent_path(video))
            Path(video).parent.mkdir(parents=True, exist_ok=True)
            print(f"Ray deletes this job's folder, so the video goes to {video}.")
        if record and is_in_job_folder(record):
            record = str(persistent_path(record))
            print(f"Ray deletes this job's folder, so the steps go to {record}.")
        score = stored.evaluate(
            run,
            overrides,
            episodes=episodes,
            checkpoint=checkpoint,
            video=video,
            baseline=baseline,
            record=record,
            policy=policy,
        )
    show(score.metrics(), as_json, score.summary_lines())


def set_settings(run: RunArgument, overrides: OverridesArgument = None) -> None:
    """Change a setting of a live run."""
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
    from tiltyard.runs import approval_gate, approvals

    if sum([code is not None, only_show, revoke]) > 1:
        raise BadInput("Give only one of --code, --show and --revoke.")
    approval = approval_gate.programs_of(run)
    if revoke:
        approvals.forget(approval.programs)
    elif not only_show:
        approval_gate.approve(run, approval.code if code is None else code)
    is_approved = all(map(approvals.is_approved, approval.programs))
    state = "These are approved." if is_approved else f"To approve them: {approval.command}"
    lines = [f"{approval.source} names:", *(f"  {line}" for line in approval.lines()), state]
    nothing = [f"{approval.source} names nothing that needs an approval."]
    show(
        approval.to_json() | {"approved": is_approved},
        as_json,
        lines if approval.programs else nothing,
    )


def recipes(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the shipped recipes, or print one to start from."""
    texts = {recipe: path.read_text("utf-8") for recipe, path in shipped_recipes().items()}
    if name is None:  # Each opens with a comment that says what it is for.
        rows = [(recipe, text.splitlines()[0].removeprefix("# ")) for recipe, text in texts.items()]
        print(*format_table(rows), sep="\n")
    elif name.lower() in texts:
        print(texts[name.lower()], end="")
    else:
        raise unknown_name("recipe", name, texts)


def _split_arguments(
    recipe: str | None, overrides: list[str] | None
) -> tuple[str | None, list[str]]:
    """Return the recipe and the overrides. A resume may leave the recipe out."""
    if recipe and "=" in recipe and not Path(recipe).exists():
        return None, [recipe, *(overrides or [])]
    return recipe, overrides or []


def _ranking_lines(status: Fields, folder: Path) -> Iterator[str]:
    keys = list(status["trials"][0]["values"])
    if configs := status.get("configs"):
        keys.remove("seed")
        table = [["rank", "config", *keys, *GROUP_HEADINGS]]
        table += [
            [str(one["rank"] or "-"), one["label"], *_values(one, keys), *group_cells(one)]
            for one in configs
        ]
    else:
        table = [["rank", "trial", status["metric"], *keys, "steps", "state"]]
        table += [_cells(trial, keys) for trial in status["trials"]]
    yield from ("", *format_table(table), "", *status.get("notes", ()))
    if status["best"]:
        best = "The median run of the best config" if configs else "Best run"
        yield f"{best}: {folder / status['best']}"
        yield f"To train with its values: tiltyard train {shlex.quote(str(folder / 'best.yaml'))}"
    yield f"Report: {folder / 'report.html'}"
    if status["state"] == "stopped":
        yield f"Stopped. To go on: tiltyard sweep --out {shlex.quote(str(folder))} --resume"


def _cells(trial: Fields, keys: list[str]) -> list[str]:
    score = "-" if trial["score"] is None else f"{trial['score']:.6g}"
    rank, steps = str(trial["rank"] or "-"), f"{trial['steps'] or 0:,}"
    return [rank, trial["name"], score, *_values(trial, keys), steps, trial["state"]]


def _values(ranked: Fields, keys: list[str]) -> Iterator[str]:
    from tiltyard.runs.report.comparison_page import format_value

    values = (format_value(ranked["values"][key]) for key in keys)
    return (text if len(text) <= _MAX_CELL else f"...{text[3 - _MAX_CELL :]}" for text in values)


def _describe_failure(status: Fields) -> str:
    """Say why a sweep has no best trial."""
    failed = [trial for trial in status["trials"] if trial["state"] == "failed"]
    if not failed:
        return f"No trial has any {status['metric']}. Give them longer, or another --metric."
    return f"No trial ended well. {failed[0]['name']} failed first:\n{failed[0]['reason']}"
