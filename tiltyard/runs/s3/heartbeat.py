"""The heartbeat by which a driver holds a run on S3, which has no locks.

No clocks are compared, since a laptop's and a cluster's may differ.
"""

import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tiltyard.core.errors import RunFailed
from tiltyard.core.threads import in_background
from tiltyard.runs.store import S3Store

FORMAT = 1
NAME = ".heartbeat"
BEAT_SECONDS = 2.0
SILENCE_SECONDS = 15.0  # after which the driver is taken for dead
_LENGTH = 96  # It is fixed, since pyarrow asks for an object's size and its bytes in two requests.


class TakenOver(RunFailed):
    """The driver was silent for so long that another has claimed its run."""


class Heartbeat:
    """An object that the driver keeps rewriting, and that others watch for a change."""

    def __init__(self, run: S3Store) -> None:
        self._run = run
        self._holder = secrets.token_hex(8)
        self._beats = 0
        self._silent: dict[str, Any] | None = None  # a beat that was watched in vain

    def is_beating(self) -> bool:
        """Watch until the next beat or a long enough silence, and return whether a beat came."""
        if (first := self._read()) == self._silent:
            return False
        deadline = time.monotonic() + SILENCE_SECONDS
        while first.get("beat") is not None and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            if (now := self._read()) != first:
                return now.get("beat") is not None
        self._silent = first
        return False

    def take(self) -> None:
        """Make this process the holder of the run."""
        self._write(self._beats)

    def check(self) -> None:
        """Raise `TakenOver` if another driver has written its name since this one did."""
        if self._read().get("holder", self._holder) != self._holder:
            raise TakenOver(f"Another run has taken over {self._run}.")

    def beat(self) -> None:
        """Show that this driver is alive, provided that it still holds the run."""
        self.check()
        self._beats += 1
        self._write(self._beats)

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Beat from a thread, since a large checkpoint may download for longer than the silence."""

        def beat_on(done: threading.Event) -> None:
            while not done.wait(BEAT_SECONDS):
                with suppress(OSError, TakenOver):  # The first upload meets these too.
                    self.beat()

        with in_background(beat_on, "heartbeat"):
            yield

    def end(self, *, leave_nothing: bool) -> None:
        """Release the run. The holder's name stays, for a driver that has yet to find it lost."""
        self.check()
        if leave_nothing:
            self._run.delete(NAME)
        else:
            self._write(None)

    def _read(self) -> dict[str, Any]:
        stored = self._run.read(NAME)
        with suppress(ValueError, TypeError):
            return dict(json.loads(stored or b""))
        return {}

    def _write(self, beat: int | None) -> None:
        text = json.dumps({"format": FORMAT, "holder": self._holder, "beat": beat})
        self._run.write(NAME, text.ljust(_LENGTH).encode())
