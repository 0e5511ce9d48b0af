"""Rows from Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.tables.limits import check_size
from tiltyard.core.tables.rows import Row, checked_row, refuse_repeats

_BATCH_ROWS = 256


def parquet_extent(path: Path) -> tuple[int, int]:
    """Uncompressed bytes and rows, by the file's footer."""
    with _opened(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return sum(group.total_byte_size for group in groups), file.metadata.num_rows


def parquet_rows(path: Path) -> Iterator[Row]:
    for number, record in enumerate(_records(path), start=1):
        yield checked_row(record, f"{path}, row {number}", is_padded=True)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with _opened(path) as file:
        refuse_repeats(file.schema_arrow.names, f"{path}, in its schema")
        size = 0
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            size += batch.nbytes  # the footer counts a repeated value only once
            check_size(path, size=size)
            yield from batch.to_pylist(maps_as_pydicts="strict")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import, and most runs read no Parquet

    try:
        with path.open("rb") as file:
            yield pyarrow.parquet.ParquetFile(file)
    except BadInput:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise BadInput(f"Damaged Parquet in {path}: {cause}.") from None
