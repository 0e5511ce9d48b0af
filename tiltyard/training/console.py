"""What a run prints: one live line on a terminal, and plain lines anywhere else."""

import os
import shlex
import shutil
import socket
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from tiltyard.core.errors import count_noun
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import join_location
from tiltyard.runs.report.side_by_side import comparison_lines

LIVE_SECONDS, PLAIN_SECONDS = 0.2, 5.0  # between progress lines
_QUIET_START_SECONDS = 3.0  # before a plain line says that the run is still starting
# Rollouts that were collected ahead make updates come in bursts, so a rate spans many of them.
_RATE_UPDATES, _RATE_SECONDS = 20, 5.0
_ERASE_LINE = "\r\x1b[K"


class Console:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._live = sys.stdout.isatty()
        self._line_is_open = self._staged = self._is_starting = False
        self._began = time.monotonic()
        self._shown_at = -float("inf")
        self._forget_progress()

    def _forget_progress(self) -> None:
        self._update = 0
        self._recent = deque([(0, 0.0)])  # steps and seconds, over the span of the rate
        self._evaluated: float | None = None

    def kept_from_job(self, folder: RunFolder) -> None:
        self._say(
            f"Ray deletes this job's folder, so the run is kept in {folder.location} on "
            f"{socket.gethostname()}. To keep it beyond that machine, give --out s3://BUCKET/NAME."
        )

    def uploaded(self, folder: RunFolder) -> None:
        if folder.location != folder.path:
            self._say(f"Uploaded to {folder.location}")

    def opening(self, folder: RunFolder, status: Mapping[str, Any], local: bool) -> None:
        self._forget_progress()
        self.beginning(f"Training {status['policy']} on {status['env']}", folder, local)

    def beginning(self, what: str, folder: RunFolder, local: bool) -> None:
        where = "in this process" if local else "on Ray"
        self._say(f"{what}, {where}, into {_short(folder.location)}")

    def starting(self, doing: str) -> None:
        seconds, self._is_starting = time.monotonic() - self._began, True
        if self._live or seconds > _QUIET_START_SECONDS:
            self.working(f"Starting for {duration(seconds)} | {doing}")

    def progress(self, row: Mapping[str, Any], seconds_left: float | None) -> None:
        if row["update"] <= self._update:  # the run has gone back
            self._forget_progress()
        self._update, recent = row["update"], self._recent
        recent.append((row["steps"], row["seconds"]))
        while len(recent) > _RATE_UPDATES + 1 and row["seconds"] - recent[1][1] >= _RATE_SECONDS:
            recent.popleft()
        if row["eval/mean_return"] is not None:
            self._evaluated = row["eval/mean_return"]
        if self._is_starting:  # The first update is shown at once.
            self._is_starting, self._shown_at = False, -float("inf")
        if self._is_due():
            self.working(self._progress_line(row, seconds_left))

    def _is_due(self) -> bool:
        wait = LIVE_SECONDS if self._live else PLAIN_SECONDS
        return not self._quiet and time.monotonic() - self._shown_at >= wait

    def working(self, line: str) -> None:
        if not self._is_due():
            return
        self._shown_at = time.monotonic()
        if self._live:
            _write(sys.stdout, _ERASE_LINE + line[: shutil.get_terminal_size().columns - 1])
            self._line_is_open = True
        else:
            self._say(line)

    def _progress_line(self, row: Mapping[str, Any], seconds_left: float | None) -> str:
        steps, seconds = self._recent[0]
        rate = (row["steps"] - steps) / max(row["seconds"] - seconds, 1e-6)
        unit = "completions" if "train/tokens" in row else "steps"
        is_supervised = unit == "completions" and "train/kl" not in row
        name, key = ("loss", "train/loss") if is_supervised else ("return", "train/mean_return")
        parts = [
            f"{row['steps']:,} {unit}",
            f"{rate:,.0f} {unit}/s" if rate >= 10 else f"{rate:.2f} {unit}/s",
            f"{name} {_figure(row[key])}",
            f"eval {_figure(self._evaluated)}",
            f"{duration(seconds_left)} left" if seconds_left is not None else "no limit",
        ]
        return " | ".join(parts)

    def tell(self, kind: str, message: str) -> None:
        if kind == "warning":
            self.clear()
            _write(sys.stderr, f"Warning: {message}\n")
        else:
            self._say(f"Set: {message}" if kind == "set" else message)

    def stopping(self) -> None:
        """Called in a signal handler, where a buffered stream may be in the middle of a write."""
        if not self._quiet:
            with suppress(OSError):
                start = "\n" if self._line_is_open else ""
                os.write(2, f"{start}Stopping. Signal again to quit without saving.\n".encode())

    def closing(self, folder: RunFolder, status: Mapping[str, Any]) -> None:
        reason = status["reason"]
        self._say(
            f"{reason[0].upper()}{reason[1:]} after {count_noun(status['update'], 'update')}, "
            f"{status['steps']:,} steps and {duration(status['seconds'])}."
        )
        if status["state"] == "stopped":
            self._say(_saved(status) + ("" if self._staged else _resuming(folder)))
        if best := status["best"]:
            score = _figure(best["mean_return"])
            undone = ", before it went back" * (best["update"] > status["update"])
            self._say(f"Best evaluation return: {score}, at update {best['update']:,}{undone}")
        if not self._staged:
            self._say(f"Report: {_report(folder)}")

    def stage(self, names: Sequence[str], place: int) -> None:
        gap = "\n" if self._staged else ""
        self._say(f"{gap}Stage {place + 1} of {len(names)}: {names[place]}")
        self._began, self._staged = time.monotonic(), True

    def how_to_resume(self, folder: RunFolder) -> None:
        self._say(_resuming(folder))

    def overview(self, folder: RunFolder, status: Mapping[str, Any]) -> None:
        self._say("")
        for line in comparison_lines(rows := status.get("comparison", ())):
            self._say(line)
        for stage in (stage for stage in status["stages"] if stage["best"] and not rows):
            rate = stage["success_rate"]
            solved = "" if rate is None else f", success rate {rate:.3f}"
            self._say(
                f"{stage['name']}: best return {_figure(stage['best']['mean_return'])}{solved}"
            )
        self._say(f"Report: {_report(folder)}")

    def clear(self) -> None:
        if self._line_is_open:
            _write(sys.stdout, _ERASE_LINE)
            self._line_is_open = False

    def _say(self, line: str) -> None:
        if not self._quiet:
            self.clear()
            _write(sys.stdout, f"{line}\n")


def _saved(status: Mapping[str, Any]) -> str:
    if status["checkpoint"] == status["update"]:
        return "Checkpoint saved. "
    is_behind = status["checkpoint"] is not None
    return f"The last checkpoint is at update {status['checkpoint']:,}. " if is_behind else ""


def _resuming(folder: RunFolder) -> str:
    return f"To go on, train again with --out {shlex.quote(_short(folder.location))} --resume"


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:  # the reader has gone, as after `| head`; the run matters more
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _report(folder: RunFolder) -> str:
    return _short(join_location(folder.location, folder.report_path.name))


def _short(path: Path | str) -> str:
    if isinstance(path, str):
        return path
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
