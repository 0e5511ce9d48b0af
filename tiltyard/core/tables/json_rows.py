"""Rows from JSON Lines, and from the shapes in which JSON holds a table."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.tables.json_text import JsonCursor
from tiltyard.core.tables.limits import check_size
from tiltyard.core.tables.rows import Row, checked_row, count_known


def json_rows(text: str, path: Path, known: Collection[str]) -> Iterator[Row]:
    check_size(path, rows=text.count("\n{"))  # spares parsing JSON Lines that are too many
    return (checked_row(record, place) for record, place in _records(text, path, known))


def _records(text: str, path: Path, known: Collection[str]) -> Iterable[tuple[Any, str]]:
    cursor = JsonCursor(text, path)
    if path.suffix.lower() != ".json" or cursor.next_character != "{":
        return cursor.rows()
    document, place = next(cursor.rows())
    if cursor.next_character:
        return JsonCursor(text, path).rows()
    if not _richer_arrays(document, known) and (columns := _columns(document, place)):
        check_size(path, rows=len(columns[0]))
        rows = (dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True))
        return ((row, f"{path}, row {number}") for number, row in enumerate(rows, start=1))
    if (key := _wrapped(document, place, known)) is None:
        return [(document, place)]
    cursor = JsonCursor(text, path)
    cursor.enter(key)
    return cursor.items()


def _holds_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _richer_arrays(document: dict[str, Any], known: Collection[str]) -> list[str]:
    """The keys of arrays whose objects have more known columns than the document itself."""
    outside = count_known(document, known)
    firsts = {key: value[0] for key, value in document.items() if _holds_objects(value)}
    return [key for key, first in firsts.items() if count_known(first, known) > outside]


def _columns(document: dict[str, Any], place: str) -> list[list[Any]]:
    """The columns of an object that holds nothing else, or none."""
    columns = list(document.values())
    if not all(isinstance(one, list) for one in columns) or all(map(_holds_objects, columns)):
        return []
    if len(set(map(len, columns))) == 1:
        return columns
    if any(map(_holds_objects, columns)):
        return []
    lengths = ", ".join(f"{name} has {len(column)}" for name, column in document.items())
    raise BadInput(f"{place}, has columns of unequal length: {lengths:.200}.")


def _wrapped(document: dict[str, Any], place: str, known: Collection[str]) -> str | None:
    """The key that holds the rows, unless the object is itself a row, say with chat messages."""
    keys = _richer_arrays(document, known)
    if not keys and not count_known(document, known):
        keys = [key for key, value in document.items() if _holds_objects(value)]
    if len(keys) > 1:
        raise BadInput(f"{place}, holds several tables: {', '.join(keys):.200}. Keep one a file.")
    return keys[0] if keys else None
