"""A run on a disk of this machine. Its driver holds a lock, which goes when the process does."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.core.runs.checkpoints import CheckpointStore
from tiltyard.core.runs.requests import Requests

LOCK = ".lock"


class Disk:
    def __init__(self, path: Path) -> None:
        self.location = self.path = path
        self.checkpoints = CheckpointStore(path / "checkpoints")
        self.requests = Requests(path / "requests")
        self._lock_path = path / LOCK

    def below(self, name: str) -> "Disk":
        return Disk(self.path / name)

    def fetch(self, name: str) -> Path:
        return self.path / name

    def entries(self) -> set[str] | None:
        return {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else None

    def is_live(self) -> bool:
        try:
            with self._lock_path.open() as lock:
                return not _take(lock.fileno(), attempts=2)
        except OSError:
            return False

    def held(self) -> AbstractContextManager[None]:
        return locked(self.path, in_use(self.path), begun_with="config.yaml")

    def hurry(self) -> None:
        """What is written is in its place already."""

    def warnings(self) -> list[str]:
        return []


@contextmanager
def locked(folder: Path, refusal: BadInput, *, begun_with: str) -> Iterator[None]:
    """Makes the folder for this process alone. It stays only if that file is written in it."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / LOCK).open("a")
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}.") from None
    with lock:
        if not _take(lock.fileno(), attempts=5):
            raise refusal
        try:
            yield
        finally:
            if not (folder / begun_with).is_file():  # bad input leaves nothing behind
                (folder / LOCK).unlink(missing_ok=True)
                with suppress(OSError):
                    for path in created:
                        path.rmdir()


def in_use(location: Path | str) -> BadInput:
    return BadInput(f"{location} is in use by a live run. Stop that run, or give another --out.")


def _take(descriptor: int, attempts: int) -> bool:
    """Tries more than once, since `is_live` in another process holds the lock for an instant."""
    for _ in range(attempts):
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.02)
    return False
