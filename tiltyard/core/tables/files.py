"""Finds a table's files, and hands each to the reader of its format."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from tiltyard.core.decoding import decode_text
from tiltyard.core.errors import BadInput
from tiltyard.core.progress import track_rows
from tiltyard.core.tables.csv_rows import csv_rows
from tiltyard.core.tables.json_rows import json_rows
from tiltyard.core.tables.limits import check_size
from tiltyard.core.tables.parquet_rows import parquet_extent, parquet_rows
from tiltyard.core.tables.rows import Row, is_blank

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_NOT_DATA = {"dataset_dict.json", "dataset_info.json", "dataset_infos.json", "state.json"}
_LFS_POINTER = b"version https://git-lfs"


def read_table(path: Path, known: Collection[str] = (), only: Sequence[Path] = ()) -> list[Row]:
    """Return the rows of a file, or of a folder's data files in order, or of `only` those.

    `known` are the lower-case names of expected columns. They tell a CSV's header from a title,
    and a lone JSON row from an object that wraps the rows.
    """
    try:
        files = list(only) or table_files(path)
        sizes, counts = zip(*map(_extent, files), strict=True)
        check_size(path, size=sum(sizes), rows=sum(counts))
        return _gather(path, files, known)
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def table_files(path: Path) -> list[Path]:
    """The file itself, or the data files in and below a folder, sorted."""
    if not path.exists():
        raise BadInput(f"Cannot read {path}: there is no such file or folder.")
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.rglob("*") if _is_data(file, path))
    if not files:
        raise BadInput(f"The folder {path} has no data files ({', '.join(SUFFIXES)}).")
    return files


def _is_data(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    named_as_data = file.suffix.lower() in SUFFIXES and file.name.lower() not in _NOT_DATA
    return named_as_data and not hidden and not file.is_dir()


def _extent(file: Path) -> tuple[int, int]:
    """Bytes and rows, as far as they are known before reading."""
    if file.suffix.lower() not in SUFFIXES:
        kind = f"the unknown suffix {file.suffix}" if file.suffix else "no suffix"
        raise BadInput(f"{file} has {kind}. Save it as one of {', '.join(SUFFIXES)}.")
    size = file.stat().st_size
    if not size:  # also keeps a named pipe from blocking
        raise BadInput(f"{file} is empty.")
    with file.open("rb") as opened:
        if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise BadInput(f"{file} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    return parquet_extent(file) if file.suffix.lower() == ".parquet" else (size, 0)


def _gather(path: Path, files: list[Path], known: Collection[str]) -> list[Row]:
    rows = []
    found = (row for file in files for row in _rows(file, known))
    for row in track_rows(found, f"Reading {path.name}"):
        if not is_blank(row.values.values()):
            rows.append(row)
            check_size(path, rows=len(rows))
    if not rows:
        raise BadInput(f"{path} has no rows.")
    return rows


def _rows(file: Path, known: Collection[str]) -> Iterator[Row]:
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        return parquet_rows(file)
    return (csv_rows if suffix in (".csv", ".tsv") else json_rows)(_text(file), file, known)


def _text(file: Path) -> str:
    text = decode_text(file.read_bytes(), file).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text[:8]:
        raise BadInput(f"{file}, line 1, is not UTF-8 text. Save it as UTF-8.")
    if text.startswith("```"):
        raise BadInput(f"{file}, line 1, is a Markdown fence. Remove the ``` around the data.")
    return text
