"""A run's `samples.parquet`, which has a row for each training completion that was saved.

It is one file of bounded size that is replaced whole, so a kill cannot tear it and S3 needs no
appending. When it is full, every other update goes, and it always keeps the first and the newest.
pyarrow is imported on first use, since most runs have no samples.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.samples import Sample, SampleGroup
from tiltyard.runs.files import parse_versioned, to_json, write_atomically

FORMAT = 1
SAMPLES_FILE = "samples.parquet"
_METADATA = b"tiltyard"
_REST_SECONDS, _REST_FACTOR = 5.0, 100  # Writes are so far apart, or so many times their length.

_GROUP_COLUMNS = {
    "prompt": "string",
    "step": "int32",
    "expected": "string",
    "dropped": "bool",
    "prompt_tokens": "int32",
}
_SAMPLE_COLUMNS = {
    "completion": "string",
    "reward": "double",
    "advantage": "double",
    "cut_off": "bool",
    "tokens": "int32",
    "thought_tokens": "int32",
    "turns": "int32",
}
_EXTRA = "extra/"  # A column with this prefix has text that a reward logged.
# Each score adds a column of doubles, under the name of its metric.
COLUMNS = {"update": "int64", "group": "int32"} | _GROUP_COLUMNS | _SAMPLE_COLUMNS


class SamplesConfig(Section):
    """The keys `samples.*`, which say how much of what the model writes is saved."""

    groups: int = Field(4, ge=0, le=256)  # of each update
    max_mb: float = Field(16, gt=0, le=1024)  # of the whole run, before compression


class SavedSamples:
    """The samples that a run has saved, as they were when the file was read."""

    def __init__(self, path: Path, source: object = None) -> None:
        """Read the file, or raise `BadInput`, which calls it `source`."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        source = source or path
        damaged = BadInput(f"{source} is damaged. Remove it.")
        try:
            content = pa.BufferReader(path.read_bytes())
            with pq.ParquetFile(content, page_checksum_verification=True) as file:
                stored = (file.schema_arrow.metadata or {}).get(_METADATA, b"")
                self.every: int = parse_versioned(stored, FORMAT, source, damaged)["every"]
                self.table = file.read(use_threads=False)
            self.table.validate(full=True)
        except (pa.ArrowException, OSError, KeyError, UnicodeError):
            raise damaged from None
        if not COLUMNS.keys() <= set(self.table.column_names):
            raise damaged
        self._row_updates = self.table["update"].to_numpy()
        self.updates: list[int] = np.unique(self._row_updates).tolist()

    def groups(self, update: int) -> list[SampleGroup]:
        """Return the groups of one update, which are none unless it is among `updates`."""
        first, end = self._row_updates.searchsorted([update, update + 1])
        rows = self.table.slice(first, end - first).to_pylist()
        return [_group_of(list(group)) for _, group in groupby(rows, itemgetter("group"))]


class SampleWriter:
    """Gathers a run's samples in memory, and replaces the file now and then."""

    def __init__(self, path: Path, max_mb: float, last_update: int, source: object = None) -> None:
        """Go on from `last_update`. The rows of any later one are removed from the file at once."""
        self._path, self._max_bytes = path, max_mb * 2**20
        self._table: Any = None
        self._every = 1  # The updates 1, 1 + every, 1 + 2 * every and so on are kept.
        self._added: list[tuple[int, Sequence[SampleGroup]]] = []
        self._due, self._is_behind = 0.0, False
        if not path.exists():
            return
        saved = SavedSamples(path, source)
        kept = saved.table.filter(saved.table["update"].to_numpy() <= last_update)
        if not len(kept):
            path.unlink()
            return
        self._table, self._every = kept, saved.every
        if len(kept) < len(saved.table):
            self._replace_file()

    def add(self, update: int, groups: Sequence[SampleGroup]) -> None:
        """Take the groups of the newest update."""
        if groups:
            self._added.append((update, groups))
            self._is_behind = True

    @property
    def is_due(self) -> bool:
        """Whether it is time to write. Writes that are slow come less often."""
        return time.monotonic() >= self._due

    def write(self) -> None:
        """Write what was added. If the disk refuses, the next write makes up for it."""
        if not self._is_behind:
            return
        import pyarrow as pa

        rows = [row for added in self._added for row in _rows_of(*added)]
        tables = [table for table in (self._table, _table_of(rows)) if table is not None]
        began = time.monotonic()  # From here on, the work grows with the file.
        self._table = self._thinned(pa.concat_tables(tables, promote_options="default"))
        self._added.clear()
        try:
            self._replace_file()
            self._is_behind = False
        finally:
            now = time.monotonic()
            self._due = now + max(_REST_SECONDS, _REST_FACTOR * (now - began))

    def _thinned(self, table: Any) -> Any:
        """Keep evenly spaced updates that fit, with the first and the newest whatever they take."""
        updates = table["update"].to_numpy()
        is_end = np.isin(updates, updates[[0, -1]])
        while True:
            is_kept = is_end | ((updates - 1) % self._every == 0)
            kept = table.filter(is_kept).combine_chunks()
            if kept.nbytes <= self._max_bytes or np.array_equal(is_kept, is_end):
                return kept
            self._every *= 2

    def _replace_file(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        metadata = {_METADATA: to_json({"format": FORMAT, "every": self._every})}
        table, content = self._table.replace_schema_metadata(metadata), pa.BufferOutputStream()
        pq.write_table(table, content, compression="zstd", write_page_checksum=True)
        write_atomically(self._path, content.getvalue().to_pybytes())


def _rows_of(update: int, groups: Sequence[SampleGroup]) -> Iterator[dict[str, Any]]:
    for number, group in enumerate(groups):
        shared = {name: getattr(group, name) for name in _GROUP_COLUMNS}
        shared |= {"update": update, "group": number}
        for sample in group.samples:
            yield {**sample.scores, **sample.extras, **shared} | {
                name: getattr(sample, name) for name in _SAMPLE_COLUMNS
            }


def _table_of(rows: list[dict[str, Any]]) -> Any:
    import pyarrow as pa

    names = (name for row in rows for name in row if name not in COLUMNS)
    added = {name: "string" if name.startswith(_EXTRA) else "double" for name in names}
    return pa.Table.from_pylist(rows, pa.schema((COLUMNS | added).items()))


def _group_of(rows: list[dict[str, Any]]) -> SampleGroup:
    texts = [name for name in rows[0] if name.startswith(_EXTRA)]
    scores = [name for name in rows[0] if name not in COLUMNS and name not in texts]
    samples = [
        Sample(
            **{name: row[name] for name in _SAMPLE_COLUMNS},
            scores={name: row[name] for name in scores},
            extras={name: row[name] for name in texts if row[name] is not None},
        )
        for row in rows
    ]
    return SampleGroup(**{name: rows[0][name] for name in _GROUP_COLUMNS}, samples=samples)
