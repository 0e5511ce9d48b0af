"""What a stage that trains nothing writes of itself: its status, its events and its page."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from tiltyard.core.payloads import Metrics
from tiltyard.runs.files import write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.page import template


class Display(Protocol):
    def working(self, line: str) -> None: ...

    def tell(self, kind: str, message: str) -> None: ...


class Record:
    """`shown` is what its page shows beside the status."""

    def __init__(self, folder: RunFolder, kind: str, display: Display) -> None:
        self.folder, self.display, self._kind = folder, display, kind
        self._began = time.monotonic() - folder.read_status().get("seconds", 0)
        self.shown: dict[str, Any] = {}
        self.status: dict[str, Any] = {"pid": os.getpid(), "actors": [], "stage": kind}
        self.note(state="running", reason=None, update=0, steps=0, best=None)

    def note(self, **status: Any) -> None:
        self.status |= status | {"seconds": round(time.monotonic() - self._began, 2)}
        self.folder.write_status(self.status)

    def tell(self, kind: str, message: str) -> None:
        self.folder.events.append({"update": 0, "kind": kind, "message": message})
        self.display.tell(kind, message)

    def score(self, scores: Metrics) -> None:
        self.note(scores=scores, best={"mean_return": scores["mean_return"]})

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            state = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
            self._end(state, str(error) or "interrupted")
            raise
        self._end("finished", None)

    def _end(self, state: str, reason: str | None) -> None:
        self.note(state=state, reason=reason, actors=[])
        page = template(f"{self._kind}.html").render(
            name=self.folder.path.name, status=self.status, events=self.folder.events, **self.shown
        )
        write_atomically(self.folder.report_path, page)
