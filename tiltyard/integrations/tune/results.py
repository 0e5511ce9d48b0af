"""The trials' results, read from their run folders, and the files and messages that rank them."""

import os
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from tiltyard.core.text_files import to_yaml
from tiltyard.integrations.tune.seeds import (
    Round,
    describe_luck,
    next_round,
    order_by_config,
    rank_configs,
)
from tiltyard.integrations.tune.sweep import Sweep, SweepFolder
from tiltyard.runs.comparison.groups import describe_uncertainty
from tiltyard.runs.comparison.scores import COUNTERS, read_progress
from tiltyard.runs.files import write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.comparison_page import format_value
from tiltyard.runs.report.history import Floats
from tiltyard.runs.report.sweep_page import Standing, downsample, render_sweep
from tiltyard.training.console import Console
from tiltyard.training.keys import Keys
from tiltyard.training.post_mortem import record_loss

_REPORT_ONLY = ("curve", "has_report")
_LOST_TRIALS_SECONDS = 10  # for the trials to follow a driver that was killed


def last_stage(folder: RunFolder) -> RunFolder:
    """Return the stage by which a trial is scored and mutated, since stages' returns differ."""
    return folder.stage(names[-1]) if (names := folder.stage_names()) else folder


def setting_name(key: str, stages: list[str]) -> str:
    """Return `lr` for `policy.lr`, also as a key of the last stage, and "" for any other key."""
    key = key.removeprefix(f"stages.{stages[-1]}.") if stages else key
    return key.removeprefix("policy.") if key.startswith("policy.") else ""


def current_values(folder: RunFolder, sampled: Keys, *, at_steps: int | None = None) -> Keys:
    """Return a trial's values as PBT or `tiltyard set` has left them, now or `at_steps`."""
    if not folder.has_begun():
        return sampled
    first = sampled | folder.read_origin()["overrides"]
    stages = folder.stage_names()
    requests = last_stage(folder).requests.after(0)
    requested = {name: value for request in requests for name, value in request.items()}
    if requested and at_steps is not None:
        rows = last_stage(folder).metrics
        row = next((row for row in rows if row["steps"] >= at_steps), {})
        requested = {name: row.get(f"settings/{name}") for name in requested}
    changed = {key: requested.get(setting_name(key, stages)) for key in sampled}
    return {key: first[key] if new is None else new for key, new in changed.items()}


def replaced_run(folder: RunFolder) -> RunFolder:
    """Return the folder that keeps a trial's best run once it has taken over a poorer one."""
    return RunFolder(folder.path.with_name(f"{folder.path.name}-replaced"))


def metric_history(run: RunFolder, metric: str, steps: str = "steps") -> list[tuple[int, float]]:
    """Return the steps and the value of each row of a trial's last stage that has the metric."""
    rows = last_stage(run).metrics
    return [(row[steps], row[metric]) for row in rows if row.get(metric) is not None]


def read_result(sweep: Sweep, name: str, run: RunFolder) -> Standing:
    """Read the result of the trial `name` from `run`: its own folder, or one that PBT replaced."""
    scored_at: int | None
    if sweep.seeds:  # What is sought is a config, so the luck of the best evaluation is left out.
        final = read_progress(last_stage(run).metrics, sweep.metric)
        scored_at, score, curve = final.steps, final.score, final.curve
    else:
        scored_at, score, curve = _read_kept_score(run, sweep.metric)
    end = sweep.ended.get(run.path.name) or _final_state(run)
    status = last_stage(run).read_status()
    return Standing(
        name=run.path.name,
        values=current_values(run, sweep.trials[name], at_steps=scored_at),
        state=end["state"],
        reason=end["reason"],
        score=score,
        scored_at=scored_at,
        steps=status.get("steps"),
        seconds=status.get("seconds"),
        has_report=run.report_path.exists(),
        curve=curve,
    )


def _read_kept_score(run: RunFolder, metric: str) -> tuple[int | None, float | None, Floats]:
    """Return the steps and the score of the weights that a run keeps, and the metric's curve."""
    is_evaluated = metric.startswith("eval/")
    points = metric_history(run, metric, "eval/steps" if is_evaluated else "steps")
    counted = _best_checkpoint_points(run, points) if is_evaluated else points[-1:]
    scored_at, score = counted[0] if counted else (None, None)
    return scored_at, score, downsample(points)


def _best_checkpoint_points(
    run: RunFolder, points: list[tuple[int, float]]
) -> list[tuple[int, float]]:
    """Return the points with the score of the best checkpoint, since no other weights are kept."""
    returns = metric_history(run, "eval/mean_return", "eval/steps")
    steps, _ = max(reversed(returns), key=lambda point: point[1], default=(None, None))
    score = dict(points).get(steps or 0)
    return [point for point in points if point[1] == score]


def _final_state(run: RunFolder) -> dict[str, Any]:
    status = {"state": "waiting", "reason": None} | run.read_status()
    return {"state": "stopped", "reason": "it was killed"} if status.get("lost") else status


def rank_trials(sweep: Sweep, results: Sequence[Standing]) -> list[Standing]:
    """Sort trials from the best. A tie goes to fewer steps, and a failed trial has no rank."""
    if sweep.seeds:
        return order_by_config(sweep, results)
    scored = [trial for trial in results if trial.score is not None and trial.state != "failed"]
    if sweep.metric in COUNTERS:  # Otherwise the trial that had done least would lead.
        scored = [trial for trial in scored if trial.state == "finished"]
    scored.sort(key=lambda trial: (-sweep.sign * (trial.score or 0), trial.scored_at))
    names = {trial.name for trial in scored}
    rest = [trial for trial in results if trial.name not in names]
    return [replace(trial, rank=rank) for rank, trial in enumerate(scored, 1)] + rest


def _render_results(
    sweep: Sweep, folder: SweepFolder, trials: Sequence[Standing], state: str, reason: str | None
) -> tuple[dict[str, Any], str]:
    """Return the sweep's status, and the HTML of its report."""
    best = trials[0].name if trials[0].rank else None
    status: dict[str, Any] = {"state": state, "reason": reason, "pid": os.getpid(), "best": best}
    status |= {"metric": sweep.metric, "mode": sweep.mode, "scheduler": sweep.scheduler}
    logarithmic = [key for key, dimension in sweep.space.items() if dimension.kind == "loguniform"]
    configs = rank_configs(sweep, trials) if sweep.seeds else {}
    if configs:
        status["configs"] = [{"rank": rank} | group.to_json() for group, rank in configs.items()]
        status["notes"] = describe_uncertainty(list(configs))
    elif notes := describe_luck(sweep, trials):
        status["notes"] = notes
    page = render_sweep(folder.path.name, status, trials, logarithmic, configs)
    status["trials"] = [
        {key: value for key, value in asdict(trial).items() if key not in _REPORT_ONLY}
        for trial in trials
    ]
    return status, page


def _best_recipe(sweep: Sweep, best: Standing, run: RunFolder) -> str:
    """Return the best trial's config, with the settings that earned its score."""
    config, stages = run.read_config(), run.stage_names()
    parts = config.get("stages", [config])
    first = run.read_origin()["overrides"]
    changed = {key: value for key, value in best.values.items() if value != first.get(key, value)}
    parts[-1]["policy"] |= {setting_name(key, stages): value for key, value in changed.items()}
    if "learner.threads" in first and not (sweep.overrides | best.values).get("learner.threads"):
        for part in parts:
            part["learner"]["threads"] = None
    note = "# Its settings changed on the way. These are the ones that it scored with.\n"
    heading = f"# {best.name}, with {sweep.metric} {best.score:.6g}.\n"
    if sweep.seeds:
        heading += "# It is the median seed of the config with the best interquartile mean.\n"
    return heading + (note if changed else "") + to_yaml(config)


class SweepProgress:
    """Follows the trials as they start and end, tells the user, and keeps the folder current."""

    def __init__(self, sweep: Sweep, folder: SweepFolder, console: Console) -> None:
        self.sweep, self.folder, self._console = sweep, folder, console
        self._results = {name: self._read(name) for name in sweep.trials}
        self._announced: set[str] = set()

    def _read(self, name: str) -> Standing:
        return read_result(self.sweep, name, self.folder.trial(name))

    def remaining(self) -> dict[str, Keys]:
        """Return the trials that are still to run, with their current values."""
        return {name: self._values(name) for name in self._unfinished()}

    def _unfinished(self) -> list[str]:
        return [
            name
            for name, trial in self._results.items()
            if name not in self.sweep.ended and trial.state != "finished"
        ]

    def _values(self, name: str) -> Keys:
        return current_values(self.folder.trial(name), self.sweep.trials[name])

    def halve(self) -> Round:
        """Stop the configs that have fallen behind over their seeds, and return the next round."""
        runs = {name: last_stage(self.folder.trial(name)) for name in self.sweep.trials}
        coming = next_round(self.sweep, runs, self._unfinished())
        for name in coming.dropped:
            self.on_trial_end(name, "stopped", "its config had fallen behind the others")
        return coming

    def has_mutated(self) -> bool:
        """Return whether the settings of any trial have been changed."""
        trials = (last_stage(self.folder.trial(name)) for name in self.sweep.trials)
        return any(trial.requests.after(0) for trial in trials)

    def begin(self) -> None:
        """Store the sweep, and mark it as running."""
        self.folder.write(self.sweep)
        self.publish("running")

    def warn(self, message: str) -> None:
        """Show the user a warning."""
        self._console.log_event("warning", message)

    def on_trial_start(self, name: str) -> None:
        """Announce a trial and its values, the first time that it starts."""
        if name not in self._announced:  # A trial starts again after each pause.
            self._announced.add(name)
            values = self._values(name).items()
            listed = " ".join(f"{key}={format_value(value)}" for key, value in values)
            self._console.log_event("note", f"{name} started: {listed}")

    def on_trial_end(self, name: str, state: str, reason: str | None) -> None:
        """Record how a trial has ended, announce its score, and rank the trials again."""
        run = self.folder.trial(name)
        status = run.read_status()
        is_unrecorded = status.pop("lost", False) or status.get("state", state) != state
        if state == "failed" and is_unrecorded:  # Its process had no time to record that.
            run.write_status(status | {"state": state, "reason": reason})
        self.sweep.ended[name] = {"state": state, "reason": reason or status.get("reason")}
        self.folder.write(self.sweep)
        self._results[name] = result = self._read(name)
        self._console.log_event("note", self._end_message(result))
        self.publish("running")

    def _end_message(self, trial: Standing) -> str:
        total = len(self._results)
        score = "no score" if trial.score is None else f"{self.sweep.metric} {trial.score:.6g}"
        outcome = trial.cause if trial.state == "failed" else score
        ended = total - len(self._unfinished())
        return f"{trial.name} {trial.state} ({ended} of {total}): {outcome}"

    def publish(self, state: str, reason: str | None = None) -> dict[str, Any]:
        """Write best.yaml, status.json and the report, and return the status."""
        sweep, folder = self.sweep, self.folder
        if state == "running":
            trials = rank_trials(sweep, list(self._results.values()))
        else:
            for name in self._announced - sweep.ended.keys():
                self._results[name] = self._read(name)
            trials = self._final_ranking()
            folder.status_file.make_room()
        status, page = _render_results(sweep, folder, trials, state, reason)
        try:
            if (best := trials[0]).rank:
                recipe = _best_recipe(sweep, best, folder.trial(best.name))
                write_atomically(folder.best_path, recipe)
        finally:
            folder.status_file.write(status, lambda: page)
        return status

    def _final_ranking(self) -> list[Standing]:
        """Rank the trials, and with them a run that PBT has replaced if that beats them all."""
        trials = list(self._results.values())
        runs = {name: replaced_run(self.folder.trial(name)) for name in self.sweep.trials}
        earlier = [
            read_result(self.sweep, name, run) for name, run in runs.items() if run.has_begun()
        ]
        leader = rank_trials(self.sweep, trials + earlier)[0]
        return rank_trials(self.sweep, trials if leader.name in runs else [leader, *trials])

    def has_best_trial(self) -> bool:
        """Return whether any trial has a score that can be ranked."""
        return self._final_ranking()[0].rank is not None


def finish_lost_sweep(folder: RunFolder, lost: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """End the trials of a sweep whose driver was killed, and return its status and page."""
    home = SweepFolder(folder.path)
    sweep = home.read()
    trials = {name: home.trial(name) for name in sweep.trials}
    deadline = time.monotonic() + _LOST_TRIALS_SECONDS
    while any(map(RunFolder.is_live, trials.values())) and time.monotonic() < deadline:
        time.sleep(0.1)
    for trial in trials.values():
        record_loss(trial, lost["reason"])
    standings = rank_trials(sweep, [read_result(sweep, *item) for item in trials.items()])
    status, page = _render_results(sweep, home, standings, "failed", lost["reason"])
    return lost | {key: status[key] for key in ("best", "trials", "configs") if key in status}, page
