"""The two threads that talk to S3 while a run is live, so that the loop never waits for it."""

import threading
import time
import warnings
from collections import deque
from contextlib import suppress

from tiltyard.core.errors import BadInput
from tiltyard.runs.s3 import heartbeat
from tiltyard.runs.s3.heartbeat import Heartbeat, TakenOver
from tiltyard.runs.s3.inbox import RemoteRequests
from tiltyard.runs.s3.uploads import Uploads

REST_SECONDS = 2.0  # between rounds of uploads, or as long as the last round took
PATIENCE_SECONDS = 60.0  # with a last upload that fails
_GLANCE_SECONDS = 0.05  # how soon a resting thread notices `hurry`


class Courier:
    """One uploads. The other beats and brings requests, which a large upload must not hold up."""

    def __init__(self, uploads: Uploads, beats: Heartbeat, requests: RemoteRequests, copy: str):
        self._uploads, self._beats, self._requests = uploads, beats, requests
        self._copy = copy  # a sentence on where the mirror is
        self._news: deque[str | TakenOver] = deque()
        self._is_hurried = self._is_failing = False
        self._run_ended, self._uploads_ended = threading.Event(), threading.Event()
        self._error: Exception | None = None
        self._threads = [
            threading.Thread(target=work, name=f"s3-{work.__name__}", daemon=True)
            for work in (self._upload, self._listen)
        ]
        for thread in self._threads:
            thread.start()

    def hurry(self) -> None:
        self._is_hurried = True  # takes no lock, which the interrupted thread might hold

    def warnings(self) -> list[str]:
        found = []
        while self._news:
            if isinstance(news := self._news.popleft(), TakenOver):
                raise news
            found.append(news)
        return found

    def finish(self) -> Exception | None:
        """Waits for the last upload. Returns what kept it from being made."""
        self._run_ended.set()
        try:
            for thread in self._threads:
                thread.join()
        finally:
            self._uploads_ended.set()
        return self._error

    def _upload(self) -> None:
        try:
            while not self._run_ended.is_set():
                began = time.monotonic()
                self._try_a_round()
                self._rest(max(REST_SECONDS, time.monotonic() - began))
            self._send_the_rest()
        except Exception as error:
            self._error = error
            self._news.append(error if isinstance(error, TakenOver) else f"Uploads ended: {error}")
        finally:
            self._uploads_ended.set()

    def _try_a_round(self) -> None:
        was_failing = self._is_failing
        try:
            self._uploads.send()
        except OSError as error:
            self._is_failing = True
            news = f"An upload failed, and will be tried again. {error} {self._copy}"
        else:
            self._is_failing, news = False, "Uploads work again, and have caught up."
        if self._is_failing != was_failing:
            self._news.append(news)

    def _rest(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self._run_ended.wait(_GLANCE_SECONDS) and time.monotonic() < until:
            if self._is_hurried and not self._is_failing:
                return

    def _send_the_rest(self) -> None:
        """The warning comes at once, since a job that is being stopped may not live to fail."""
        deadline = None
        while True:
            try:
                return self._uploads.send(everything=True)
            except OSError as error:
                if deadline is None:
                    deadline = time.monotonic() + PATIENCE_SECONDS
                    again = f"The last upload will be tried again for {PATIENCE_SECONDS:.0f} s."
                    warnings.warn(f"{again} {error} {self._copy}", stacklevel=1)
                if time.monotonic() > deadline or self._uploads_ended.wait(REST_SECONDS):
                    raise

    def _listen(self) -> None:
        refused = None
        while not self._uploads_ended.wait(heartbeat.BEAT_SECONDS):
            with suppress(OSError, TakenOver):  # the uploads meet these too, and tell of them
                self._beats.beat()
                try:
                    self._requests.receive()
                except BadInput as error:
                    if refused != str(error):
                        self._news.append(refused := str(error))
