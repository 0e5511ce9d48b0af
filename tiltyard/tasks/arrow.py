"""Data sets of Hugging Face's `datasets` library as tables of rows, and as files that a run keeps.

The library is slow to import, so it is imported only once one of its data sets is to be read.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.large_tables import Table
from tiltyard.core.mapped import Mapped, is_large
from tiltyard.core.payloads import Array
from tiltyard.core.references import KEPT_DATASET
from tiltyard.core.start_up import report
from tiltyard.core.tables import data_files, make_row

Splits = dict[str, Any]  # Each is a `datasets.Dataset`. One that stands alone has the name "".

KEPT_FORMAT = 1
_SAVED_MARKS = (("dataset_dict.json",), ("state.json", "dataset_info.json"))
_KEPT_PART = re.compile(r"dataset-[0-9a-f]{16}\.arrow")
_BATCH_BYTES, _MOST_BATCH_ROWS = 8_000_000, 10_000


def import_datasets() -> Any:
    """Return the library, or say how to install it."""
    require_extra("text", "datasets")
    import datasets

    return datasets


def is_saved(path: Path) -> bool:
    """Say whether this is a run's kept data set, or a saved one's folder with no plain data."""
    return bool(KEPT_DATASET.fullmatch(path.name)) or (has_saved(path) and not data_files(path))


def has_saved(path: Path) -> bool:
    """Say whether `save_to_disk` has written a data set in this folder."""
    is_marked = any(all((path / name).is_file() for name in marks) for marks in _SAVED_MARKS)
    # A folder may keep such marks beside files that were exported from it.
    return is_marked and any(next(path.glob(files), None) for files in ("*.arrow", "*/*.arrow"))


def open_saved(path: Path) -> Splits:
    """Memory-map what `is_saved` has recognised."""
    datasets = import_datasets()
    with explaining(f"The data set {path} cannot be read"):
        if path.is_dir():
            return splits_of(datasets.load_from_disk(str(path), keep_in_memory=False), str(path))
        files = kept_parts(path).items()
        return {name: datasets.Dataset.from_file(str(path.with_name(file))) for name, file in files}


@contextmanager
def explaining(problem: str) -> Iterator[None]:
    """Turn an error of the library's, which has a great many kinds, into one message."""
    try:
        yield
    except (BadInput, MemoryError):
        raise
    except Exception as error:
        causes = (" ".join(str(one).split())[:400] for one in (error, error.__cause__) if one)
        cause = ": ".join(text.rstrip(".") for text in causes)
        raise BadInput(f"{problem}. {type(error).__name__}: {cause}.") from None


def splits_of(data: Any, source: str) -> Splits:
    """Return each split of a `Dataset` or a `DatasetDict`, with plain Python values in its rows."""
    splits = dict(data) if isinstance(data, Mapping) else {"": data}
    return {str(name): _unformatted(split, source) for name, split in splits.items()}


def _unformatted(data: Any, source: str) -> Any:
    if not isinstance(data, import_datasets().Dataset):
        raise BadInput(
            f"{source} is a streaming data set, which cannot be split, shuffled or resumed. Load "
            "it without streaming=True, or store a part with "
            "Dataset.from_generator(lambda: iter(stream.take(N)))."
        )
    if data.format["type"] == "custom":
        raise BadInput(
            f"{source} has a transform, which a run cannot store. Apply it with map, in place of "
            "with_transform or set_transform."
        )
    shown = data.format["columns"]
    hides_some = not data.format["output_all_columns"] and set(shown) != set(data.column_names)
    data = data.with_format(None)
    data = data.select_columns(shown) if hides_some else data
    for name, feature in data.features.items():
        for leaf in _leaves(feature):
            if hasattr(leaf, "embed_storage"):  # Only files have it: images, sounds and the like.
                raise BadInput(
                    f"The column {name} of {source} holds {type(leaf).__name__} files, and a run "
                    f"reads only text. If the rows need none, use remove_columns({name!r})."
                )
    return data


def _leaves(feature: Any) -> Iterator[Any]:
    if isinstance(feature, Mapping):
        for inner in feature.values():
            yield from _leaves(inner)
    elif hasattr(feature, "feature"):
        yield from _leaves(feature.feature)
    else:
        yield feature


def as_table(data: Any, source: str) -> Table:
    """Return the rows of one split. Those of a large one are read as they are needed."""
    is_padded = any("struct<" in str(field.type) for field in data.data.schema)
    labelled = {
        name: feature
        for name, feature in data.features.items()
        if any(hasattr(leaf, "int2str") for leaf in _leaves(feature))
    }

    def read(numbers: Array) -> list[Any]:
        first, span = int(numbers.min()), int(np.ptp(numbers)) + 1
        is_dense = span <= 2 * len(numbers)  # One slice is far quicker than a row at a time.
        with explaining(f"{source} cannot be read from row {first + 1} on"):
            columns = data[first : first + span] if is_dense else data[numbers.tolist()]
        rows = []
        for index, number in enumerate(numbers.tolist()):
            at = number - first if is_dense else index
            values = {name: column[at] for name, column in columns.items()}
            values |= {name: _with_names(values[name], kind) for name, kind in labelled.items()}
            rows.append(make_row(values, f"{source}, row {number + 1}", is_padded=is_padded))
        return rows

    with explaining(f"{source} cannot be read"):
        rows = Mapped(read, _filled_rows(data))
    names = [name.strip("\ufeff").strip() for name in data.column_names]
    return Table(rows if is_large(len(data) * _row_bytes(data)) else list(rows), names)


def _with_names(value: Any, feature: Any) -> Any:
    """A `ClassLabel` stores the number of its name, or -1 for none."""
    if value is None:
        return None
    if isinstance(feature, Mapping):
        return {key: _with_names(item, feature[key]) for key, item in value.items()}
    if hasattr(feature, "feature"):
        return [_with_names(item, feature.feature) for item in value]
    if hasattr(feature, "int2str"):
        return feature.names[value] if 0 <= value < len(feature.names) else None
    return value


def _row_bytes(data: Any) -> int:
    return 1 + int(data.data.nbytes) // max(1, int(data.data.num_rows))


def _batches(data: Any) -> Iterator[Any]:
    rows = min(_MOST_BATCH_ROWS, max(1, _BATCH_BYTES // _row_bytes(data)))
    yield from data.with_format("arrow").iter(rows)


def _filled_rows(data: Any) -> Array:
    """Return the numbers of the rows that are not blank, since those of a file are skipped too."""
    import pyarrow as pa
    import pyarrow.compute as pc

    filled = [np.zeros(0, bool)]
    for batch in _batches(data):
        filled.append(np.zeros(len(batch), bool))
        for column in batch.columns:
            is_filled = column.is_valid()
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                is_space = pc.or_(pc.utf8_is_space(column), pc.equal(column, ""))
                is_filled = pc.invert(is_space).fill_null(False)
            filled[-1] |= is_filled.to_numpy()
            if filled[-1].all():
                break
    return np.flatnonzero(np.concatenate(filled))


def keep(data: Any, folder: Path, source: str) -> Path:
    """Write a data set into a run's folder, and return the file that lists its splits.

    Each file is named by its content, so the same data set is stored once under one name.
    """
    report(f"Saving {source} in the run's folder")
    files = {name: _keep_split(split, folder) for name, split in splits_of(data, source).items()}
    listing = json.dumps({"format": KEPT_FORMAT, "splits": files}, indent=1).encode()
    partial = folder / ".dataset.partial"
    partial.write_bytes(listing)
    return partial.replace(folder / f"dataset-{hashlib.sha256(listing).hexdigest()[:16]}.json")


def _keep_split(data: Any, folder: Path) -> str:
    import pyarrow as pa

    partial = folder / ".dataset.partial"
    try:
        with partial.open("wb") as file, pa.ipc.new_stream(file, data.features.arrow_schema) as out:
            for batch in _batches(data):
                out.write_table(batch.combine_chunks())
        with partial.open("rb") as written:
            name = f"dataset-{hashlib.file_digest(written, 'sha256').hexdigest()[:16]}.arrow"
        return partial.replace(folder / name).name
    finally:
        partial.unlink(missing_ok=True)


def kept_parts(listing: Path) -> dict[str, str]:
    """Return the name of each split's file, which lies beside the listing that `keep` wrote."""
    try:
        stored = json.loads(listing.read_bytes())
        is_newer = stored["format"] > KEPT_FORMAT
        if not is_newer and all(map(_KEPT_PART.fullmatch, stored["splits"].values())):
            return dict(stored["splits"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        is_newer = False
    if is_newer:
        raise BadInput(f"{listing} has format {stored['format']}, and needs a newer Tiltyard.")
    raise BadInput(f"{listing}, the run's copy of its data set, is damaged or missing.")
