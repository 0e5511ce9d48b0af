"""Who holds a run on S3, which has no locks: the driver that keeps rewriting one object.

No clocks are compared, since a laptop's and a cluster's may differ.
"""

import io
import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tiltyard.core.errors import RunFailed
from tiltyard.core.threads import in_background
from tiltyard.runs.s3.bucket import Prefix

FORMAT = 1
NAME = ".heartbeat"
BEAT_SECONDS = 2.0
SILENCE_SECONDS = 15.0  # after which the driver is taken for dead
_LENGTH = 96  # always, since pyarrow asks for an object's size and its bytes in two requests


class TakenOver(RunFailed):
    """The driver was silent for so long that another has claimed its run."""


class Heartbeat:
    def __init__(self, run: Prefix) -> None:
        self._run = run
        self._holder = secrets.token_hex(8)
        self._beats = 0
        self._silent: dict[str, Any] | None = None  # a beat that was watched in vain

    def is_beating(self) -> bool:
        """Watches until the next beat, or until the silence has been long enough."""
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
        self._write(self._beats)

    def check(self) -> None:
        """Of two drivers that took a run at the same moment, this leaves the later."""
        if self._read().get("holder", self._holder) != self._holder:
            raise TakenOver(f"Another run has taken over {self._run}.")

    def beat(self) -> None:
        self.check()
        self._beats += 1
        self._write(self._beats)

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Until the courier does: a large checkpoint downloads for longer than the silence."""

        def beat_on(done: threading.Event) -> None:
            while not done.wait(BEAT_SECONDS):
                with suppress(OSError, TakenOver):  # the first upload meets these too
                    self.beat()

        with in_background(beat_on, "heartbeat"):
            yield

    def end(self, *, leave_nothing: bool) -> None:
        """The holder's name stays, for a driver that was cut off and has yet to find out."""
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
        self._run.write(NAME, io.BytesIO(text.ljust(_LENGTH).encode()))
