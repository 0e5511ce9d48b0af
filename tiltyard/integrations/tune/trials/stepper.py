"""The loop runs to its end, and Tune wants one step at a time. A thread joins the two."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

POLL_SECONDS = 0.2

Report = dict[str, Any]


class Stepper:
    """Its `work` stands still from each `report` until the next one is asked for."""

    def __init__(self, work: Callable[["Stepper"], None]) -> None:
        self.halted = threading.Event()
        self._turn = threading.Semaphore(0)
        self._outcomes: queue.SimpleQueue[Report | BaseException | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=[work], daemon=True)
        self._thread.start()

    def _run(self, work: Callable[["Stepper"], None]) -> None:
        self._turn.acquire()
        try:
            work(self)
        except BaseException as error:
            self._outcomes.put(error)
        else:
            self._outcomes.put(None)

    def report(self, values: Report) -> None:
        if not self.halted.is_set():
            self._outcomes.put(values)
            self._turn.acquire()

    def next(self, cancelled: Callable[[], bool]) -> Report | None:
        """None once the work has ended. Raises what it raised."""
        self._turn.release()
        while True:
            if cancelled():
                self.halted.set()
            with suppress(queue.Empty):
                outcome = self._outcomes.get(timeout=POLL_SECONDS)
                break
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def halt(self) -> None:
        """Waits for the work, which is to watch `halted`."""
        self.halted.set()
        self._turn.release()
        self._thread.join()
