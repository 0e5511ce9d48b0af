"""Passages from the rows of a table, from JSON of any shape, and from Open5e's creatures."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tiltyard.monsters.arena.open5e import Creature
from tiltyard.monsters.lore.passages import Passage, passages_of, section_of
from tiltyard.monsters.lore.words import spoken

_SUBJECTS = ("species", "creature", "monster", "name", "subject", "title")
_HEADINGS = ("section", "category", "kind", "topic", "heading")
_NAMING = _SUBJECTS, _HEADINGS
_TEXTS = ("text", "description", "desc", "lore", "body", "content", "passage", "notes")
_OF_AN_ENCOUNTER = ("outcome", "result", "winner", "encounter")
COLUMNS = (*_SUBJECTS, *_HEADINGS, *_TEXTS, *_OF_AN_ENCOUNTER)
_LONGEST_FIGURE = 40  # characters of a cell that is told with the row's other short ones
_MOST_CELLS = 32  # of a row, that are kept as the context of each


def record_passages(
    row: Mapping[str, Any], place: str, file_name: str, above: Sequence[str] = ()
) -> Iterator[Passage]:
    """A column's name heads its cell. A row with an outcome is one logged encounter.

    A passage's context is its row, as `COLUMN: CELL`. That of a single cell ends with `COLUMN:`.
    """
    cells = {spoken(str(name)): cell for name, cell in row.items() if _text(cell)}
    named = [[name for name in names if _is_name(cells.get(name))][:1] for names in _NAMING]
    trail = [*above, *(_text(cells.pop(name)) for names in named for name in names)]
    file_name = "" if named[0] and section_of([file_name]) != "encounters" else file_name
    if cells.keys() & _OF_AN_ENCOUNTER:
        yield from passages_of(trail, _listed(cells), "encounter", place, file_name)
        return
    figures, columns = {}, {spoken(str(name)): _column(name) for name in row}
    whole = [
        (_column(name), textwrap.shorten(_text(cell)[:400], 200))
        for name, cell in islice(row.items(), _MOST_CELLS)
        if _text(cell)
    ]
    for name, cell in cells.items():
        heading = [] if name in _TEXTS else [name]
        for item in cell if isinstance(cell, list) else [cell]:
            if isinstance(item, Mapping):
                yield from record_passages(item, place, file_name, [*trail, *heading])
            elif is_figure(name, _text(item)):
                figures[name] = cell
            else:
                others = [f"{one}: {text}" for one, text in whole if one != columns[name]]
                where = place, file_name, [*others, f"{columns[name]}:"]
                yield from passages_of([*trail, *heading], _text(item), "record", *where)
    context = [f"{column}: {text}" for column, text in whole]
    yield from passages_of(trail, _listed(figures), "record", place, file_name, context)


def is_figure(column: str, cell: str) -> bool:
    """Tell whether a cell is told with its row's other short ones, and not by itself."""
    is_prose = spoken(column) in _TEXTS or section_of([column]) or cell.endswith(".")
    return len(cell) <= _LONGEST_FIGURE and not is_prose


def _column(name: Any) -> str:
    return str(name).replace(":", " ").replace("_", " ").strip()[:80]


def fight_passages(row: Mapping[str, Any], place: str, file_name: str) -> Iterator[Passage]:
    """A line of the runtime's telemetry, without who played or how fast it ran."""
    state = row["state"] if isinstance(row.get("state"), Mapping) else {}
    usual = {
        spoken(str(name).replace(".", " ")): round(mean, 1)
        for name, mean in state.items()
        if isinstance(mean, int | float) and round(mean, 1) and not str(name).startswith("self.")
    }
    told = {name: row.get(name) for name in ("species", "outcome", "seconds", "level", "rating")}
    yield from record_passages(told | {"mostly": row.get("intent")} | usual, place, file_name)


def _is_name(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) <= 200


def _text(cell: Any) -> str:
    if isinstance(cell, list):
        return ", ".join(filter(None, map(_text, cell)))
    if isinstance(cell, Mapping):
        return _listed(cell).rstrip(".")
    if isinstance(cell, str):
        return cell.strip()
    return "" if cell is None else _figure(cell)


def _figure(cell: Any) -> str:
    return json.dumps(cell) if isinstance(cell, int | float) else str(cell)


def _listed(cells: Mapping[str, Any]) -> str:
    told = "; ".join(f"{name}: {_text(cell).rstrip('.')}" for name, cell in cells.items())
    return told and f"{told}."


def creature_passages(creature: Creature) -> Iterator[Passage]:
    name, place = creature.name, f"Open5e, {creature.document}, {creature.name}"
    speeds = {way: getattr(creature, way) for way in ("walk", "fly", "swim", "burrow", "climb")}
    moving = ", ".join(f"{way} {feet:g} ft" for way, feet in speeds.items() if feet) or "none"
    outline = f"Type: {creature.type}; hit points: {creature.hit_points:g}; speed: {moving}."
    yield from passages_of([name], outline, "stat block", place)
    for heading, state, kinds in (
        ("Weaknesses", "vulnerable", creature.damage_vulnerabilities),
        ("Resistances", "resistant", creature.damage_resistances),
        ("Resistances", "immune", creature.damage_immunities + creature.condition_immunities),
    ):
        if kinds:
            text = f"The {name.lower()} is {state} to: {', '.join(kinds)}."
            yield from passages_of([name, heading], text, "stat block", place)
    for kind, entries in (("Traits", creature.traits), ("Actions", creature.actions)):
        for entry in entries:
            yield from passages_of([name, kind, entry.name], entry.desc, "stat block", place)
