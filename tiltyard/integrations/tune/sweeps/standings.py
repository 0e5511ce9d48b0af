"""How the trials stand, read from their run folders, and the files that say so."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from tiltyard.core.yaml_text import to_yaml
from tiltyard.integrations.tune.sweeps.definition import COUNTERS, Sweep
from tiltyard.integrations.tune.sweeps.folder import SweepFolder
from tiltyard.integrations.tune.trials.lineage import last_stage, setting_of, values_in_force
from tiltyard.runs.files import write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.comparison import Standing, render_comparison, thinned


def history(run: RunFolder, metric: str, steps: str = "steps") -> list[tuple[int, float]]:
    rows = last_stage(run).metrics
    return [(row[steps], row[metric]) for row in rows if row.get(metric) is not None]


def read_standing(sweep: Sweep, name: str, run: RunFolder) -> Standing:
    """Read how the trial `name` stands in `run`: its own folder, or the one that PBT set aside."""
    is_evaluated = sweep.metric.startswith("eval/")
    points = history(run, sweep.metric, "eval/steps" if is_evaluated else "steps")
    counted = _of_best_weights(run, points) if is_evaluated else points[-1:]
    scored_at, score = counted[0] if counted else (None, None)
    end = sweep.ended.get(run.path.name) or _end_of(run)
    status = last_stage(run).read_status()
    return Standing(
        name=run.path.name,
        values=values_in_force(run, sweep.trials[name], at_steps=scored_at),
        state=end["state"],
        reason=end["reason"],
        score=score,
        scored_at=scored_at,
        steps=status.get("steps"),
        seconds=status.get("seconds"),
        has_report=run.report_path.exists(),
        curve=thinned(points),
    )


def _of_best_weights(run: RunFolder, points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Return the points with the score of the best checkpoint, since no other weights are kept."""
    returns = history(run, "eval/mean_return", "eval/steps")
    steps, _ = max(reversed(returns), key=lambda point: point[1], default=(None, None))
    score = dict(points).get(steps or 0)
    return [point for point in points if point[1] == score]


def _end_of(run: RunFolder) -> dict[str, Any]:
    status = {"state": "waiting", "reason": None} | run.read_status()
    return {"state": "stopped", "reason": "it was killed"} if status.get("lost") else status


def ranked(sweep: Sweep, standings: Sequence[Standing]) -> list[Standing]:
    """A tie goes to the trial that got there in fewer steps. One that failed has no rank."""
    scored = [one for one in standings if one.score is not None and one.state != "failed"]
    if sweep.metric in COUNTERS:  # or the trial that had done least would lead
        scored = [one for one in scored if one.state == "finished"]
    scored.sort(key=lambda one: (-sweep.sign * (one.score or 0), one.scored_at))
    names = {one.name for one in scored}
    rest = [one for one in standings if one.name not in names]
    return [replace(one, rank=rank) for rank, one in enumerate(scored, 1)] + rest


def status_and_page(
    sweep: Sweep, folder: SweepFolder, trials: Sequence[Standing], state: str, reason: str | None
) -> tuple[dict[str, Any], str]:
    best = trials[0].name if trials[0].rank else None
    status = {"state": state, "reason": reason, "pid": os.getpid(), "best": best}
    status |= {"metric": sweep.metric, "mode": sweep.mode, "scheduler": sweep.scheduler}
    logarithmic = [key for key, one in sweep.space.items() if one.kind == "loguniform"]
    page = render_comparison(folder.path.name, status, trials, logarithmic)
    return status | {"trials": [_summary(one) for one in trials]}, page


def publish(
    sweep: Sweep, folder: SweepFolder, trials: Sequence[Standing], state: str, reason: str | None
) -> dict[str, Any]:
    """Writes best.yaml, status.json and the page. Returns the status."""
    if state != "running":
        folder.status_file.make_room()
    status, page = status_and_page(sweep, folder, trials, state, reason)
    try:
        if (best := trials[0]).rank:
            write_atomically(folder.best_path, _recipe_of(sweep, best, folder.trial(best.name)))
    finally:
        folder.status_file.write(status, lambda: page)
    return status


def _summary(standing: Standing) -> dict[str, Any]:
    return {key: one for key, one in asdict(standing).items() if key not in ("curve", "has_report")}


def _recipe_of(sweep: Sweep, best: Standing, run: RunFolder) -> str:
    """Its config, with the settings that earned its score, and free again to use every core."""
    config, stages = run.read_config(), run.stage_names()
    parts = config.get("stages", [config])
    given = run.read_origin()["overrides"]
    changed = {key: value for key, value in best.values.items() if value != given.get(key, value)}
    parts[-1]["policy"] |= {setting_of(key, stages): value for key, value in changed.items()}
    if "learner.threads" in given and not (sweep.overrides | best.values).get("learner.threads"):
        for part in parts:
            part["learner"]["threads"] = None
    note = "# Its settings changed on the way. These are the ones that it scored with.\n"
    heading = f"# {best.name}, with {sweep.metric} {best.score:.6g}.\n"
    return heading + (note if changed else "") + to_yaml(config)
