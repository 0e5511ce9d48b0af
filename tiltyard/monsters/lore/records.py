"""Passages from the rows of a table, from JSON of any shape, and from Open5e's creatures."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tiltyard.monsters.arena.open5e import Creature
from tiltyard.monsters.lore.english import split_name
from tiltyard.monsters.lore.passages import Passage, chunk_text, section_of

_SUBJECTS = ("species", "creature", "monster", "name", "subject", "title")
_HEADINGS = ("section", "category", "kind", "topic", "heading")
_TITLE_COLUMNS = _SUBJECTS, _HEADINGS
_TEXTS = ("text", "description", "desc", "lore", "body", "content", "passage", "notes")
_ENCOUNTER_COLUMNS = ("outcome", "result", "winner", "encounter")
COLUMNS = (*_SUBJECTS, *_HEADINGS, *_TEXTS, *_ENCOUNTER_COLUMNS)
_MAX_SHORT_CELL = 40  # characters
_MAX_CONTEXT_CELLS = 32  # A row's further cells are left out of the context.


def record_passages(
    row: Mapping[str, Any], place: str, file_name: str, above: Sequence[str] = ()
) -> Iterator[Passage]:
    """Yield a passage for each long cell, and one for all of the short cells together.

    A column's name heads its cell. A row with an outcome is one logged encounter. A passage's
    context is its row, as `COLUMN: CELL`. That of a single cell ends with `COLUMN:`.
    """
    cells = {split_name(str(name)): cell for name, cell in row.items() if _text(cell)}
    named = [[name for name in names if _is_name(cells.get(name))][:1] for names in _TITLE_COLUMNS]
    trail = [*above, *(_text(cells.pop(name)) for names in named for name in names)]
    file_name = "" if named[0] and section_of([file_name]) != "encounters" else file_name
    if cells.keys() & _ENCOUNTER_COLUMNS:
        yield from chunk_text(trail, _join_cells(cells), "encounter", place, file_name)
        return
    short, columns = {}, {split_name(str(name)): _column_name(name) for name in row}
    whole = [
        (_column_name(name), textwrap.shorten(_text(cell)[:400], 200))
        for name, cell in islice(row.items(), _MAX_CONTEXT_CELLS)
        if _text(cell)
    ]
    for name, cell in cells.items():
        heading = [] if name in _TEXTS else [name]
        for item in cell if isinstance(cell, list) else [cell]:
            if isinstance(item, Mapping):
                yield from record_passages(item, place, file_name, [*trail, *heading])
            elif is_short_cell(name, _text(item)):
                short[name] = cell
            else:
                others = [f"{key}: {text}" for key, text in whole if key != columns[name]]
                where = place, file_name, [*others, f"{columns[name]}:"]
                yield from chunk_text([*trail, *heading], _text(item), "record", *where)
    context = [f"{column}: {text}" for column, text in whole]
    yield from chunk_text(trail, _join_cells(short), "record", place, file_name, context)


def telemetry_passages(row: Mapping[str, Any], place: str, file_name: str) -> Iterator[Passage]:
    """Yield the encounter in a line of telemetry, without who played or how fast it ran."""
    state = row["state"] if isinstance(row.get("state"), Mapping) else {}
    means = {
        split_name(str(name).replace(".", " ")): round(mean, 1)
        for name, mean in state.items()
        if isinstance(mean, int | float) and round(mean, 1) and not str(name).startswith("self.")
    }
    summary = {name: row.get(name) for name in ("species", "outcome", "seconds", "level", "rating")}
    yield from record_passages(summary | {"mostly": row.get("intent")} | means, place, file_name)


def creature_passages(creature: Creature) -> Iterator[Passage]:
    """Yield an Open5e creature's figures, weaknesses, resistances, traits and actions."""
    name, place = creature.name, f"Open5e, {creature.document}, {creature.name}"
    speeds = {way: getattr(creature, way) for way in ("walk", "fly", "swim", "burrow", "climb")}
    moving = ", ".join(f"{way} {feet:g} ft" for way, feet in speeds.items() if feet) or "none"
    outline = f"Type: {creature.type}; hit points: {creature.hit_points:g}; speed: {moving}."
    yield from chunk_text([name], outline, "stat block", place)
    for heading, state, kinds in (
        ("Weaknesses", "vulnerable", creature.damage_vulnerabilities),
        ("Resistances", "resistant", creature.damage_resistances),
        ("Resistances", "immune", creature.damage_immunities + creature.condition_immunities),
    ):
        if kinds:
            text = f"The {name.lower()} is {state} to: {', '.join(kinds)}."
            yield from chunk_text([name, heading], text, "stat block", place)
    for kind, entries in (("Traits", creature.traits), ("Actions", creature.actions)):
        for entry in entries:
            yield from chunk_text([name, kind, entry.name], entry.desc, "stat block", place)


def is_short_cell(column: str, cell: str) -> bool:
    """Tell whether a cell shares one passage with its row's other short cells."""
    is_prose = split_name(column) in _TEXTS or section_of([column]) or cell.endswith(".")
    return len(cell) <= _MAX_SHORT_CELL and not is_prose


def _column_name(name: Any) -> str:
    return str(name).replace(":", " ").replace("_", " ").strip()[:80]


def _is_name(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) <= 200


def _text(cell: Any) -> str:
    if isinstance(cell, list):
        return ", ".join(filter(None, map(_text, cell)))
    if isinstance(cell, Mapping):
        return _join_cells(cell).rstrip(".")
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, int | float):
        return json.dumps(cell)
    return "" if cell is None else str(cell)


def _join_cells(cells: Mapping[str, Any]) -> str:
    line = "; ".join(f"{name}: {_text(cell).rstrip('.')}" for name, cell in cells.items())
    return line and f"{line}."
