"""What a run with stages says of them, in its own status and report."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tiltyard.runs.files import write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.overview import render_overview
from tiltyard.runs.report.side_by_side import COLUMNS

Row = Mapping[str, Any]


def publish(
    folder: RunFolder, state: str, reason: str | None = None, others: Sequence[Row] = ()
) -> dict[str, Any]:
    """`others` are random play and any baseline, for a monster's stages to stand between."""
    stages = stage_summaries(folder)
    status = {"state": state, "reason": reason, "pid": os.getpid(), "actors": [], "stages": stages}
    if others:
        rows = *others[:1], *_contenders(folder), *others[1:]
        status["comparison"] = [
            {key: one.get(key) for key in ("name", "page", *COLUMNS)} for one in rows
        ]
    folder.write_status(status)
    write_atomically(folder.report_path, render_overview(folder.path.name, status))
    return status


def stage_summaries(folder: RunFolder) -> list[dict[str, Any]]:
    return [_summary(name, folder.stage(name)) for name in folder.stage_names()]


def best_scores(folder: RunFolder) -> dict[str, Any]:
    """The evaluation of its best weights, or the only one of a stage that trains nothing."""
    status = folder.read_status()
    if "stage" in status:
        return dict(status.get("scores") or {})
    update = (status.get("best") or {}).get("update", -1)
    row = next((row for row in folder.metrics if row["eval/update"] == update), {})
    return {key.removeprefix("eval/"): one for key, one in row.items() if key.startswith("eval/")}


def _summary(name: str, folder: RunFolder) -> dict[str, Any]:
    status = folder.read_status()
    kept = ("state", "reason", "policy", "update", "steps", "seconds", "best")
    found = {key: status.get(key) for key in kept}
    return {"name": name} | found | {"success_rate": best_scores(folder).get("success_rate")}


def _contenders(folder: RunFolder) -> Iterator[Row]:
    for name in folder.stage_names():
        config, scores = folder.stage(name).read_config(), best_scores(folder.stage(name))
        is_verified = "generate" in config or "task" in config  # a network's return is the game's
        row = {"name": "planner" if "generate" in config else name, "page": f"{name}/report.html"}
        if is_verified:
            yield scores | row | {"reward": scores.get("mean_return")}
        elif "curate" not in config:  # it writes no text, so its likeness is that of its action
            yield scores | row | {"similarity": None, "same_move": scores.get("similarity")}
