"""Demonstrations in a Parquet file: one that `eval --record` wrote, or a user's plain table."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.core.spaces import Spaces
from tiltyard.core.spaces.layouts import MASK_KEY
from tiltyard.core.spaces.trees import KeyPath, Space, assemble, field_name, leaves, squeezed_shape
from tiltyard.runs.files import parse_versioned
from tiltyard.workloads.control.recording import FORMAT, METADATA_KEY
from tiltyard.workloads.imitation.source import Source, Steps, chunk_steps, printable

# Each may also be plural. The first that a file has is read.
_OBSERVATION = ("observation", "obs", "state")
_ACTION = ("action", "act")
_EPISODE = ("episode", "episode_id", "episode_index", "eps_id")
_ENDINGS = ("terminated", "truncated", "termination", "truncation", "terminal", "timeout", "done")
_KNOWN = re.compile(rf"(?i)\s*({'|'.join(_OBSERVATION + _ACTION + _EPISODE + _ENDINGS)})")
_BLOCK = 100  # So many rows stand for an episode in a file that marks none.


class ParquetSource(Source):
    """A table with a row for each step."""

    def __init__(self, path: Path, name: str) -> None:
        """`name` is what messages call the file."""
        self._path, self._name = path, name
        with self._open() as file:
            self.total_steps = file.metadata.num_rows
            header = (file.schema_arrow.metadata or {}).get(METADATA_KEY)
        if header is not None:
            stored = parse_versioned(header, FORMAT, name)
            try:
                self.spaces = Spaces.from_json({**stored["spaces"]})
                self.keys = dict(stored["keys"])
            except (LookupError, TypeError, ValueError, AssertionError, MemoryError):
                raise BadInput(f"The metadata of {name} is damaged.") from None

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with pq.ParquetFile(self._path, buffer_size=2**20, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = printable(error).rstrip(".")
            raise BadInput(f"{self._name} cannot be read as a Parquet file: {cause}.") from None

    def read(self, spaces: Spaces) -> Iterator[Steps]:
        episodes, first = _EpisodeNumbers(), 0
        with self._open() as file:
            names = file.schema_arrow.names
            wanted = list(dict.fromkeys(filter(_KNOWN.match, names))) or names[:1]
            for batch in file.iter_batches(chunk_steps(spaces), columns=wanted, use_threads=False):
                rows = _Rows(batch, self._name, first, names)
                masks = rows.column([MASK_KEY]) if spaces.masked else None
                yield Steps(
                    rows.values(_OBSERVATION, spaces.observation.space),
                    rows.values(_ACTION, spaces.action.space),
                    None if masks is None else rows.numbers(*masks),
                    episodes.of(rows),
                    rows.place,
                )
                first += rows.count


class _Rows:
    """Some rows of a file, in which a struct's fields are columns such as `observation.goal`."""

    def __init__(self, batch: Any, file: str, first: int, all_names: Sequence[str]) -> None:
        table = pa.Table.from_batches([batch])
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        self._columns = list(zip(map(str.strip, table.column_names), table.columns, strict=True))
        self._file, self._all_names = file, all_names
        self.first, self.count = first, batch.num_rows

    def place(self, row: int) -> str:
        """Name a row, counting from 1."""
        return f"{self._file}, row {self.first + row + 1:,}"

    def column(self, names: Sequence[str], path: KeyPath = ()) -> tuple[str, Any] | None:
        """Return the name and the values of a field, under the first of `names` that has it."""
        for name in names:
            found = [pair for pair in self._columns if re.fullmatch(_pattern(name, path), pair[0])]
            if len(found) > 1:
                both = " and ".join(printable(each) for each, _ in found[:2])
                raise BadInput(f"{self._file} has the columns {both}. Keep one of them.")
            if found:
                return found[0][0], found[0][1].combine_chunks()
        return None

    def values(self, names: Sequence[str], space: Space) -> Any:
        """Return the batch of observations or of actions, nested as the space is."""
        fields = (self._field(names, path, leaf.shape or ()) for path, leaf in leaves(space))
        return assemble(space, fields)

    def _field(self, names: Sequence[str], path: KeyPath, shape: tuple[int, ...]) -> Array:
        field = field_name(names[0], path)
        found = (self._find(name, path) for name in names)
        if (values := next((each for each in found if each is not None), None)) is None:
            name = ".".join(map(str, (names[0], *path)))
            raise BadInput(
                f"{self._file} has no {field}: give it a column {name}, or {name}_0, {name}_1 and "
                f"so on. Its columns are {printable(', '.join(self._all_names))}."
            )
        given = squeezed_shape(values.shape[1:])
        if given != squeezed_shape(shape) and given != (math.prod(shape),):
            raise BadInput(
                f"{self.place(0)}: the {field} has the shape {values.shape[1:]}, where this "
                f"environment's has {shape}."
            )
        return values.reshape(self.count, *shape)

    def _find(self, name: str, path: KeyPath) -> Array | None:
        if whole := self.column([name], path):
            return self.numbers(*whole)
        pattern = re.compile(_pattern(name, path) + r"[._ \[]?(\d{1,9})\]?")
        matches = ((pattern.fullmatch(pair[0]), pair) for pair in self._columns)
        if parts := sorted(((int(m[1]), pair) for m, pair in matches if m), key=lambda p: p[0]):
            start = min(parts[0][0], 1)
            if [number for number, _ in parts] != list(range(start, start + len(parts))):
                listed = printable(", ".join(pair[0] for _, pair in parts))
                raise BadInput(f"{self._file} skips or repeats a number among {listed}.")
            columns = [self.numbers(each, column.combine_chunks()) for _, (each, column) in parts]
            return np.concatenate([column.reshape(self.count, -1) for column in columns], axis=1)
        # pandas writes a tuple as a list.
        if path and isinstance(path[-1], int) and (outer := self.column([name], path[:-1])):
            listed_parts = self.numbers(*outer)
            if listed_parts.ndim > 1 and listed_parts.shape[1] > path[-1]:
                return listed_parts[:, path[-1]]
        return None

    def numbers(self, name: str, column: Any) -> Array:
        """Return a column of numbers, or of lists of them to any depth, as one array."""
        name, shape = printable(name), list[int]()
        while True:
            if column.null_count:
                row = pc.index(column.is_null(), True).as_py() // math.prod(shape)
                raise BadInput(f"{self.place(row)}: {name} lacks a value, or holds NaN.")
            if isinstance(column, pa.ExtensionArray):
                column = column.storage
            elif isinstance(column, pa.DictionaryArray):
                column = column.dictionary_decode()
            elif hasattr(column, "value_lengths"):
                lengths = column.value_lengths().to_numpy()
                for odd in np.flatnonzero((lengths != lengths[0]) | (lengths == 0))[:1]:
                    where = self.place(odd // math.prod(shape))
                    others = f", and earlier ones have {lengths[0]}" if odd else ""
                    raise BadInput(f"{where}: a list in {name} has {lengths[odd]} items{others}.")
                shape.append(int(lengths[0]))
                column = column.flatten()
            else:
                break
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        values: Array = column.to_numpy(zero_copy_only=False)
        if values.dtype.kind not in "biuf":
            example = printable(repr(values[0]), 60)
            raise BadInput(f"{self.place(0)}: {name} should hold numbers, and not {example}.")
        return values.reshape(self.count, *shape)


def _pattern(name: str, path: KeyPath) -> str:
    return f"(?i:{name}s?)" + "".join(f"[._/]{re.escape(str(key))}" for key in path)


class _EpisodeNumbers:
    """The episode of each row: by its id, or else by the flags that end one, or by blocks."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._ended = 0

    def of(self, rows: _Rows) -> Array:
        if ids := rows.column(_EPISODE):
            encoded = ids[1].cast(pa.string()).dictionary_encode(null_encoding="encode")
            known = self._numbers
            numbers = [known.setdefault(each, len(known)) for each in encoded.dictionary.tolist()]
            return np.asarray(np.array(numbers)[encoded.indices.to_numpy()])
        if flags := [column for name in _ENDINGS if (column := rows.column([name]))]:
            ends = np.hstack([rows.numbers(*each).reshape(rows.count, -1) for each in flags]).any(1)
            self._ended += int(ends.sum())
            return np.asarray(self._ended - np.flip(np.flip(ends).cumsum()))
        return np.arange(rows.first, rows.first + rows.count) // _BLOCK
