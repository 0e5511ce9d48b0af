"""Where a run is kept on a disk. Its driver holds a lock, which goes when the process does."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from tiltyard.core.errors import BadInput
from tiltyard.runs.checkpoints import CheckpointStore
from tiltyard.runs.requests import Requests

LOCK = ".lock"
_CLAIM_SECONDS = 0.5  # A reader, or the post-mortem of a killed run, holds the lock for an instant.
_private_descriptors: set[int] = set()


class DiskStorage:
    """A run's files in a local folder. `S3Mirror` extends it with a bucket behind the folder."""

    def __init__(self, path: Path) -> None:
        self.location: Path | str = path
        self.path = path
        self.checkpoints = CheckpointStore(path / "checkpoints")
        self.requests = Requests(path / "requests")

    def below(self, name: str) -> "DiskStorage":
        """Return the storage of a stage or a trial within this one."""
        return DiskStorage(self.path / name)

    def fetch(self, name: str, *, again: bool = False) -> Path:
        """Return the local path of a file. With `again`, an earlier download is not reused."""
        return self.path / name

    def entries(self) -> set[str] | None:
        """Return the names in the run's folder, or None if there is no such folder."""
        return {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else None

    def is_live(self) -> bool:
        """Return whether some driver holds the run at this moment."""
        with suppress(OSError), try_shared_lock(self.path) as is_free:
            return not is_free
        return False

    def held(self) -> AbstractContextManager[None]:
        """Hold the run for this process, or raise `BadInput` if another does."""
        return claim_folder(self.path, in_use_error(self.path), begun_with="config.yaml")

    def hurry(self) -> None:
        """Start any waiting uploads at once. A disk has none."""

    def warnings(self) -> list[str]:
        """Return what has gone wrong with uploads since the last call."""
        return []


@contextmanager
def claim_folder(folder: Path, refusal: BadInput, *, begun_with: str) -> Iterator[None]:
    """Create and lock a folder for this process. It stays only if `begun_with` is written in it."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / LOCK).open("a")
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}.") from None
    with lock, closed_in_forks(lock.fileno()):
        deadline = time.monotonic() + _CLAIM_SECONDS
        while not _try_lock(lock.fileno(), fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise refusal
            time.sleep(0.02)
        try:
            yield
        finally:
            with suppress(OSError):
                if not (folder / begun_with).is_file():  # Bad input leaves nothing behind.
                    (folder / LOCK).unlink(missing_ok=True)
                    for path in created:
                        path.rmdir()


@contextmanager
def try_shared_lock(folder: Path) -> Iterator[bool]:
    """Yield whether no run holds the folder. If so, none can claim it meanwhile."""
    with (folder / LOCK).open() as lock:
        yield _try_lock(lock.fileno(), fcntl.LOCK_SH)


@contextmanager
def closed_in_forks(descriptor: int) -> Iterator[None]:
    """Close a descriptor in forked processes, which may outlive the driver and pass for it."""
    _private_descriptors.add(descriptor)
    try:
        yield
    finally:
        _private_descriptors.discard(descriptor)


def _drop_private_descriptors() -> None:
    while _private_descriptors:
        nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(nowhere, _private_descriptors.pop(), inheritable=False)
        os.close(nowhere)


os.register_at_fork(after_in_child=_drop_private_descriptors)


def in_use_error(location: Path | str) -> BadInput:
    """Return the error for a folder that a live run holds."""
    return BadInput(f"{location} is in use by a live run. Stop that run, or give another --out.")


def _try_lock(descriptor: int, kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        return True
    return False
