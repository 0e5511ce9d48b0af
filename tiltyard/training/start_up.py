"""Shows that a run is starting, and how far it has come, before its first update."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tiltyard.core.progress import progress_listener
from tiltyard.core.threads import in_background
from tiltyard.loop.stopping import raise_on_signal
from tiltyard.runs.folder import RunFolder
from tiltyard.training.console import Console

_TICK_SECONDS = 0.25


@contextmanager
def starting(doing: str, folder: RunFolder, console: Console) -> Iterator[None]:
    """Covers work that saves nothing. The status is taken back if the run never begins."""
    status: dict[str, Any] = {"update": 0, "steps": 0} | folder.read_status()
    status |= {"state": "starting", "reason": doing, "pid": os.getpid(), "actors": []}
    status.pop("lost", None)
    folder.status_file.write_provisional(status)

    def hear(line: str) -> None:
        status["reason"] = line
        folder.status_file.write_provisional(status)

    def show(done: threading.Event) -> None:
        """From a thread, since an import or the loading of a model reports nothing."""
        while not done.wait(_TICK_SECONDS):
            with suppress(ValueError):  # The program may have closed its output.
                console.starting(status["reason"])

    try:
        with in_background(show, "start-up"), raise_on_signal(), progress_listener(hear):
            yield
    finally:
        console.clear()
