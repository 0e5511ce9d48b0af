"""Ends a call into an environment that has stopped making progress."""

import faulthandler
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from tiltyard.core.errors import Lost, is_users

GRACE_SECONDS = 5  # for the exception to get through, before the process is ended
_TICK_SECONDS = 0.1
_BARK = signal.SIGURG  # ignored by default, and hardly anyone's


class _Hung(BaseException):
    """No `except Exception` in an environment swallows it."""


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class _Watchdog:
    """It counts ticks and not seconds, so that a run paused by Ctrl-Z is not taken for hung."""

    def __init__(self) -> None:
        self.may_end_process = False  # in a worker: compiled code may never see an exception
        self._seconds = 0.0
        self._watching = self._started = False
        self._quiet_ticks = 0
        self._setting = threading.Lock()

    def pat(self) -> None:
        """There has been progress."""
        self._quiet_ticks = 0

    @contextmanager
    def limit(self, seconds: float | None) -> Iterator[None]:
        """Raises `Lost` after so long without a `pat`. Off the main thread, it can only end."""
        if seconds is None or not (_is_main_thread() or self.may_end_process):
            yield
            return
        has_changed = seconds != self._seconds
        self._seconds, self._quiet_ticks = seconds, 0
        if has_changed:  # a hang that holds the GIL may come before the next tick
            self._set_last_resort()
        if not self._started:
            self._start()
        try:
            self._watching = True
            yield
        except _Hung as hung:
            raise Lost(
                f"An environment made no progress for {seconds:g} s (collect.timeout){hung}."
            ) from None
        finally:
            self._watching = False

    def _start(self) -> None:
        self._started = True
        if _is_main_thread():
            signal.signal(_BARK, self._bite)
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    @property
    def _seconds_left(self) -> float:
        return self._seconds - self._watching * self._quiet_ticks * _TICK_SECONDS

    def _set_last_resort(self) -> None:
        """This timer needs no GIL, which a hung call may be holding."""
        if self.may_end_process:
            with self._setting:
                seconds = max(_TICK_SECONDS / 2, self._seconds_left + GRACE_SECONDS)
                faulthandler.dump_traceback_later(seconds, exit=True, file=2)

    def _watch(self) -> None:
        while True:
            self._set_last_resort()
            time.sleep(_TICK_SECONDS)
            self._quiet_ticks += 1
            if self._seconds_left < 0:
                signal.pthread_kill(threading.main_thread().ident or 0, _BARK)

    def _bite(self, _: int, frame: FrameType | None) -> None:
        if sys.gettrace():  # at a breakpoint
            self.pat()
        elif self._seconds_left < 0:
            theirs = list(filter(is_users, traceback.extract_stack(frame)))[-1:]
            raise _Hung("".join(f", in {it.name} at {it.filename}:{it.lineno}" for it in theirs))


watchdog = _Watchdog()
