"""A run on S3, as a temporary local folder that holds as much of it as is needed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.runs.disk import DiskStorage
from tiltyard.runs.files import ScratchFolder
from tiltyard.runs.s3.checkpoints import S3Checkpoints
from tiltyard.runs.s3.heartbeat import Heartbeat, TakenOver
from tiltyard.runs.s3.sync import S3Requests, SyncThreads, Uploader
from tiltyard.runs.store import S3Error, S3Store


class S3Mirror(DiskStorage):
    """The local copy of a run on S3, which uploads follow while this process holds the run.

    A reader gets each file as it was when first asked for, and the newest checkpoints.
    """

    checkpoints: S3Checkpoints
    requests: S3Requests

    def __init__(self, run: S3Store, path: Path, scratch: ScratchFolder) -> None:
        self.location, self.path = str(run), path
        self.checkpoints = S3Checkpoints(run, path, scratch)
        self.requests = S3Requests(run, path)
        self._run, self._scratch = run, scratch
        self._heartbeat = Heartbeat(run)
        self._fetched: set[str] = set()
        self._stages: dict[str, S3Mirror] = {}
        self._threads: SyncThreads | None = None  # While these run, the mirror is the original.
        self._is_held = False

    @classmethod
    def of(cls, run: S3Store) -> Self:
        """Return a mirror of that address, in a new temporary folder."""
        scratch = ScratchFolder()
        return cls(run, scratch.path / run.path.rpartition("/")[2], scratch)

    def below(self, name: str) -> "S3Mirror":
        if name not in self._stages:
            self._stages[name] = S3Mirror(self._run / name, self.path / name, self._scratch)
        return self._stages[name]

    def fetch(self, name: str, *, again: bool = False) -> Path:
        if self._threads is None and (again or name not in self._fetched):
            self._run.download(name, self.path / name)
            self._fetched.add(name)
        return self.path / name

    def entries(self) -> set[str] | None:
        return self._run.entries() or None

    def is_live(self) -> bool:
        return self._is_held or self._heartbeat.is_beating()

    @contextmanager
    def held(self) -> Iterator[None]:
        self._threads = threads = self._start()
        self._is_held = True
        try:
            yield
        except BaseException as error:
            self._finish(threads, after=error)
            raise
        self._finish(threads, after=None)

    def _start(self) -> SyncThreads:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._heartbeat.take()
        except S3Error as error:
            raise BadInput(f"Cannot write to {self.location}: {error.strerror}.") from None
        with self._heartbeat.beating():
            uploads = Uploader(self._run, self.path, self.checkpoints, self._heartbeat.check)
        self.requests.receive()
        return SyncThreads(uploads, self._heartbeat, self.requests, self._where_copy_is)

    @property
    def _where_copy_is(self) -> str:
        return f"This machine's copy of the run is in {self.path}."

    def _finish(self, threads: SyncThreads, after: BaseException | None) -> None:
        self._is_held = False
        try:
            problem: object = threads.finish()
        except KeyboardInterrupt:
            problem = "It was interrupted."
        if problem is None:
            with suppress(OSError, TakenOver):  # Silence would say the same, only later.
                self._heartbeat.end(leave_nothing=not (self.path / "config.yaml").exists())
            return
        self._scratch.keep()
        earlier = f"{after}\n" if isinstance(after, Exception) and after is not problem else ""
        raise RunFailed(
            f"{earlier}The last upload was not made. {problem} {self._where_copy_is}"
        ) from None

    def hurry(self) -> None:
        if self._threads:
            self._threads.hurry()

    def warnings(self) -> list[str]:
        return self._threads.warnings() if self._threads else []
