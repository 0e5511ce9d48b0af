"""Writes the status, the events and the report of a stage that trains nothing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tiltyard.core.payloads import Metrics
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.page import template
from tiltyard.runs.status import new_status
from tiltyard.training.console import Console


class StageRecorder:
    """Does for `generate` and `curate` what the loop's `Recorder` does for training."""

    def __init__(self, folder: RunFolder, kind: str, console: Console) -> None:
        self.folder, self.console, self._kind = folder, console, kind
        self._began = time.monotonic() - folder.read_status().get("seconds", 0)
        self.page_values: dict[str, Any] = {}  # what the report shows beside the status
        self.status = new_status("running", stage=kind, update=0, steps=0, best=None)
        self.update()

    def update(self, report: Callable[[], str] | None = None, **fields: Any) -> None:
        """Write the status with these fields changed."""
        self.status |= fields | {"seconds": round(time.monotonic() - self._began, 2)}
        self.folder.write_status(self.status, report)

    def log_event(self, kind: str, message: str) -> None:
        """Record an event, and print it."""
        self.folder.events.append({"update": 0, "kind": kind, "message": message})
        self.console.log_event(kind, message)

    def score(self, scores: Metrics) -> None:
        """Record the stage's scores on the held-out fights."""
        self.update(scores=scores, best={"mean_return": scores["mean_return"]})

    @contextmanager
    def running(self) -> Iterator[None]:
        """Write the final status and the report when the block ends, however it ends."""
        try:
            yield
        except BaseException as error:
            state = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
            self.update(self._render, state=state, reason=str(error) or "interrupted", actors=[])
            raise
        self.update(self._render, state="finished", reason=None, actors=[])

    def _render(self) -> str:
        folder, page = self.folder, template(f"{self._kind}.html", __package__)
        return page.render(
            name=folder.path.name, status=self.status, events=folder.events, **self.page_values
        )
