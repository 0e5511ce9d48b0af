"""What a run prints: one live line on a terminal, and plain lines anywhere else."""

import os
import shutil
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from tiltyard.core.errors import count_noun
from tiltyard.core.machine import in_background
from tiltyard.core.options import option
from tiltyard.core.samples import SampleGroup
from tiltyard.core.start_up import progress_listener
from tiltyard.loop.stopping import raise_on_signal
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import join_location
from tiltyard.runs.status import new_status

if TYPE_CHECKING:  # A run shows its start before torch is loaded.
    from tiltyard.loop.plan import Plan

_LIVE_SECONDS, PLAIN_SECONDS = 0.2, 5.0  # between progress lines
_QUIET_START_SECONDS = 3.0  # before a plain line says that the run is still starting
# Rollouts that were collected ahead make updates come in bursts, so a rate spans many of them.
_RATE_UPDATES, _RATE_SECONDS = 20, 5.0
SAMPLE_SECONDS = 60.0  # between completions
_SAMPLE_CHARACTERS = {"prompt": 160, "completion": 400, "expected": 160}
_TICK_SECONDS = 0.25
_ERASE_LINE = "\r\x1b[K"


class Console:
    """Prints a run's progress and events."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._live = sys.stdout.isatty()
        self._line_is_open = self._staged = self._is_starting = False
        self._began = time.monotonic()
        self._shown_at = self._sample_shown_at = -float("inf")
        self._step_noun, self._metric = "step", "mean_return"
        self._forget_progress()

    def _forget_progress(self) -> None:
        self._update = 0
        self._recent = deque([(0, 0.0)])  # steps and seconds, over the span of the rate
        self._evaluated: float | None = None

    def show_job_location(self, folder: RunFolder) -> None:
        """Say where a Ray job's run is kept, since its own folder is deleted."""
        self._say(
            f"Ray deletes this job's folder, so the run is kept in {folder.location} on "
            f"{socket.gethostname()}. To keep it beyond that machine, give "
            f"{option(out='s3://BUCKET/NAME')}."
        )

    def show_upload(self, folder: RunFolder) -> None:
        """Say where the run was uploaded to, if it is not on this disk."""
        if folder.location != folder.path:
            self._say(f"Uploaded to {folder.location}")

    def show_training(self, folder: RunFolder, plan: "Plan", local: bool) -> None:
        """Announce a run that trains."""
        self._forget_progress()
        self._sample_shown_at = -float("inf")
        self._step_noun, self._metric = plan.step_noun, plan.progress_metric
        self.announce(f"Training {plan.config.policy.name} on {plan.subject}", folder, local)

    def announce(self, what: str, folder: RunFolder, local: bool) -> None:
        """Say what is being done, where, and into which folder."""
        where = "in this process" if local else "on Ray"
        self._say(f"{what}, {where}, into {_short(folder.location)}")

    def show_starting(self, doing: str) -> None:
        """Show what a run is doing before its first update."""
        seconds, self._is_starting = time.monotonic() - self._began, True
        if self._live or seconds > _QUIET_START_SECONDS:
            self.show_status(f"Starting for {format_duration(seconds)} | {doing}")

    def show_update(self, row: Mapping[str, Any], seconds_left: float | None) -> None:
        """Show an update's metrics, if a line is due."""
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
            self.show_status(self._progress_line(row, seconds_left))

    def _is_due(self) -> bool:
        wait = _LIVE_SECONDS if self._live else PLAIN_SECONDS
        return not self._quiet and time.monotonic() - self._shown_at >= wait

    def show_status(self, line: str) -> None:
        """Show a line of progress, if one is due."""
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
        unit, name = f"{self._step_noun}s", self._metric.removeprefix("mean_")
        parts = [
            f"{row['steps']:,} {unit}",
            f"{rate:,.0f} {unit}/s" if rate >= 10 else f"{rate:.2f} {unit}/s",
            f"{name} {format_figure(row[f'train/{self._metric}'])}",
            f"eval {format_figure(self._evaluated)}",
            f"{format_duration(seconds_left)} left" if seconds_left is not None else "no limit",
        ]
        return " | ".join(parts)

    def show_samples(self, update: int, groups: Sequence[SampleGroup]) -> None:
        """Show the best completion of an update's first group, if one is due."""
        if time.monotonic() - self._sample_shown_at >= SAMPLE_SECONDS:
            self._sample_shown_at = time.monotonic()
            self._say("\n".join(_sample_lines(update, groups[0])))

    def log_event(self, kind: str, message: str) -> None:
        """Print an event. A warning goes to standard error, even if the run is quiet."""
        if kind == "warning":
            self.clear()
            _write(sys.stderr, f"Warning: {message}\n")
        else:
            self._say(f"Set: {message}" if kind == "set" else message)

    def acknowledge_signal(self) -> None:
        """Acknowledge a signal, unbuffered: a signal handler may interrupt a buffered write."""
        if not self._quiet:
            with suppress(OSError):
                start = "\n" if self._line_is_open else ""
                os.write(2, f"{start}Stopping. Signal again to quit without saving.\n".encode())

    def show_end(self, folder: RunFolder, status: Mapping[str, Any]) -> None:
        """Say why the run ended, its best score, and where its report is."""
        reason = status["reason"]
        steps = count_noun(status["steps"], self._step_noun)
        self._say(
            f"{reason[0].upper()}{reason[1:]} after {count_noun(status['update'], 'update')}, "
            f"{steps} and {format_duration(status['seconds'])}."
        )
        if status["state"] == "stopped":
            self._say(_checkpoint_note(status) + ("" if self._staged else _resume_hint(folder)))
        if best := status["best"]:
            score = format_figure(best["mean_return"])
            undone = ", before it went back" * (best["update"] > status["update"])
            self._say(f"Best evaluation return: {score}, at update {best['update']:,}{undone}")
        if not self._staged:
            self._say(_report_line(folder))

    def show_stage(self, names: Sequence[str], index: int) -> None:
        """Announce the stage at `index`."""
        gap = "\n" if self._staged else ""
        self._say(f"{gap}Stage {index + 1} of {len(names)}: {names[index]}")
        self._began, self._staged = time.monotonic(), True

    def show_resume_hint(self, folder: RunFolder) -> None:
        """Print the options that resume a stopped run."""
        self._say(_resume_hint(folder))

    def show_summary(self, folder: RunFolder, lines: Iterable[str]) -> None:
        """Print the summary of a run with stages."""
        self._say("\n".join(["", *lines, _report_line(folder)]))

    def clear(self) -> None:
        """Erase the live line."""
        if self._line_is_open:
            _write(sys.stdout, _ERASE_LINE)
            self._line_is_open = False

    def _say(self, line: str) -> None:
        if not self._quiet:
            self.clear()
            _write(sys.stdout, f"{line}\n")


@contextmanager
def show_start_up(doing: str, folder: RunFolder, console: Console) -> Iterator[None]:
    """Show progress before the first update. The status is taken back if the run never begins."""
    status: dict[str, Any] = {"update": 0, "steps": 0} | folder.read_status()
    status |= new_status("starting", doing)
    status.pop("lost", None)
    folder.status_file.write_provisional(status)

    def record(line: str) -> None:
        status["reason"] = line
        folder.status_file.write_provisional(status)

    def show(done: threading.Event) -> None:
        """This runs in a thread, since an import or the loading of a model reports nothing."""
        while not done.wait(_TICK_SECONDS):
            with suppress(ValueError):  # The program may have closed its output.
                console.show_starting(status["reason"])

    try:
        with in_background(show, "start-up"), raise_on_signal(), progress_listener(record):
            yield
    finally:
        console.clear()


def _sample_lines(update: int, group: SampleGroup) -> Iterator[str]:
    best = max(group.samples, key=lambda sample: (sample.reward is not None, sample.reward or 0))
    if best.reward is None:
        yield f"A completion at update {update:,}{' (cut off)' * best.cut_off}:"
    else:
        earned = f"reward {format_figure(best.reward)}" + ", cut off" * best.cut_off
        yield f"The best of a group at update {update:,} ({earned}):"
    _, request = group.split_prompt()
    texts = {"prompt": request, "completion": best.completion, "expected": group.expected}
    for name, text in texts.items():
        if text is not None:
            yield f"  {name:<10}  {_one_line(text, _SAMPLE_CHARACTERS[name])}"


def _one_line(text: str, length: int) -> str:
    """Shorten a model's or a user's text, and spell out all that a terminal might act on."""
    if len(text) > length:
        text = f"{text[: length // 2]} ... {text[-length // 2 :]}"
    spelled = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return spelled.encode(encoding, "backslashreplace").decode(encoding)


def _checkpoint_note(status: Mapping[str, Any]) -> str:
    if status["checkpoint"] == status["update"]:
        return "Checkpoint saved. "
    is_behind = status["checkpoint"] is not None
    return f"The last checkpoint is at update {status['checkpoint']:,}. " if is_behind else ""


def _resume_hint(folder: RunFolder) -> str:
    return f"To go on, train again with {option(out=_short(folder.location), resume=True)}"


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:  # the reader has gone, as after `| head`; the run matters more
        with open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())


def format_duration(seconds: float) -> str:
    """Return a time as people read it, such as `3 min 20 s`."""
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_figure(value: float | None) -> str:
    """Return a score with about three significant digits, or a dash for none."""
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _report_line(folder: RunFolder) -> str:
    return f"Report: {_short(join_location(folder.location, folder.report_path.name))}"


def _short(path: Path | str) -> str:
    if isinstance(path, str):
        return path
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
