"""Keeps a live run's mirror and bucket in step, from threads, so the loop never waits for S3."""

import secrets
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.runs.files import read_versioned, to_json
from tiltyard.runs.requests import FORMAT, Requests
from tiltyard.runs.s3 import heartbeat
from tiltyard.runs.s3.checkpoints import S3Checkpoints
from tiltyard.runs.s3.heartbeat import Heartbeat, TakenOver
from tiltyard.runs.store import S3Store

REST_SECONDS = 2.0  # between rounds of uploads, or as long as the last round took
PATIENCE_SECONDS = 60.0  # for which a last upload that fails is tried again
_POLL_SECONDS = 0.05  # how soon a resting thread notices `hurry`
_FOLDERS = ("requests", "tensorboard")  # Any other holds checkpoints, the inbox, or a stage.
_FIRST = ("run.json", "config.yaml")


class SyncThreads:
    """Two threads: one uploads, and the other beats the heartbeat and fetches requests.

    They are apart so that a large upload holds up neither the heartbeat nor a request.
    """

    def __init__(
        self, uploader: "Uploader", beats: Heartbeat, requests: "S3Requests", where_copy_is: str
    ) -> None:
        self._uploader, self._heartbeat, self._requests = uploader, beats, requests
        self._where_copy_is = where_copy_is  # a sentence that says where the mirror is
        self._warnings: deque[str | TakenOver] = deque()
        self._is_hurried = self._is_failing = False
        self._run_ended, self._uploads_ended = threading.Event(), threading.Event()
        self._error: Exception | None = None
        self._threads = [
            threading.Thread(target=work, name=f"s3-{work.__name__}", daemon=True)
            for work in (self._keep_uploading, self._beat_and_receive)
        ]
        for thread in self._threads:
            thread.start()

    def hurry(self) -> None:
        """Stop pausing between rounds of uploads."""
        self._is_hurried = True  # It takes no lock, which the interrupted thread might hold.

    def warnings(self) -> list[str]:
        """Return the warnings since the last call, or raise `TakenOver`."""
        found = []
        while self._warnings:
            if isinstance(warning := self._warnings.popleft(), TakenOver):
                raise warning
            found.append(warning)
        return found

    def finish(self) -> Exception | None:
        """Wait for the last upload, and return the error that prevented it, if any."""
        self._run_ended.set()
        try:
            for thread in self._threads:
                thread.join()
        finally:
            self._uploads_ended.set()
        return self._error

    def _keep_uploading(self) -> None:
        try:
            while not self._run_ended.is_set():
                began = time.monotonic()
                self._try_upload()
                self._pause(max(REST_SECONDS, time.monotonic() - began))
            self._upload_remaining()
        except Exception as error:
            self._error = error
            self._warnings.append(
                error if isinstance(error, TakenOver) else f"Uploads ended: {error}"
            )
        finally:
            self._uploads_ended.set()

    def _try_upload(self) -> None:
        was_failing = self._is_failing
        try:
            self._uploader.send()
        except OSError as error:
            self._is_failing = True
            warning = f"An upload failed, and will be tried again. {error} {self._where_copy_is}"
        else:
            self._is_failing, warning = False, "Uploads work again, and have caught up."
        if self._is_failing != was_failing:
            self._warnings.append(warning)

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self._run_ended.wait(_POLL_SECONDS) and time.monotonic() < until:
            if self._is_hurried and not self._is_failing:
                return

    def _upload_remaining(self) -> None:
        """Warn at the first failure, since a job that is being stopped may not live to fail."""
        deadline = None
        while True:
            try:
                return self._uploader.send(everything=True)
            except OSError as error:
                if deadline is None:
                    deadline = time.monotonic() + PATIENCE_SECONDS
                    again = f"The last upload will be tried again for {PATIENCE_SECONDS:.0f} s."
                    warnings.warn(f"{again} {error} {self._where_copy_is}", stacklevel=1)
                if time.monotonic() > deadline or self._uploads_ended.wait(REST_SECONDS):
                    raise

    def _beat_and_receive(self) -> None:
        refused = None
        while not self._uploads_ended.wait(heartbeat.BEAT_SECONDS):
            with suppress(OSError, TakenOver):  # The uploads meet these too, and report them.
                self._heartbeat.beat()
                try:
                    self._requests.receive()
                except BadInput as error:
                    if refused != str(error):
                        self._warnings.append(refused := str(error))


class Uploader:
    """Uploads what has changed, in an order that leaves a resumable run if it is cut short."""

    def __init__(
        self, run: S3Store, mirror: Path, checkpoints: S3Checkpoints, check: Callable[[], None]
    ) -> None:
        """Fill the mirror from the bucket. `check` raises if the run is no longer ours."""
        self._run, self._mirror = run, mirror
        self._checkpoints = checkpoints
        self._check = check
        names = [name for name in run.names_by_age(recursive=False) if not name.startswith(".")]
        names += [f"{folder}/{name}" for folder in _FOLDERS for name in (run / folder).names()]
        for name in names:
            run.download(name, mirror / name)
        checkpoints.hold()
        self._sent = self._versions()

    def send(self, *, everything: bool = False) -> None:
        """Upload one round. With `everything`, that includes checkpoints that a newer overtook."""
        checkpoints = self._checkpoints.unsent(older_too=everything)
        if not checkpoints and self._versions() == self._sent:
            return
        self._check()
        self._send_files(_FIRST)
        for path in checkpoints:
            self._checkpoints.send(path, self._send_history)
        self._send_files(sorted(self._versions().keys() | self._sent.keys()))

    def _send_history(self) -> None:
        """Upload the rows and requests first, since no checkpoint may be ahead of them."""
        self._check()
        requests = sorted(name for name in self._versions() if name.startswith("requests/"))
        self._send_files([*requests, "events.jsonl", "metrics.jsonl"])

    def _send_files(self, names: Iterable[str]) -> None:
        versions = self._versions()
        for name in (name for name in names if versions.get(name) != self._sent.get(name)):
            if name in versions:
                with suppress(FileNotFoundError), (self._mirror / name).open("rb") as file:
                    self._run.upload(name, file)
                    self._sent[name] = versions[name]
            else:
                self._run.delete(name)
                del self._sent[name]

    def _versions(self) -> dict[str, tuple[int, int, int]]:
        versions = {}
        for folder in ("", *_FOLDERS):
            for path in (self._mirror / folder).glob("[!.]*"):
                with suppress(FileNotFoundError):
                    if path.is_file():
                        seen = path.stat()
                        name = path.relative_to(self._mirror).as_posix()
                        versions[name] = seen.st_ino, seen.st_size, seen.st_mtime_ns
        return versions


class S3Requests(Requests):
    """The requests of a run on S3, where two senders cannot agree on the next number.

    Each leaves its request in `inbox/` under a name of its own, and the driver numbers them.
    """

    def __init__(self, run: S3Store, mirror: Path) -> None:
        super().__init__(mirror / "requests")
        self._inbox = run / "inbox"
        self._arrival = mirror / ".request"
        self._numbered: set[str] | None = None  # known once this process holds the run

    def add(self, changes: Mapping[str, Any]) -> None:
        if self._numbered is not None:
            super().add(changes)
            return
        request = to_json({"format": FORMAT, "settings": changes}).encode()
        self._inbox.write(f"{time.time_ns()}-{secrets.token_hex(4)}.json", request)

    def receive(self) -> None:
        """Number the new requests in `inbox/`. The earlier ones must be in the mirror already."""
        if self._numbered is None:
            self._numbered = {request.get("inbox", "") for request in self._stored_after(0)}
        for name in self._inbox.names_by_age():
            if name not in self._numbered:
                self._inbox.download(name, self._arrival)
                damaged = BadInput(f"{self._inbox / name} is not a request. Remove it.")
                request = read_versioned(self._arrival, FORMAT, damaged)
                self._store(request | {"inbox": name})
                self._numbered.add(name)
