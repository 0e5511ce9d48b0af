"""When a run ends: at one of its limits, or on a signal."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.errors import Cancelled, Stopped
from tiltyard.core.schedules import Counters


class StopConfig(Section):
    steps: int | None = Field(None, ge=1)
    updates: int | None = Field(None, ge=1)
    seconds: float | None = Field(None, gt=0)
    goal: float | None = Field(None, alias="return")

    def reached(self, counters: Counters, seconds: float, score: float | None) -> str | None:
        """The key of the limit that ends the run."""
        if score is not None and self.goal is not None and score >= self.goal:
            return "stop.return"
        standing = {
            "stop.steps": (counters.steps, self.steps),
            "stop.updates": (counters.updates, self.updates),
            "stop.seconds": (seconds, self.seconds),
        }
        for key, (value, limit) in standing.items():
            if limit is not None and value >= limit:
                return key
        return None

    def sure_updates(self, counters: Counters, most_steps_each: int) -> float:
        """How many more updates the counted limits are sure to allow."""
        return min(
            math.ceil((self.steps - counters.steps) / most_steps_each) if self.steps else math.inf,
            self.updates - counters.updates if self.updates else math.inf,
        )

    def seconds_left(self, counters: Counters, seconds: float) -> float | None:
        """At the pace so far, and at the most: the goal may come sooner."""
        limits = (
            (counters.steps, self.steps),
            (counters.updates, self.updates),
            (seconds, self.seconds),
        )
        done = max((value / limit for value, limit in limits if limit), default=0)
        return max(0.0, seconds / done - seconds) if done else None


class StopSignals:
    """Ctrl-C and SIGTERM ask for a stop at the next safe point. A second one does not wait."""

    _ECHO_SECONDS = 1.0  # `timeout` and some supervisors send one request twice

    def __init__(self, acknowledge: Callable[[], None] = lambda: None) -> None:
        self._acknowledge = acknowledge
        self._interruptible = False
        self.received: int | None = None
        self._received_at = 0.0
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
            for number in (signal.SIGINT, signal.SIGTERM, *hang_up):  # `nohup` keeps its effect
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
            self._acknowledge()
            if self._interruptible:
                raise Cancelled
        elif time.monotonic() - self._received_at > self._ECHO_SECONDS:
            raise KeyboardInterrupt

    def requested(self) -> bool:
        return self.received is not None

    def stopped(self) -> Stopped:
        """What to raise once the run has saved."""
        return Stopped(self.received or 0)

    def check(self) -> None:
        if self.requested():
            raise Cancelled

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Work that no checkpoint needs is cut short at once, even in an environment that hangs."""
        self._interruptible = True
        try:
            yield
        finally:
            self._interruptible = False
