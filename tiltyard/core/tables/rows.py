"""A row, and what holds for it in every format."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.tables import limits

_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class Row:
    values: dict[str, Any]
    place: str  # for messages: "data.jsonl, line 7"
    # Whether each nested object has the keys of all its kind, as nulls. Parquet's have.
    is_padded: bool = field(default=False, compare=False)


def column_name(text: str) -> str:
    return text.replace("\ufeff", "").strip()


def count_known(names: Iterable[str], known: Collection[str]) -> int:
    return len({column_name(name).lower() for name in names}.intersection(known))


def refuse_repeats(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BadInput(f"{place}, has the column {name!r} more than once.")


def is_blank(cells: Iterable[object]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def checked_row(record: object, place: str, *, is_padded: bool = False) -> Row:
    if not isinstance(record, dict):
        raise BadInput(f'{place}, is not an object such as {{"column": "value"}}: {record!r:.60}')
    _check_contents(record, place, depth=1)
    values = {column_name(name): value for name, value in record.items()}
    if len(values) < len(record):
        refuse_repeats(map(column_name, record), place)
    return Row(values, place, is_padded)


def _check_contents(container: dict[str, Any] | list[Any], place: str, depth: int) -> None:
    if depth > limits.MAX_DEPTH:
        raise limits.too_deep(place)
    for item in (*container, *container.values()) if isinstance(container, dict) else container:
        if isinstance(item, str):
            if not item.isascii() and (half := _SURROGATE.search(item)):
                raise BadInput(f"{place}, has half a character, the lone surrogate {half[0]!a}.")
        elif isinstance(item, (dict, list)):
            _check_contents(item, place, depth + 1)
