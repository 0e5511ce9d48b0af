"""Opens data files of any size. The rows of large ones stay on the disk.

JSON Lines are read where they lie, by the offset of each line. No other format can be read at a
given row, so its rows are copied into a temporary file that can.
"""

import json
import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tiltyard.core import tables
from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.core.mapped import Mapped, concatenate, is_large
from tiltyard.core.payloads import Array
from tiltyard.core.start_up import track_rows
from tiltyard.core.tables import Row

_LINES = (".jsonl", ".ndjson")
_Names = dict[str, Any]  # Its keys are the columns' names, in the order in which they were met.


class Table(NamedTuple):
    """Rows that may be on the disk, and the names of all the columns that any of them has."""

    rows: Sequence[Row]
    names: list[str]

    @classmethod
    def of(cls, rows: list[Row]) -> "Table":
        """Return the table of rows that are in memory."""
        return cls(rows, list(dict.fromkeys(name for row in rows for name in row.values)))


def open_table(path: Path, known: Collection[str] = (), only: Sequence[Path] = ()) -> Table:
    """Do as `read_table` does, but leave the rows on the disk if the files are large."""
    names: _Names = {}
    parts = []
    with tables.naming_read_errors(path):
        files = list(only) or tables.table_files(path)
        sizes = [tables.file_size(file)[0] for file in files]
        if not is_large(sum(sizes)):
            return Table.of(tables.read_table(path, known, files))
        copies = _Copies()
        for file, size in zip(files, sizes, strict=True):
            rows = _index_lines(file, names) if file.suffix.lower() in _LINES else None
            if rows is None:
                rows = copies.add(_stream_rows(file, size, known), file, names)
            parts.append(rows)
    return Table(concatenate(parts), list(names))


def _stream_rows(file: Path, size: int, known: Collection[str]) -> Iterator[Row]:
    if file.suffix.lower() == ".parquet":
        return tables.parquet_rows(file, is_limited=False)
    if size > tables.MAX_BYTES:
        raise BadInput(
            f"{file} holds over {tables.MAX_BYTES:,} bytes, the limit for a file of its kind. "
            "Save it as JSON Lines or Parquet, or in several files."
        )
    return tables.file_rows(file, known)


def _index_lines(file: Path, names: _Names) -> Sequence[Row] | None:
    """Check each line and note where it is. Return None if the file has rows in another layout."""
    lines, starts, position = array("q"), array("q"), 0
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    with file.open("rb") as opened:
        stamp = _stamp(opened)
        for number, line in enumerate(track_rows(opened, f"Reading {file.name}"), 1):
            start, position = position, position + len(line)
            try:
                row = _parse_line(line, f"{file}, line {number}", decoder)
            except (ValueError, RecursionError):
                if stamp[0] <= tables.MAX_BYTES:
                    return None  # The reader of whole files takes it, or says what is wrong.
                raise BadInput(
                    f"{file}, line {number}, is not one valid JSON object in UTF-8. A file of "
                    f"over {tables.MAX_BYTES:,} bytes must have one on each line."
                ) from None
            if row and not tables.is_blank(row.values.values()):
                names |= row.values
                lines.append(number)
                starts.append(start)
    plain = json.JSONDecoder()

    def read(indices: Array) -> list[Any]:
        try:
            with file.open("rb") as opened:
                if _stamp(opened) != stamp:
                    raise RunFailed(f"{file} was changed while the run was reading from it.")
                return [
                    _parse_line(_line_at(opened, starts[i]), f"{file}, line {lines[i]}", plain)
                    for i in indices.tolist()
                ]
        except OSError as error:
            raise RunFailed(f"The run can no longer read {file}: {error.strerror}.") from None

    return Mapped(read, np.arange(len(lines)))


def _parse_line(line: bytes, place: str, decoder: json.JSONDecoder) -> Row | None:
    text = line.decode().strip().strip("\ufeff")
    return tables.make_row(decoder.decode(text), place) if text else None


def _line_at(file: BinaryIO, start: int) -> bytes:
    file.seek(start)
    return file.readline()


def _stamp(file: BinaryIO) -> tuple[int, int]:
    stat = os.fstat(file.fileno())
    return stat.st_size, stat.st_mtime_ns


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        raise ValueError("A key is there twice.")
    return values


class _Copies:
    """Rows in a temporary file. It has no name, so it goes with this object or this process."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends = array("q", [0])

    def add(self, rows: Iterable[Row], source: Path, names: _Names) -> Sequence[Row]:
        first = len(self._ends)
        for row in track_rows(rows, f"Reading {source.name}"):
            if not tables.is_blank(row.values.values()):
                names |= row.values
                self._append(pickle.dumps((row.values, row.place, row.is_padded)), source)
        return Mapped(self._read, np.arange(first, len(self._ends)))

    def _append(self, content: bytes, source: Path) -> None:
        self._ends.append(self._ends[-1] + len(content))
        try:
            while content:
                content = content[self._file.write(content) :]
        except OSError as error:
            raise BadInput(
                f"The rows of {source} cannot be unpacked into {tempfile.gettempdir()}: "
                f"{error.strerror}. Set TMPDIR to a folder that has room for them."
            ) from None

    def _read(self, numbers: Array) -> list[Row]:
        spans = ((self._ends[number - 1], self._ends[number]) for number in numbers.tolist())
        stored = (os.pread(self._file.fileno(), end - start, start) for start, end in spans)
        return [Row(*pickle.loads(content)) for content in stored]
