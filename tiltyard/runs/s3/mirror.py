"""A run on S3, as a temporary local folder that holds as much of it as is needed."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.runs.s3.bucket import Prefix, S3Error
from tiltyard.runs.s3.checkpoints import RemoteCheckpoints
from tiltyard.runs.s3.courier import Courier
from tiltyard.runs.s3.heartbeat import Heartbeat, TakenOver
from tiltyard.runs.s3.inbox import RemoteRequests
from tiltyard.runs.s3.uploads import Uploads


class Scratch:
    """A folder that goes when this object does, unless it is kept."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="tiltyard-"))
        self._removal = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def keep(self) -> None:
        self._removal.detach()


class Mirror:
    """A reader gets each file as it was when first asked for, and the newest checkpoints."""

    def __init__(self, run: Prefix, path: Path, scratch: Scratch) -> None:
        self.location, self.path = str(run), path
        self.checkpoints = RemoteCheckpoints(run, path, scratch)
        self.requests = RemoteRequests(run, path)
        self._run, self._scratch = run, scratch
        self._heartbeat = Heartbeat(run)
        self._fetched: set[str] = set()
        self._stages: dict[str, Mirror] = {}
        self._courier: Courier | None = None  # once there is one, the mirror is the original
        self._is_held = False

    @classmethod
    def of(cls, run: Prefix) -> Self:
        scratch = Scratch()
        return cls(run, scratch.path / run.path.rpartition("/")[2], scratch)

    def below(self, name: str) -> "Mirror":
        if name not in self._stages:
            self._stages[name] = Mirror(self._run / name, self.path / name, self._scratch)
        return self._stages[name]

    def fetch(self, name: str, *, again: bool = False) -> Path:
        if self._courier is None and (again or name not in self._fetched):
            self._run.download(name, self.path / name)
            self._fetched.add(name)
        return self.path / name

    def entries(self) -> set[str] | None:
        return self._run.entries() or None

    def is_live(self) -> bool:
        return self._is_held or self._heartbeat.is_beating()

    @contextmanager
    def held(self) -> Iterator[None]:
        self._courier = courier = self._start()
        self._is_held = True
        try:
            yield
        except BaseException as error:
            self._finish(courier, after=error)
            raise
        self._finish(courier, after=None)

    def _start(self) -> Courier:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._heartbeat.take()
        except S3Error as error:
            raise BadInput(f"Cannot write to {self.location}: {error.strerror}.") from None
        with self._heartbeat.beating():
            uploads = Uploads(self._run, self.path, self.checkpoints, self._heartbeat.check)
        self.requests.receive()
        return Courier(uploads, self._heartbeat, self.requests, self._copy)

    @property
    def _copy(self) -> str:
        return f"This machine's copy of the run is in {self.path}."

    def _finish(self, courier: Courier, after: BaseException | None) -> None:
        self._is_held = False
        try:
            problem: object = courier.finish()
        except KeyboardInterrupt:
            problem = "It was interrupted."
        if problem is None:
            with suppress(OSError, TakenOver):  # silence says the same, only later
                self._heartbeat.end(leave_nothing=not (self.path / "config.yaml").exists())
            return
        self._scratch.keep()
        earlier = f"{after}\n" if isinstance(after, Exception) and after is not problem else ""
        raise RunFailed(f"{earlier}The last upload was not made. {problem} {self._copy}") from None

    def hurry(self) -> None:
        if self._courier:
            self._courier.hurry()

    def warnings(self) -> list[str]:
        return self._courier.warnings() if self._courier else []
