"""`tiltyard.compare`, which groups stored runs by config and summarises each over its seeds."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tiltyard.core.errors import BadInput, count_noun, suggest, unknown_name
from tiltyard.runs.comparison.groups import Group, SeedRun, describe_uncertainty, order_groups
from tiltyard.runs.comparison.scores import RETURN, Progress, default_mode, read_progress
from tiltyard.runs.files import write_atomically
from tiltyard.runs.paths import is_url, persistent_path
from tiltyard.runs.report.comparison_page import MARK, format_value, render_comparison
from tiltyard.training import compared_configs as configs
from tiltyard.training.compared_runs import ComparedRun, find_runs

_Place = str | os.PathLike[str]
_Scored = tuple[ComparedRun, Progress]
_SUCCESS = "eval/success_rate"
_RETURN_KEYS = ("policy.name", "task.reward", "task.step_weight")  # These define a text's return.
_MOST_NOTES = 20  # about single runs
_MARK_WITHIN = 2**16  # bytes from the start of a page


@dataclass(frozen=True)
class Comparison:
    """The groups of runs, in order within each task, as `tiltyard compare --json` prints them."""

    metric: str
    mode: str
    groups: list[dict[str, Any]]
    notes: list[str]
    report: Path | None


def compare(
    *runs: _Place | Iterable[_Place],
    metric: str | None = None,
    mode: str | None = None,
    out: _Place | None = None,
) -> Comparison:
    """Group runs by config, and give each group's mean, interquartile mean and interval.

    Each of `runs` is a run, a sweep, a folder of runs, or a list of those. If `out` is given, a
    page with the learning curves is written there.
    """
    if (mode := mode and mode.lower()) not in (None, "max", "min"):
        raise unknown_name("mode", str(mode), ["max", "min"])
    page = None if out is None else _page_path(out)
    places = [one for run in runs for one in ([run] if isinstance(run, str | os.PathLike) else run)]
    notes: list[str] = []
    found = find_runs(places, notes)
    metric = metric or _default_metric(found)
    mode = mode or default_mode(metric)
    tasks = _group(_read_scores(found, metric, notes), metric, page, notes)
    tasks = {task: order_groups(groups, mode) for task, groups in tasks.items()}
    groups = [group for some in tasks.values() for group in some]
    notes += [note for group in groups for note in _describe_uncounted(group, metric)]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"There are {len(notes) - _MOST_NOTES:,} more notes like these."]
    notes += describe_uncertainty(*tasks.values())
    if page:
        _write_page(page, render_comparison(tasks, metric, mode, notes))
    listed = [{"task": task} | group.to_json() for task in tasks for group in tasks[task]]
    return Comparison(metric, mode, listed, notes, page)


def _default_metric(runs: Sequence[ComparedRun]) -> str:
    """Each algorithm for language models defines its own return, but success means the same."""
    scored = [run.stages[-1].keys for run in runs]
    if all("task.data" in keys for keys in scored):
        differing = configs.differing_keys(scored)
        rows = filter(None, (next(iter(run.scored.metrics), None) for run in runs))
        if set(differing) & set(_RETURN_KEYS) and all(_SUCCESS in row for row in rows):
            return _SUCCESS
    return RETURN


def _read_scores(runs: Sequence[ComparedRun], metric: str, notes: list[str]) -> list[_Scored]:
    """Return each run with its progress, and refuse a metric that none of them logs."""
    names: set[str] = set()

    def rows(run: ComparedRun) -> Iterator[dict[str, Any]]:
        for row in run.scored.metrics:
            names.update(row)
            yield row

    scored = []
    for run in runs:
        try:
            scored.append((run, read_progress(rows(run), metric)))
        except BadInput as error:
            if len(runs) == 1:
                raise
            notes.append(f"{run.name} is left out. {error}")
    if names and metric not in names:
        raise BadInput(f"None of these runs has the metric {metric}.{suggest(metric, names)}")
    return scored


def _group(
    scored: Sequence[_Scored], metric: str, page: Path | None, notes: list[str]
) -> dict[str, list[Group]]:
    """Return the groups of each task. Scores on different tasks say nothing about each other."""
    each = configs.compared_keys([run.stages for run, _ in scored], with_speed=metric == "seconds")
    notes += [
        f"Runs that were given different objects as {format_value(key)} are not grouped. Give "
        "every seed the same object."
        for key in configs.keys_with_other_objects(each)
    ]
    by_task: dict[str, dict[int, list[_Scored]]] = {}
    for pair, keys in zip(scored, each, strict=True):
        by_task.setdefault(configs.task_of(keys), {}).setdefault(each.index(keys), []).append(pair)
    tasks: dict[str, list[Group]] = {}
    for task, members in by_task.items():
        distinct = [each[first] for first in members]
        differing = configs.differing_keys(distinct)
        chosen = (key for runs in members.values() for run, _ in runs for key in run.chosen)
        named = configs.label_keys(distinct, chosen)
        if more := len(differing) - len(named):
            notes.append(f"The configs on {task} differ in {count_noun(more, 'more key')}.")
        labels, tasks[task] = configs.make_labels(distinct, named), []
        for label, keys, runs in zip(labels, distinct, members.values(), strict=True):
            seeds = [_seed_run(*pair, page) for pair in _one_for_each_seed(runs, notes)]
            values = {key: keys[key] for key in differing if key in keys}
            tasks[task].append(Group(label, values, sorted(seeds, key=lambda run: run.seed or 0)))
    return tasks


def _one_for_each_seed(runs: Sequence[_Scored], notes: list[str]) -> list[_Scored]:
    """A repeated seed would narrow the interval with no new evidence, so the longest run stays."""
    kept: dict[tuple[str, ...], _Scored] = {}
    for run, progress in sorted(runs, key=lambda one: (one[0].state != "finished", -one[1].steps)):
        first, _ = kept.setdefault(run.seeds, (run, progress))
        if first is not run:
            notes.append(f"{run.name} is left out, since {first.name} has its config and its seed.")
    return list(kept.values())


def _seed_run(run: ComparedRun, progress: Progress, page: Path | None) -> SeedRun:
    report, seed = run.folder.report_path, run.stages[-1].keys.get("seed")
    link = None
    if page and isinstance(run.folder.location, Path) and report.exists():
        link = quote(os.fsencode(os.path.relpath(report.resolve(), page.parent.resolve())))
    return SeedRun(run.name, seed if isinstance(seed, int) else None, run.state, progress, link)


def _describe_uncounted(group: Group, metric: str) -> Iterator[str]:
    for run in (run for run in group.runs if run not in group.counted):
        if run.state == "failed":
            cause = "it failed"
        elif run.progress.score is None:
            cause = f"it has no {metric}"
        else:
            cause = f"it is {format_value(run.state)} at {run.progress.steps:,} steps"
        yield f"{run.name} does not count, since {cause}."


def _page_path(out: _Place) -> Path:
    """Return where the page goes, and refuse to replace any file but an earlier comparison."""
    if is_url(out):
        raise BadInput(f"The page cannot go to {out}. Give a file or a folder on this machine.")
    path = persistent_path(out)
    if path.is_dir() or not (path.suffix or path.exists()):
        path /= "comparison.html"
    if path.exists():
        with path.open("rb") as file:
            if MARK.encode() not in file.read(_MARK_WITHIN):
                raise BadInput(
                    f"{path} exists, and is not a comparison. Give the page another name."
                )
    return path


def _write_page(path: Path, html: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, html.encode(errors="replace"), concurrent=True)
    except OSError as error:
        raise BadInput(f"Cannot write the page to {path}: {error.strerror}.") from None
