"""Atomic writes, which a kill at any moment cannot tear, and reads that check a format version."""

import fcntl
import json
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput


def write_atomically(
    path: Path,
    content: str | bytes | Iterable[bytes],
    *,
    durable: bool = True,
    concurrent: bool = False,
) -> None:
    """Replace a file so that a reader finds the old content or the new, never a part.

    A `durable` file also outlasts a power cut. Give `concurrent` where no lock keeps other writers
    away. Without it, each write reuses the temporary name that a killed one may have left.
    """
    partial = path.with_name(f".{uuid.uuid4().hex if concurrent else path.name}.partial")
    content = content.encode() if isinstance(content, str) else content
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
    partial.replace(path)


@contextmanager
def atomic_folder(path: Path, prefix: str | None = None) -> Iterator[Path]:
    """Yield a path at which to build a folder, which then takes the place of `path` whole.

    The temporary names begin with `prefix`. A later call clears what a kill left under them.
    """
    prefix = prefix or f".{path.name}."
    new, old = (path.with_name(prefix + word) for word in ("partial", "removed"))
    for stale in (new, old):
        shutil.rmtree(stale, ignore_errors=True)
    try:
        yield new
    except OSError:
        shutil.rmtree(new, ignore_errors=True)  # A full disk needs the room for the report.
        raise
    if path.exists():
        path.rename(old)
    new.rename(path)
    shutil.rmtree(old, ignore_errors=True)


class ScratchFolder:
    """A temporary folder that is removed when this object goes, unless it is kept."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="tiltyard-"))
        self._removal = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def keep(self) -> None:
        """Leave the folder in place, even after the program has ended."""
        self._removal.detach()


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Wait for a folder's lock, and hold it. It ends with the process, even one that is killed."""
    with (folder / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def to_json(values: object, indent: int | None = None) -> str:
    """Return strict JSON, with no NaN, that ends in a newline."""
    return json.dumps(values, indent=indent, allow_nan=False) + "\n"


def parse_object(text: str | bytes | None) -> dict[str, Any]:
    """Return the JSON object in a text, or an empty one if the text is missing or damaged."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(text or "{}"))
    return {}


def check_format(stored: int, newest: int, source: object) -> None:
    """Raise `BadInput` if `source` was stored in a later format than this release reads."""
    if stored > newest:
        raise BadInput(
            f"{source} has format {stored}, and needs a newer Tiltyard: this one reads up to "
            f"format {newest}. Upgrade Tiltyard."
        )


def read_versioned(path: Path, newest: int, damaged: BadInput | None = None) -> dict[str, Any]:
    """Read a JSON object whose `format` is at most `newest`. `damaged` is raised for any other."""
    damaged = damaged or BadInput(f"{path} is damaged or missing.")
    try:
        return parse_versioned(path.read_bytes(), newest, path, damaged)
    except OSError:
        raise damaged from None


def parse_versioned(
    content: bytes, newest: int, source: object, damaged: BadInput | None = None
) -> dict[str, Any]:
    """Do as `read_versioned` does, with content that has been read from `source` already."""
    try:
        stored: dict[str, Any] = json.loads(content)
        check_format(stored["format"], newest, source)
    except BadInput:
        raise
    except (ValueError, LookupError, TypeError, RecursionError):
        raise damaged or BadInput(f"{source} is damaged.") from None
    return stored


class JsonLines:
    """A log of JSON objects, each with the `update` that it belongs to."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, row: object) -> None:
        """Add a row. If a full disk cuts its line short, the part is taken back."""
        line = to_json(row).encode()
        with self.path.open("ab", buffering=0) as file:
            length = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                file.truncate(length)
                raise

    def sync(self) -> None:
        """Wait until all rows are on the disk."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row for row, _ in self._rows_and_ends())

    def cut_after(self, update: float) -> None:
        """Drop the rows after that update, and a last line that was never finished."""
        length = 0
        for row, end in self._rows_and_ends():
            if row["update"] > update:
                break
            length = end
        with self.path.open("ab") as file:
            file.truncate(length)

    def amend(self, update: int, values: Mapping[str, Any]) -> None:
        """Add values to the rows of one update, by writing the whole log again."""
        rows = ({**row, **values} if row["update"] == update else row for row in self)
        write_atomically(self.path, (to_json(row).encode() for row in rows))

    def _rows_and_ends(self) -> Iterator[tuple[dict[str, Any], int]]:
        if not self.path.exists():
            return
        end = 0
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                end += len(line)
                if line.endswith(b"\n") and line.strip():
                    yield self._parse(line, number), end

    def _parse(self, line: bytes, number: int) -> dict[str, Any]:
        try:
            row: dict[str, Any] = json.loads(line)
            int(row["update"])
        except (ValueError, LookupError, TypeError):
            raise BadInput(f"{self.path}, line {number}, is damaged. Remove that line.") from None
        return row
