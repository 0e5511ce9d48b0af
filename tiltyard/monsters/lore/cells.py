"""Finds the cells of a table's row that may tell of a deed, and labels each with its row."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tiltyard.monsters.lore.english import DENYING
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.labels import NEUTRAL, Label
from tiltyard.monsters.lore.passages import Passage, section_of, topic_of
from tiltyard.monsters.lore.records import is_figure
from tiltyard.monsters.lore.signs import answer_as_lead_in
from tiltyard.monsters.lore.words import stem_set, tokens

Role = Literal["deed", "condition", "answer", "species", "figure", "other"]

_UNNAMED = re.compile(r"column \d+")
_WHEN = stem_set(
    "when if while situation condition trigger state circumstance context phase stage mode stance"
)
_BESIDE_WHEN = _WHEN | NEUTRAL | stem_set("only never not use used avoid often frequency")
_DOING = NEUTRAL | stem_set("never not will always")
_FIGURES = stem_set("damage cooldown cost duration stamina mana id priority")
_REMARKS = stem_set("notes comments")
_LINKS = {"only": "only"} | dict.fromkeys(("unless", "until", "except", "exception"), "unless")
_EMPTY = re.compile(r"[-\N{EM DASH}\N{EN DASH} ]*|n/a|none|nothing", re.IGNORECASE)
_ANY_TIME = re.compile(r"any ?time|any|default|all", re.IGNORECASE)


class Cell(NamedTuple):
    column: str
    text: str
    role: Role


def deeds_in_row(passage: Passage, glossary: Glossary) -> Iterator[tuple[list[Label], str]]:
    """Yield the labels and the text of each. The passage's context is its row."""
    pairs = [one.partition(":")[::2] for one in passage.context or ()]
    is_one_cell = not pairs[-1][1]
    pairs[-1] = pairs[-1][0], pairs[-1][1] or passage.text
    row = [_cell(column, text.strip(), glossary) for column, text in pairs]
    own = row[-1:] if is_one_cell else [one for one in row if is_figure(one.column, one.text)]
    for cell in (one for one in own if not _EMPTY.fullmatch(one.text)):
        others = [one for one in row if one is not cell and not _EMPTY.fullmatch(one.text)]
        if cell.role == "deed" or (cell.role == "other" and is_one_cell):
            yield from _labelled(cell, others, glossary)
        elif cell.role not in ("figure", "species") and _names_an_action(cell.column, glossary):
            # The column names the action, and the cell says whether it is taken, or when.
            rest = [one for one in others if not _names_an_action(one.column, glossary)]
            row_of_one = [*(one for one in rest if one.role != "answer"), cell._replace(column="")]
            yield from _labelled(Cell("", cell.column, "deed"), row_of_one, glossary)


def _names_an_action(column: str, glossary: Glossary) -> bool:
    return bool(glossary.actions.among(tokens(column)))


def _cell(column: str, text: str, glossary: Glossary) -> Cell:
    column = "" if _UNNAMED.fullmatch(column) else column
    return Cell(column, text, _role(column, text, glossary))


def _role(column: str, text: str, glossary: Glossary) -> Role:
    named, words = stem_set(column), glossary.normalise(text)
    if answer_as_lead_in(text):
        return "answer"
    if topic_of(text) == " ".join(glossary.species):
        return "species"
    if named & _FIGURES:
        return "figure"
    if (named & _WHEN and named <= _BESIDE_WHEN) or (named and named <= _LINKS.keys()):
        return "condition"
    if glossary.actions.among(words) or section_of([column]) or (named and named <= _DOING):
        return "deed"
    if glossary.tells_of_circumstance(glossary.normalise(column)):
        return "figure" if re.search(r"\d", text) else "deed"
    return "condition" if glossary.tells_of_circumstance(words) else "other"


def _labelled(
    cell: Cell, row: Sequence[Cell], glossary: Glossary
) -> Iterator[tuple[list[Label], str]]:
    """A row with answers in several columns, such as `Hurt: yes; Night: no`, is read for each."""
    # In a bestiary's row, the cells beside a whole sentence are other facts about the species.
    is_whole = cell.text.endswith(".") or glossary.tells_of_circumstance(tokens(cell.column))
    stands_alone = is_whole and any(one.role == "species" for one in row)
    labels, answers = [Label("heading", cell.column)], []
    for other in row:
        if other.role == "condition" and not _ANY_TIME.fullmatch(other.text):
            labels += _condition(other)
        elif other.role == "answer" and not stands_alone:
            answers.append(_answer(other))
        elif other.role == "other" and not stands_alone:  # It is a condition that is not known.
            labels.append(Label("condition", f"{other.column} {other.text}".strip()))
        elif other.role == "deed" and stem_set(other.column) & _REMARKS and not stands_alone:
            labels.append(Label("heading", other.text))
    for answer in answers or [[]]:
        yield [*labels, *answer], cell.text


def _condition(cell: Cell) -> list[Label]:
    named = tokens(cell.column)
    link = next((_LINKS[one] for one in named if one in _LINKS), None)
    if link is None:  # A column such as "Health" is a part of the condition.
        link = "" if stem_set(cell.column) & _WHEN else cell.column
    denial = [Label("lead-in", "Never:")] if re.search(DENYING, " ".join(named)) else []
    return [Label("condition", f"{link} {cell.text}".strip()), *denial]


def _answer(cell: Cell) -> list[Label]:
    when = [] if stem_set(cell.column) <= _BESIDE_WHEN else [Label("condition", cell.column)]
    return [*when, Label("lead-in", answer_as_lead_in(cell.text) or "")]
