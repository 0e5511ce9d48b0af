"""Where a run is kept on a disk, and how others reach its driver there.

The driver holds a lock, which goes when the process does. Requests are files that it finds.
"""

import fcntl
import itertools
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.options import option
from tiltyard.runs.checkpoints import CheckpointStore
from tiltyard.runs.files import folder_lock, read_versioned, to_json, write_atomically

LOCK = ".lock"
_CLAIM_SECONDS = 0.5  # A reader, or the post-mortem of a killed run, holds the lock for an instant.
_private_descriptors: set[int] = set()

REQUEST_FORMAT = 1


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
        """Start waiting uploads now, as the process may be killed. A signal handler may call it."""

    def warnings(self) -> list[str]:
        """Return new trouble with uploads. Raise `RunFailed`, once, if another run took over."""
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
    remedy = f"Stop that run, or give another {option('out')}."
    return BadInput(f"{location} is in use by a live run. {remedy}")


def _try_lock(descriptor: int, kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        return True
    return False


class Requests:
    """A run's requests, numbered from 1 and kept for good, so that a resume finds unseen ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:06d}.json"

    def add(self, changes: Mapping[str, Any]) -> None:
        """Request changes. A value is a number, a schedule, or None to follow the config again."""
        self._store({"format": REQUEST_FORMAT, "settings": changes})

    def _store(self, request: Mapping[str, Any]) -> None:
        self._folder.mkdir(exist_ok=True)
        with folder_lock(self._folder):  # Otherwise two requests could take the same number.
            number = next(n for n in itertools.count(1) if not self._path(n).exists())
            write_atomically(self._path(number), to_json(request))

    def after(self, seen: int) -> list[dict[str, Any]]:
        """Return the changes of each request after the first `seen`."""
        return [request["settings"] for request in self._stored_after(seen)]

    def _stored_after(self, seen: int) -> list[dict[str, Any]]:
        requests: list[dict[str, Any]] = []
        while (path := self._path(seen + len(requests) + 1)).exists():
            requests.append(read_versioned(path, REQUEST_FORMAT))
        return requests


def describe_changes(changes: Mapping[str, Any]) -> str:
    """Return the changes of a request as a phrase for the user."""
    return ", ".join(
        f"policy.{name}" + (" follows the config" if value is None else f"={json.dumps(value)}")
        for name, value in changes.items()
    )
