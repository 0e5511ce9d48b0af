"""Ends a call into an environment that has stopped making progress."""

import faulthandler
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from tiltyard.core.errors import ActorLost, Cancelled, is_user_frame
from tiltyard.envs import watchdog_process
from tiltyard.envs.watchdog_process import LIMIT, PROGRESS

GRACE_SECONDS = 5  # for the exception to get through, before the process is ended
_TICK_SECONDS = 0.1
_ALARM = signal.SIGURG  # It is ignored by default, and hardly anyone uses it.


class _Hung(BaseException):
    """No `except Exception` in an environment swallows it."""


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class _Watchdog:
    """A timer that counts ticks and not seconds, so that a run paused by Ctrl-Z is not hung."""

    def __init__(self) -> None:
        self.may_end_process = False  # A worker sets it, as compiled code may see no exception.
        self.is_cancelled: Callable[[], bool] = lambda: False  # A worker sets this too.
        self._seconds = 0.0
        self._watching = self._started = False
        self._quiet_ticks = 0
        self._shared: Any = [0.0, 0.0]  # The watching process reads these.
        self._process: subprocess.Popen[bytes] | None = None

    def note_progress(self) -> None:
        """Start the time limit again."""
        self._quiet_ticks = 0
        self._shared[PROGRESS] += 1

    def keep_waiting(self) -> None:
        """Count a wait for a person as progress, but raise `Cancelled` if the run is ending."""
        self.note_progress()
        if self.is_cancelled():
            raise Cancelled

    @contextmanager
    def limit(self, seconds: float | None) -> Iterator[None]:
        """Raise `ActorLost` after so long without progress. Other threads can only be killed."""
        if seconds is None or not (_is_main_thread() or self.may_end_process):
            yield
            return
        if not self._started:
            self._start()
        if self.may_end_process and not self._process:
            self._start_process()
        self._seconds = seconds
        self.note_progress()
        try:
            self._watching, self._shared[LIMIT] = True, seconds
            yield
        except _Hung as hung:
            raise ActorLost(
                f"An environment made no progress for {seconds:g} s (collect.timeout){hung}."
            ) from None
        finally:
            self._watching, self._shared[LIMIT] = False, 0

    def _start(self) -> None:
        self._started = True
        if _is_main_thread():
            signal.signal(_ALARM, self._interrupt)
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    @property
    def _seconds_left(self) -> float:
        return self._seconds - self._watching * self._quiet_ticks * _TICK_SECONDS

    def _start_process(self) -> None:
        faulthandler.register(watchdog_process.TRACEBACK_SIGNAL, file=2)
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(bytes(watchdog_process.SHARED_BYTES))
            self._shared = watchdog_process.shared_numbers(file.fileno())
            arguments = map(str, (os.getpid(), file.fileno(), GRACE_SECONDS))
            self._process = subprocess.Popen(
                [sys.executable, "-P", watchdog_process.__file__, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[file.fileno()],
            )

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self._quiet_ticks += 1
            if self._seconds_left < 0:
                signal.pthread_kill(threading.main_thread().ident or 0, _ALARM)

    def _interrupt(self, _: int, frame: FrameType | None) -> None:
        if sys.gettrace():  # A debugger is at a breakpoint.
            self.note_progress()
        elif self._seconds_left < 0:
            theirs = list(filter(is_user_frame, traceback.extract_stack(frame)))[-1:]
            raise _Hung("".join(f", in {it.name} at {it.filename}:{it.lineno}" for it in theirs))


watchdog = _Watchdog()
