"""When a run ends: at one of its limits, or on a signal."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import ClassVar, NamedTuple, Self

from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.errors import Cancelled, Stopped
from tiltyard.core.schedules import Counters

_ECHO_SECONDS = 1.0  # `timeout` and some supervisors send one request twice.


class Epoch(NamedTuple):
    """The size of one pass over a data set."""

    problems: int
    steps_per_problem: int  # A problem takes so many, even if its group is dropped.

    def steps_in(self, epochs: float) -> int:
        """Return the steps that take up so many epochs' problems."""
        problems = math.ceil(round(epochs * self.problems, 6))  # 0.07 * 100 is just over 7.
        return max(1, problems) * self.steps_per_problem

    def passes(self, steps: int) -> float:
        """Return the epochs that have passed after so many steps."""
        return steps / (self.problems * self.steps_per_problem)


class StopConfig(Section):
    """The `stop.*` keys. A run ends at the first limit that it reaches."""

    steps: int | None = Field(None, ge=1)
    updates: int | None = Field(None, ge=1)
    epochs: float | None = Field(None, gt=0, le=1e9)  # passes over the training problems
    seconds: float | None = Field(None, gt=0)
    goal: float | None = Field(None, alias="return")

    steps_key: ClassVar[str] = "stop.steps"  # The user has given `steps` by this key.

    def in_steps(self, epoch: Epoch | None) -> "StopConfig":
        """Return these limits with `epochs` counted in steps, as the loop needs them."""
        if not (self.epochs and epoch):
            return self
        steps = epoch.steps_in(self.epochs)
        if self.steps and self.steps < steps:
            return self
        return _EpochStop.model_validate(self.model_dump(by_alias=True) | {"steps": steps})

    def reached(self, counters: Counters, seconds: float, score: float | None) -> str | None:
        """Return the key of the limit that has been reached, if any."""
        if score is not None and self.goal is not None and score >= self.goal:
            return "stop.return"
        limits = self._limits(counters, seconds)
        return next((key for key, value, limit in limits if value >= limit), None)

    def _limits(self, counters: Counters, seconds: float) -> list[tuple[str, float, float]]:
        """Return the key, the present value and the limit of each limit that is set."""
        limits = (
            (self.steps_key, counters.steps, self.steps),
            ("stop.updates", counters.updates, self.updates),
            ("stop.seconds", seconds, self.seconds),
        )
        return [(key, value, limit) for key, value, limit in limits if limit]

    def sure_updates(self, counters: Counters, max_steps_per_update: int) -> float:
        """Return how many more updates the limits on steps and updates are sure to allow."""
        updates = self.updates - counters.updates if self.updates else math.inf
        if self.steps:
            return min(updates, math.ceil((self.steps - counters.steps) / max_steps_per_update))
        return updates

    def seconds_left(self, counters: Counters, seconds: float) -> float | None:
        """Estimate the time left at the pace so far. Reaching the goal may end the run sooner."""
        shares = [value / limit for _, value, limit in self._limits(counters, seconds)]
        done = max(shares, default=0)
        return max(0.0, seconds / done - seconds) if done else None


class _EpochStop(StopConfig):
    steps_key: ClassVar[str] = "stop.epochs"


class StopSignals:
    """A handler that turns Ctrl-C or SIGTERM into a stop at the next safe point.

    A second signal stops the run at once.
    """

    def __init__(self, acknowledge: Callable[[], None] = lambda: None) -> None:
        self._acknowledge = acknowledge
        self._interruptible = False
        self.received: int | None = None
        self._received_at = 0.0
        self._handling = ExitStack()

    def __enter__(self) -> Self:
        self._handling.enter_context(_handle_stop_signals(self._on_signal))
        return self

    def __exit__(self, *_: object) -> None:
        self._handling.close()

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = number, time.monotonic()
            self._acknowledge()
            if self._interruptible:
                raise Cancelled
        elif time.monotonic() - self._received_at > _ECHO_SECONDS:
            raise KeyboardInterrupt

    def requested(self) -> bool:
        """Return whether a signal has asked for a stop."""
        return self.received is not None

    def stopped(self) -> Stopped:
        """Return the exception to raise once the run has saved."""
        return Stopped(self.received or 0)

    def check(self) -> None:
        """Raise `Cancelled` if a stop has been requested."""
        if self.requested():
            raise Cancelled

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """Let a signal cut short library code whose `except Exception` would hide `Cancelled`."""
        self.check()
        try:
            with raise_on_signal():
                yield
        except Stopped as stopped:
            signal.raise_signal(stopped.number)  # The earlier handler must see it too.
            raise Cancelled from None

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let a signal cut short work that no checkpoint needs, even an environment that hangs."""
        self._interruptible = True
        try:
            yield
        finally:
            self._interruptible = False


@contextmanager
def raise_on_signal() -> Iterator[None]:
    """Make a signal raise `Stopped` at once, for work that has nothing to save."""
    received: list[int] = []
    echo_ends = -math.inf

    def stop(number: int, _: FrameType | None) -> None:
        nonlocal echo_ends
        if time.monotonic() > echo_ends:
            echo_ends = time.monotonic() + _ECHO_SECONDS
            received.append(number)
            raise Stopped(number)

    try:
        with _handle_stop_signals(stop):
            yield
    except Exception:
        if not received:  # Compiled code may turn the interruption into an error of its own.
            raise
    if received:  # Compiled code may also swallow the interruption.
        raise Stopped(received[0]) from None


@contextmanager
def defer_signals() -> Iterator[None]:
    """Hold back a request to stop until the block has ended."""
    received: list[int] = []
    try:
        with _handle_stop_signals(lambda number, _: received.append(number)):
            yield
    finally:
        for number in received[:1]:
            signal.raise_signal(number)


@contextmanager
def _handle_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Install `handler` for the signals that ask for a stop. Only the main thread can."""
    with ExitStack() as previous:
        if threading.current_thread() is threading.main_thread():
            hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
            for number in (signal.SIGINT, signal.SIGTERM, *hang_up):  # `nohup` still works.
                previous.callback(signal.signal, number, signal.signal(number, handler))
        yield
