"""The one reader of tables: JSON Lines, JSON, CSV, TSV and Parquet.

`csv`, `json` and pyarrow do the parsing. This module adds what they lack: the line on which each
row begins, for messages, the search for a CSV's header, and limits on size.
"""

import csv
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, starmap, zip_longest
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.start_up import track_rows
from tiltyard.core.text_files import decode_text

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
MAX_BYTES = 2_000_000_000
MAX_ROWS = 5_000_000
MAX_DEPTH = 64
_NOT_DATA = {"dataset_dict.json", "dataset_info.json", "dataset_infos.json", "state.json"}
_LFS_POINTER = b"version https://git-lfs"
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_HEADER_WITHIN_ROWS = 100
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # A table of one column is split on a character that text does not have.
_MAX_CELLS_PER_CHARACTER = 10  # Short rows below a wide header would take quadratic memory.
_SAMPLE_CHARACTERS = 1_000_000
_LINE = re.compile(r".*\n|.+")
_EXCEL_SEPARATOR = re.compile(r'\s*"?sep=([^"\n])', re.IGNORECASE)
_LARGEST_CELL = 2**31 - 1
_SPACE = re.compile(r"[\s\ufeff]*")  # Joining files leaves their byte order marks inside.
_PARQUET_BATCH_ROWS = 256


@dataclass(frozen=True)
class Row:
    """One row of a table, and where it was written."""

    values: dict[str, Any]
    place: str  # for messages: "data.jsonl, line 7"
    # In Parquet, each nested object has the keys of all its kind, as nulls.
    is_padded: bool = field(default=False, compare=False)


def read_table(path: Path, known: Collection[str] = (), only: Sequence[Path] = ()) -> list[Row]:
    """Return the rows of a file, or of a folder's data files in order, or of `only` those.

    `known` are the lower-case names of expected columns. They tell a CSV's header from a title,
    and a lone JSON row from an object that wraps the rows.
    """
    with naming_read_errors(path):
        files = list(only) or table_files(path)
        sizes, counts = zip(*map(file_size, files), strict=True)
        _check_size(path, size=sum(sizes), rows=sum(counts))
        rows = []
        every = (row for file in files for row in file_rows(file, known))
        for row in track_rows(every, f"Reading {path.name}"):
            if not is_blank(row.values.values()):
                rows.append(row)
                _check_size(path, rows=len(rows))
    if not rows:
        raise BadInput(f"{path} has no rows.")
    return rows


@contextmanager
def naming_read_errors(path: Path) -> Iterator[None]:
    """Turn a failure to read the file or folder into `BadInput`."""
    try:
        yield
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def table_files(path: Path) -> list[Path]:
    """Return the file itself, or the data files in and below a folder, sorted."""
    if not path.exists():
        raise BadInput(f"Cannot read {path}: there is no such file or folder.")
    if not path.is_dir():
        return [path]
    if not (files := data_files(path)):
        raise BadInput(f"The folder {path} has no data files ({', '.join(SUFFIXES)}).")
    return files


def data_files(folder: Path) -> list[Path]:
    """Return the data files in and below a folder, sorted, if it has any."""
    return sorted(file for file in folder.rglob("*") if _is_data(file, folder))


def _is_data(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    named_as_data = file.suffix.lower() in SUFFIXES and file.name.lower() not in _NOT_DATA
    return named_as_data and not hidden and not file.is_dir()


def file_size(file: Path) -> tuple[int, int]:
    """Return the bytes and rows, as far as they are known before reading."""
    if file.suffix.lower() not in SUFFIXES:
        kind = f"the unknown suffix {file.suffix}" if file.suffix else "no suffix"
        raise BadInput(f"{file} has {kind}. Save it as one of {', '.join(SUFFIXES)}.")
    size = file.stat().st_size
    if not size:  # This also keeps a named pipe from blocking.
        raise BadInput(f"{file} is empty.")
    with file.open("rb") as opened:
        if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise BadInput(f"{file} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    return _parquet_size(file) if file.suffix.lower() == ".parquet" else (size, 0)


def file_rows(file: Path, known: Collection[str]) -> Iterator[Row]:
    """Yield the rows of one file, blank ones too."""
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        return parquet_rows(file)
    text = _read_text(file)
    if suffix in (".csv", ".tsv"):
        return _csv_rows(text, file, known)
    return starmap(make_row, _json_records(text, file, known))


def _read_text(file: Path) -> str:
    text = decode_text(file.read_bytes(), file).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text[:8]:
        raise BadInput(f"{file}, line 1, is not UTF-8 text. Save it as UTF-8.")
    if text.startswith("```"):
        raise BadInput(f"{file}, line 1, is a Markdown fence. Remove the ``` around the data.")
    return text


def make_row(record: object, place: str, *, is_padded: bool = False) -> Row:
    """Check a parsed record, and return it as a row."""
    if not isinstance(record, dict):
        raise BadInput(f'{place}, is not an object such as {{"column": "value"}}: {record!r:.60}')
    _check_contents(record, place, depth=1)
    values = {_column_name(name): value for name, value in record.items()}
    if len(values) < len(record):
        _refuse_repeats(map(_column_name, record), place)
    return Row(values, place, is_padded)


def _check_contents(container: dict[str, Any] | list[Any], place: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _too_deep_error(place)
    for item in (*container, *container.values()) if isinstance(container, dict) else container:
        if isinstance(item, str):
            if not item.isascii() and (half := _SURROGATE.search(item)):
                raise BadInput(f"{place}, has half a character, the lone surrogate {half[0]!a}.")
        elif isinstance(item, (dict, list)):
            _check_contents(item, place, depth + 1)


def _check_size(path: Path, *, size: int = 0, rows: int = 0) -> None:
    if size > MAX_BYTES:
        raise BadInput(f"{path} holds over {MAX_BYTES:,} bytes, the limit for a table.")
    if rows > MAX_ROWS:
        raise BadInput(f"{path} holds over {MAX_ROWS:,} rows, the limit for a table.")


def _too_deep_error(place: str) -> BadInput:
    return BadInput(f"{place}, is nested more than {MAX_DEPTH} levels deep.")


def _column_name(text: str) -> str:
    return text.replace("\ufeff", "").strip()


def _count_known(names: Iterable[str], known: Collection[str]) -> int:
    return len({_column_name(name).lower() for name in names}.intersection(known))


def _refuse_repeats(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BadInput(f"{place}, has the column {name!r} more than once.")


def is_blank(cells: Iterable[object]) -> bool:
    """Say whether the cells hold nothing but spaces."""
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


@dataclass(frozen=True)
class _Header:
    """A line near the top of a CSV, split by one separator, that may be the header."""

    separator: str
    line: int
    cells: list[str]
    known: int = 0  # the number of expected columns that it names
    is_title: bool = False  # It is a comment, or fills at most half of the table's usual width.
    is_comment: bool = False
    support: int = 0  # the sampled rows that this separator splits evenly, into 2 or more cells


def _csv_rows(text: str, path: Path, known: Collection[str]) -> Iterator[Row]:
    """Yield the rows below the header. Cells stay text."""
    csv.field_size_limit(_LARGEST_CELL)
    header = _find_header(text[:_SAMPLE_CHARACTERS], path, known)
    count = sum(1 for _ in islice(_csv_records(text, header, path), MAX_ROWS + 2))
    _check_size(path, rows=count - 1)  # Counting costs little next to building the rows.
    records = _csv_records(text, header, path)
    line, cells = next(records, (1, []))
    names, place = list(map(_column_name, cells)), f"{path}, line {line}"
    while names and not names[-1]:
        names.pop()
    _refuse_repeats(filter(None, names), place)
    if len(names) * count > _MAX_CELLS_PER_CHARACTER * max(len(text), _SAMPLE_CHARACTERS):
        raise BadInput(f"{place}, has {len(names):,} columns, far more than the rows have cells.")
    for line, cells in records:
        place = f"{path}, line {line}"
        if not is_blank(cells[len(names) :]):
            raise BadInput(
                f"{place}, has {len(cells)} cells, but the header has {len(names)}. "
                "Put quotes around a cell that holds the separator."
            )
        yield Row({name: cell or None for name, cell in zip_longest(names, cells) if name}, place)


def _csv_records(text: str, header: _Header, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each row from the header on, and the line on which it begins."""
    line, later = header.line, header.cells[1:]
    # Below a header that is typed as `a, b`, a space after a separator is not part of a cell.
    is_spaced = bool(later) and all(cell.startswith(" ") for cell in later)
    lines = _lines_from(text, line)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=is_spaced, strict=True)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = header.line + reader.line_num
    except csv.Error:
        problem = 'a quote is not closed at the end of its cell. Inside quotes, write " as ""'
        raise BadInput(f"Broken CSV in {path}, line {line}: {problem}.") from None


def _lines_from(text: str, first: int) -> Iterator[str]:
    return islice((match[0] for match in _LINE.finditer(text)), first - 1, None)


def _find_header(sample: str, path: Path, known: Collection[str]) -> _Header:
    """Find the header and the separator, and refuse a file that can be read in two ways."""
    has_tabs = path.suffix.lower() == ".tsv" and "\t" in sample
    separators, start = "\t" if has_tabs else _SEPARATORS, 1
    if declared := _EXCEL_SEPARATOR.match(sample):
        separators, start = declared[1], declared[0].count("\n") + 2
    rows = [row for sep in separators for row in _header_candidates(sample, sep, start, known)]
    rows.sort(key=lambda row: (row.line, -row.known, not row.is_title))
    if not rows:
        return _Header(_NO_SEPARATOR, start, [])
    choose = _header_by_names if any(row.known for row in rows) else _header_by_shape
    header, rivals = choose(rows)
    if not rivals:
        if above := _rows_above(header, rows):
            warnings.warn(
                f"Line {header.line} of {path} is read as the header, since it has a known column. "
                f"Line {above[0].line} is left out, although it has the shape of a header too.",
                stacklevel=1,
            )
        return header if len(header.cells) > 1 else replace(header, separator=_NO_SEPARATOR)
    rival = rivals[0]
    if rival.line != header.line and (rival.known or rival.separator == header.separator):
        upper, lower = sorted((rival.line, header.line))
        raise BadInput(
            f"The header of {path} could be line {upper} or line {lower}. If it is line {lower}, "
            "delete the lines above it. Otherwise save the table as JSON Lines or Parquet."
        )
    raise BadInput(
        f"The separator of {path} could be {header.separator!r} or {rival.separator!r}. "
        f"Say which in a new first line, such as sep={header.separator}"
    )


def _header_by_names(rows: list[_Header]) -> tuple[_Header, list[_Header]]:
    """Return the first row that names the most expected columns, and the rows that rival it."""
    first = next(row for row in rows if row.known)
    # Another separator loses track of quotes, and would take a line inside a cell for a row.
    starts = {row.line for row in rows if row.separator == first.separator}
    header = max(
        (row for row in rows if row.line in starts),
        key=lambda row: (row.known, not row.is_comment, len(row.cells) > 1),
    )
    if first.line < header.line and not first.is_title:
        return header, [first]
    above = _rows_above(header, rows)
    if header.known == 1 and len(above) > 1:  # A cell of the data may happen to be such a name.
        return header, above
    same_line = [row for row in rows if (row.line, row.known) == (header.line, header.known)]
    return header, [row for row in same_line if row is not header and len(row.cells) > 1]


def _rows_above(header: _Header, rows: list[_Header]) -> list[_Header]:
    table = (row for row in rows if row.separator == header.separator and not row.is_title)
    return [row for row in table if row.line < header.line]


def _header_by_shape(rows: list[_Header]) -> tuple[_Header, list[_Header]]:
    """Return the first row that is no title, and its like under separators that fit as well."""
    firsts: dict[str, _Header] = {}
    for row in rows:
        if row.support and not row.is_title:
            firsts.setdefault(row.separator, row)
    if not firsts:
        return next((row for row in rows if not row.is_title), rows[0]), []
    header, *others = sorted(firsts.values(), key=lambda row: (row.line, -row.support))
    return header, [row for row in others if row.support >= header.support]


def _header_candidates(
    sample: str, separator: str, start: int, known: Collection[str]
) -> Iterator[_Header]:
    reader = csv.reader(_lines_from(sample, start), delimiter=separator)
    rows, line = {}, start
    for cells in islice(reader, _HEADER_WITHIN_ROWS):
        if not is_blank(cells):
            rows[line] = cells
        line = start + reader.line_num
    widths = Counter(map(len, rows.values()))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    support = widths[usual] if usual > 1 else 0
    for line, cells in rows.items():
        filled = [cell.strip(' "') for cell in cells if cell.strip()]
        is_comment = filled[0].startswith(("#", "//")) and filled[0] != "#"
        is_title = is_comment or 2 * len(filled) <= usual
        count = _count_known(filled, known)
        yield _Header(separator, line, cells, count, is_title, is_comment, support)


def _json_records(text: str, path: Path, known: Collection[str]) -> Iterable[tuple[Any, str]]:
    """Return each row with its place, from JSON Lines or any shape in which JSON holds a table."""
    _check_size(path, rows=text.count("\n{"))  # This refuses too many JSON Lines before parsing.
    cursor = JsonCursor(text, path)
    if path.suffix.lower() != ".json" or cursor.next_character != "{":
        return cursor.rows()
    document, place = next(cursor.rows())
    if cursor.next_character:
        return JsonCursor(text, path).rows()
    if not _richer_arrays(document, known) and (columns := _json_columns(document, place)):
        _check_size(path, rows=len(columns[0]))
        rows = (dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True))
        return ((row, f"{path}, row {number}") for number, row in enumerate(rows, start=1))
    if (key := _wrapping_key(document, place, known)) is None:
        return [(document, place)]
    cursor = JsonCursor(text, path)
    cursor.enter(key)
    return cursor.items()


def _holds_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _richer_arrays(document: dict[str, Any], known: Collection[str]) -> list[str]:
    """Return the keys of arrays whose objects have more known columns than the document."""
    outside = _count_known(document, known)
    firsts = {key: value[0] for key, value in document.items() if _holds_objects(value)}
    return [key for key, first in firsts.items() if _count_known(first, known) > outside]


def _json_columns(document: dict[str, Any], place: str) -> list[list[Any]]:
    """Return the columns of an object that holds nothing else, or an empty list."""
    columns = list(document.values())
    if not all(isinstance(column, list) for column in columns) or all(map(_holds_objects, columns)):
        return []
    if len(set(map(len, columns))) == 1:
        return columns
    if any(map(_holds_objects, columns)):
        return []
    lengths = ", ".join(f"{name} has {len(column)}" for name, column in document.items())
    raise BadInput(f"{place}, has columns of unequal length: {lengths:.200}.")


def _wrapping_key(document: dict[str, Any], place: str, known: Collection[str]) -> str | None:
    """Return the key that holds the rows, or None if the object is itself a row."""
    keys = _richer_arrays(document, known)
    if not keys and not _count_known(document, known):
        keys = [key for key, value in document.items() if _holds_objects(value)]
    if len(keys) > 1:
        raise BadInput(f"{place}, holds several tables: {', '.join(keys):.200}. Keep one a file.")
    return keys[0] if keys else None


class JsonCursor:
    """Walks JSON text with the standard decoder, to learn the line on which each value begins.

    It only moves forward, so that counting lines takes linear time.
    """

    def __init__(self, text: str, path: Path) -> None:
        self._text, self._path = text, path
        self._position, self._line = 0, 1
        self._decoder = json.JSONDecoder(object_pairs_hook=self._object)
        self._move(0)

    @property
    def place(self) -> str:
        """The file and line of the next value, for messages."""
        return f"{self._path}, line {self._line}"

    @property
    def next_character(self) -> str:
        """The next character that is not a space, or an empty string at the end."""
        return self._text[self._position : self._position + 1]

    def rows(self) -> Iterator[tuple[Any, str]]:
        """Yield each remaining value with its place. An array stands for its items."""
        while self.next_character:
            if self.next_character == "[":
                yield from self.items()
            else:
                yield self._read_value()

    def items(self) -> Iterator[tuple[Any, str]]:
        """Yield each item of the array that begins here, with its place."""
        self._expect("[")
        if self.next_character != "]":
            yield self._read_value()
        while self.next_character != "]":
            self._expect(",")
            yield self._read_value()
        self._expect("]")

    def enter(self, key: str) -> None:
        """Move to the value of a key in the object that begins here."""
        self._expect("{")
        while self._read_value()[0] != key:
            self._expect(":")
            self._read_value()
            self._expect(",")
        self._expect(":")

    def _read_value(self) -> tuple[Any, str]:
        place = self.place
        try:
            value, end = self._decoder.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            raise self._error(_describe_json_error(error)) from None
        except RecursionError:
            raise _too_deep_error(place) from None
        except BadInput:
            raise
        except ValueError:
            raise self._error("a number has too many digits") from None
        self._move(end)
        return value, place

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        if len(values) < len(pairs):
            _refuse_repeats((key for key, _ in pairs), self.place)
        return values

    def _expect(self, character: str) -> None:
        if self.next_character != character:
            cut_off = not self.next_character
            raise self._error("the file ends early" if cut_off else f"Expecting {character!r}")
        self._move(self._position + 1)

    def _move(self, end: int) -> None:
        space = _SPACE.match(self._text, end)
        assert space
        self._line += self._text.count("\n", self._position, space.end())
        self._position = space.end()

    def _error(self, problem: str) -> BadInput:
        return BadInput(f"Broken JSON in {self.place}: {problem}.")


def _describe_json_error(error: json.JSONDecodeError) -> str:
    """Give the error's own line too, since an unclosed row only fails on the line below it."""
    found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    where = f"line {error.lineno}, column {error.colno}"
    return f"{error.msg.removesuffix(' at')} at {where}" + (f", before {found!r}" if found else "")


def _parquet_size(path: Path) -> tuple[int, int]:
    """Return the uncompressed bytes and the rows, from the file's footer."""
    with _open_parquet(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return sum(group.total_byte_size for group in groups), file.metadata.num_rows


def parquet_rows(path: Path, *, is_limited: bool = True) -> Iterator[Row]:
    """Yield a Parquet file's rows. A caller that holds few at a time needs no limit on size."""
    with _open_parquet(path) as file:
        _refuse_repeats(file.schema_arrow.names, f"{path}, in its schema")
        size = number = 0
        for batch in file.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False):
            size += batch.nbytes  # The footer counts a repeated value only once.
            _check_size(path, size=size * is_limited)
            for record in batch.to_pylist(maps_as_pydicts="strict"):
                number += 1
                yield make_row(record, f"{path}, row {number}", is_padded=True)


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet  # It is slow to import, and most runs read no Parquet.

    try:
        with path.open("rb") as file:
            # With a buffer, it reads a page at a time and not a whole group of rows.
            yield pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except BadInput:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise BadInput(f"Damaged Parquet in {path}: {cause}.") from None
