"""Writing that a kill at any moment cannot tear, and reading that checks a format's version."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, text: str, *, durable: bool = True) -> None:
    """A reader finds the old text or the new, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        if durable:
            write_durably(partial, text.encode())
        else:
            partial.write_bytes(text.encode())
    except OSError:
        with suppress(OSError):
            partial.unlink()
        raise
    partial.replace(path)


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Wait for a folder's lock, and hold it. It ends with the process, even one that is killed."""
    with (folder / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def to_json(values: object, indent: int | None = None) -> str:
    return json.dumps(values, indent=indent, allow_nan=False) + "\n"


def read_versioned(path: Path, newest: int, damaged: BadInput | None = None) -> dict[str, Any]:
    """A JSON object whose `format` this release knows."""
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
        too_new = stored["format"] > newest
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise damaged or BadInput(f"{path} is damaged or missing.") from None
    if too_new:
        raise BadInput(
            f"{path} has format {stored['format']}, and this release reads up to {newest}. "
            "Upgrade Tiltyard."
        )
    return stored


class JsonLines:
    """A log of JSON objects, each with the `update` that it belongs to."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, row: object) -> None:
        """A line that a full disk cuts short is taken back, or the next would be joined to it."""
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
        with self.path.open("ab") as file:
            os.fsync(file.fileno())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row for row, _ in self._rows_and_ends())

    def cut_after(self, update: float) -> None:
        """Drops later rows, and a last line that was never finished."""
        length = 0
        for row, end in self._rows_and_ends():
            if row["update"] > update:
                break
            length = end
        with self.path.open("ab") as file:
            file.truncate(length)

    def amend(self, update: int, values: Mapping[str, Any]) -> None:
        amended = JsonLines(self.path.with_name(f".{self.path.name}.partial"))
        with amended.path.open("w") as file:
            for row in self:
                file.write(to_json({**row, **values} if row["update"] == update else row))
        amended.sync()
        amended.path.replace(self.path)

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
