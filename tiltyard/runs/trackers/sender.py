"""The thread that sends one run to one tracker.

It follows `metrics.jsonl`, and holds only one batch of rows. So the driver hands it nothing and
never waits for it, and a tracker that has been down gets all that it missed.
"""

import json
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import psutil

from tiltyard.runs.trackers.base import Link, Row, Tracker

SEND_SECONDS = 1.0  # The thread looks for new rows this often.
PATIENCE_SECONDS = 15.0  # A call that takes longer counts as a hang.
RETRY_SECONDS, MAX_RETRY_SECONDS = 5.0, 300.0  # The pause after a failure doubles between these.
REPORT_SECONDS, MAX_REPORT_SECONDS = 60.0, 1800.0  # So does the time between two reports.
_WORKING_SECONDS = 0.5  # A slow call that has used this much of the CPU is not waiting.
_BATCH_ROWS = 20

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Source:
    """What is sent of a run."""

    config: Mapping[str, Any]
    metrics_path: Path
    render_report: Callable[[], str]
    lock: AbstractContextManager[Any]  # The driver holds this while it rewrites the logs.


class Sender:
    """A tracker with the thread that calls it. Each update is sent once."""

    def __init__(self, tracker: Tracker, link: Link, source: Source) -> None:
        self.title = tracker.title
        self.link = link
        self.whereabouts: str | None = None  # This is known once the tracked run is open.
        self._tracker, self._source = tracker, source
        self._is_open = self._has_config = self._is_abandoned = False
        self._offset = 0
        self._batch: list[Row] = []
        self._amendment: Mapping[str, Any] | None = None
        self._report_gap, self._report_at = REPORT_SECONDS, time.monotonic() + REPORT_SECONDS
        self._error: str | None = None
        self._call_began, self._cpu_seconds = math.inf, 0.0
        self._state = ""
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name=self.title, daemon=True)
        self._thread.start()

    @property
    def is_hung(self) -> bool:
        """Whether the tracker has left a call unanswered for too long."""
        if time.monotonic() - self._call_began <= PATIENCE_SECONDS:
            return False
        # On a busy machine, MLflow may take this long just to create its database.
        threads = (one for one in psutil.Process().threads() if one.id == self._thread.native_id)
        used = sum(one.user_time + one.system_time for one in threads)
        if used - self._cpu_seconds < _WORKING_SECONDS:
            return True
        self._cpu_seconds, self._call_began = used, max(self._call_began, time.monotonic())
        return False

    @property
    def problem(self) -> str | None:
        """The first thing that went wrong, or the hang that is going on."""
        hang = f"It has not answered for {PATIENCE_SECONDS:g} s" if self.is_hung else None
        return self._error or hang

    def rewind(self, amendment: Mapping[str, Any] | None) -> None:
        """Read the log from its start again. The caller holds the source's lock."""
        self._offset, self._amendment = 0, amendment or self._amendment

    def end(self, state: str) -> None:
        """Have the thread send what is left, and close the tracked run."""
        self._state = state
        self._ending.set()

    def wait(self, seconds: float) -> bool:
        """Wait for the thread to end, and return whether it has."""
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def abandon(self) -> None:
        """Send nothing more, since the folder is about to be released."""
        self._is_abandoned = True
        if self._thread.is_alive():
            self._error = self.problem or "It was still behind when the run ended"

    def _run(self) -> None:
        retry_pause = RETRY_SECONDS
        while not self._ending.is_set():
            if self._attempt(self._catch_up):
                pause, retry_pause = SEND_SECONDS, RETRY_SECONDS
            else:
                pause, retry_pause = retry_pause, min(2 * retry_pause, MAX_RETRY_SECONDS)
            self._ending.wait(pause)
        self._report_at = -math.inf
        self._attempt(self._catch_up)
        if self._is_open:
            self._attempt(lambda: self._call(self._tracker.close, self._state))

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except (Exception, SystemExit) as error:
            self._error = self._error or str(error) or type(error).__name__
            return False
        return True

    def _call(self, method: Callable[..., _Result], *arguments: Any) -> _Result:
        self._call_began, self._cpu_seconds = time.monotonic(), time.thread_time()
        try:
            return method(*arguments)
        finally:
            self._call_began = math.inf

    def _catch_up(self) -> None:
        tracker = self._tracker
        if not (self._is_open or self._is_abandoned):
            self.link, self._is_open = self._call(tracker.open, self.link), True
            self.whereabouts = tracker.describe()
        if not (self._has_config or self._is_abandoned):
            # A config that the tracker refuses must not hold up the metrics.
            self._has_config = self._attempt(
                lambda: self._call(tracker.send_config, self._source.config)
            )
        while not self._is_abandoned and (self._batch or self._read_batch()):
            if self._batch:
                self._call(tracker.send_rows, self._batch)
                self.link, self._batch = self.link.after(self._batch[-1]), []
        if tracker.takes_report and time.monotonic() > self._report_at and not self._is_abandoned:
            self._report_gap = min(2 * self._report_gap, MAX_REPORT_SECONDS)
            self._report_at = time.monotonic() + self._report_gap
            with self._source.lock:
                page = self._source.render_report()
            self._call(tracker.send_report, page)

    def _read_batch(self) -> bool:
        """Read on in the log, keep what the tracker lacks, and return whether there was any."""
        with self._source.lock, self._source.metrics_path.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in islice(file, _BATCH_ROWS) if line.endswith(b"\n")]
            self._offset += sum(map(len, lines))
            unsent = self._unsent([json.loads(line) for line in lines if line.strip()])
        self._batch = [{name: row[name] for name in row if row[name] is not None} for row in unsent]
        return bool(lines)

    def _unsent(self, rows: list[Row]) -> list[Row]:
        unsent = list(filter(self.link.lacks, rows))
        if self._amendment and rows and rows[-1]["steps"] == self._amendment["steps"]:
            unsent, self._amendment = unsent or [self._amendment], None  # Its row may have gone.
        return unsent
