"""What `sweep` prints at its end."""

import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tiltyard.runs.report.sweep_page import format_value

_WIDEST_VALUE = 40


def ranking_lines(status: Mapping[str, Any], folder: Path) -> Iterator[str]:
    keys = list(status["trials"][0]["values"])
    table = [["rank", "trial", status["metric"], *keys, "steps", "state"]]
    table += [_cells(trial, keys) for trial in status["trials"]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield ""
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    yield ""
    yield from _next_steps(status, _short(folder))


def _cells(trial: Mapping[str, Any], keys: list[str]) -> list[str]:
    values = (format_value(trial["values"][key]) for key in keys)
    return [
        str(trial["rank"] or "-"),
        trial["name"],
        "-" if trial["score"] is None else f"{trial['score']:.6g}",
        *(one if len(one) <= _WIDEST_VALUE else f"...{one[3 - _WIDEST_VALUE :]}" for one in values),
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


def failure(status: Mapping[str, Any]) -> str:
    """Why a sweep has no best trial."""
    failed = [trial for trial in status["trials"] if trial["state"] == "failed"]
    if not failed:
        return f"No trial has any {status['metric']}. Give them longer, or another --metric."
    return f"No trial ended well. {failed[0]['name']} failed first:\n{failed[0]['reason']}"
