"""What a run prints: one live line on a terminal, and plain lines anywhere else."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from tiltyard.core.runs.folder import RunFolder

if TYPE_CHECKING:
    from tiltyard.loop.config import RunConfig

LIVE_SECONDS, PLAIN_SECONDS = 0.2, 5.0  # between progress lines
_ERASE_LINE = "\r\x1b[K"


class Console:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._live = sys.stdout.isatty()
        self._line_is_open = False
        self._shown_at = -float("inf")
        self._shown: Mapping[str, Any] | None = None
        self._evaluated: float | None = None

    def opening(self, folder: RunFolder, config: "RunConfig", local: bool) -> None:
        where = "in this process" if local else "on Ray"
        self._say(
            f"Training {config.policy.name} on {config.env.id}, {where}, into {_short(folder.path)}"
        )

    def progress(self, row: Mapping[str, Any], seconds_left: float | None) -> None:
        if row["eval/mean_return"] is not None:
            self._evaluated = row["eval/mean_return"]
        now = time.monotonic()
        if self._quiet or now - self._shown_at < (LIVE_SECONDS if self._live else PLAIN_SECONDS):
            return
        line = self._progress_line(row, seconds_left)
        self._shown, self._shown_at = row, now
        if self._live:
            _write(sys.stdout, _ERASE_LINE + line[: shutil.get_terminal_size().columns - 1])
            self._line_is_open = True
        else:
            self._say(line)

    def _progress_line(self, row: Mapping[str, Any], seconds_left: float | None) -> str:
        before = self._shown or {"steps": 0, "seconds": 0}
        rate = (row["steps"] - before["steps"]) / max(row["seconds"] - before["seconds"], 1e-6)
        parts = [
            f"{row['steps']:,} steps",
            f"{rate:,.0f} steps/s",
            f"return {_figure(row['train/mean_return'])}",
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
            f"{reason[0].upper()}{reason[1:]} after {status['update']:,} updates, "
            f"{status['steps']:,} steps and {duration(status['seconds'])}."
        )
        if status["state"] == "stopped":
            out = shlex.quote(_short(folder.path))
            saved = "" if status["checkpoint"] is None else "Checkpoint saved. "
            self._say(f"{saved}To go on, train again with --out {out} --resume")
        if best := status["best"]:
            score = _figure(best["mean_return"])
            self._say(f"Best evaluation return: {score}, at update {best['update']:,}")
        self._say(f"Report: {_short(folder.report_path)}")

    def clear(self) -> None:
        if self._line_is_open:
            _write(sys.stdout, _ERASE_LINE)
            self._line_is_open = False

    def _say(self, line: str) -> None:
        if not self._quiet:
            self.clear()
            _write(sys.stdout, f"{line}\n")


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


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
