"""A sweep with `--seeds`, in which configs and not single trials are ranked and stopped."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from tiltyard.integrations.tune.sweep import REDUCTION_FACTOR, Sweep
from tiltyard.runs.comparison.groups import Group, SeedRun, order_groups
from tiltyard.runs.comparison.scores import COUNTERS, RETURN, Progress, read_progress
from tiltyard.runs.comparison.statistics import interquartile_mean
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.comparison_page import format_value
from tiltyard.runs.report.sweep_page import Standing


def _group(sweep: Sweep, config: str, runs: Mapping[str, tuple[str, Progress]]) -> Group:
    """Return a config's group, given the state and the progress of each trial."""
    names = sweep.configs[config]
    values = {key: value for key, value in sweep.trials[names[0]].items() if key != "seed"}
    seeds = [SeedRun(name, sweep.trials[name]["seed"], *runs[name]) for name in names]
    return Group(config, values, seeds)


def rank_configs(sweep: Sweep, trials: Sequence[Standing]) -> dict[Group, int | None]:
    """Return each config's rank, from the best. One whose trials have all failed has none."""
    runs = {one.name: (one.state, Progress(one.score, one.steps or 0, one.curve)) for one in trials}
    groups = order_groups((_group(sweep, config, runs) for config in sweep.configs), sweep.mode)
    ranked = [group for group in groups if any(run.state != "failed" for run in group.counted)]
    if sweep.metric in COUNTERS:  # Otherwise the config that had done least would lead.
        ranked = [group for group in ranked if group.has_ended]
    ranks: dict[Group, int | None] = {group: rank for rank, group in enumerate(ranked, 1)}
    return ranks | {group: None for group in groups if group not in ranks}


def order_by_config(sweep: Sweep, trials: Sequence[Standing]) -> list[Standing]:
    """Give trials the ranks of their configs. A config's median trial is first, to stand for it."""
    by_name = {trial.name: trial for trial in trials}
    ordered = []
    for group, rank in rank_configs(sweep, trials).items():
        by_score = sorted(group.counted, key=lambda run: -sweep.sign * (run.progress.score or 0))
        median = by_score[len(by_score) // 2 :][:1]
        for run in dict.fromkeys([*median, *group.runs]):
            ordered.append(replace(by_name[run.name], rank=rank if run in by_score else None))
    return ordered


def describe_luck(sweep: Sweep, trials: Sequence[Standing]) -> list[str]:
    """Return a note for a sweep that ranks single trials, if their seeds differ."""
    ranked = [trial for trial in trials if trial.rank and "seed" in trial.values]
    scores: dict[str, list[float]] = {}
    for trial in ranked:
        values = (f"{key}={format_value(it)}" for key, it in trial.values.items() if key != "seed")
        scores.setdefault(" ".join(values), []).append(trial.score or 0)
    note = "The best trial may only have had a lucky seed."
    if 1 < len(scores) < len(ranked):
        best = max(scores, key=lambda label: sweep.sign * float(interquartile_mean(scores[label])))
        note += f" Over their seeds, the trials with {best} have the best interquartile mean."
    return [f"{note} --seeds N ranks configs, and so does `tiltyard compare`."] if ranked else []


@dataclass(frozen=True)
class Round:
    """The next step of successive halving."""

    dropped: list[str]  # These trials are to be stopped for good.
    trials: list[str]  # These are to be trained.
    until: int | None  # They pause at this many steps.


def next_round(sweep: Sweep, runs: Mapping[str, RunFolder], remaining: Collection[str]) -> Round:
    """Halve the configs at each rung that all their trials have reached, and say what comes next.

    Every seed of every config that is left reaches a rung before any is stopped there. So neither
    one seed's luck nor the order of the trials decides. `runs` has the scored stage of each trial,
    and holds all the state, so a resume comes to the same decisions.
    """
    assert sweep.interval
    alive = list(sweep.configs)
    for rung in (sweep.interval * REDUCTION_FACTOR**power for power in count()):
        names = [name for config in alive for name in sweep.configs[config]]
        waiting = [name for name in names if name in remaining]
        dropped = [name for name in remaining if name not in waiting]
        if len(alive) == 1 or not waiting:
            break
        at_rung = {name: _progress_at(runs[name], sweep.metric, rung) for name in names}
        if behind := [name for name in waiting if at_rung[name].steps < rung]:
            return Round(dropped, behind, rung)
        alive = _best_share(sweep, alive, at_rung)
    return Round(dropped, waiting, None)


def _progress_at(run: RunFolder, metric: str, rung: int) -> Progress:
    """Return a run's score at a rung. Its steps are the rung's if it has one, and otherwise 0."""
    has_reached = False

    def rows() -> Iterator[Mapping[str, Any]]:
        nonlocal has_reached
        for row in run.metrics:
            yield row
            is_scored = row.get(RETURN) is not None or not metric.startswith("eval/")
            if has_reached := is_scored and row["steps"] >= rung:
                return

    progress = read_progress(rows(), metric)
    if has_reached or run.read_status().get("state") == "finished":
        return replace(progress, steps=rung)
    return replace(progress, score=None, steps=0)


def _best_share(sweep: Sweep, configs: Sequence[str], at_rung: Mapping[str, Progress]) -> list[str]:
    """Return the best third of the configs, and any that tie with the last of those."""
    runs = {name: ("finished", progress) for name, progress in at_rung.items()}
    groups = order_groups((_group(sweep, config, runs) for config in configs), sweep.mode)
    kept = groups[: math.ceil(len(groups) / REDUCTION_FACTOR)]
    bar = len(kept[-1].counted), kept[-1].iqm
    return [one.label for one in groups if one in kept or (len(one.counted), one.iqm) == bar]
