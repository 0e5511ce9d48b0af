"""Reads the labels that stand over a sentence: its headings, lead-ins and neighbouring cells."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tiltyard.monsters.lore import english
from tiltyard.monsters.lore.clauses import Subclause, parse_clauses, parse_subclause
from tiltyard.monsters.lore.english import Tokens, one_of, stem, stem_set, tokens, word_set
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.loaders import is_short_cell
from tiltyard.monsters.lore.passages import (
    MARKUP_DOUBTS,
    PLAIN_HEADINGS,
    SECTIONS,
    Passage,
    section_of,
    topic_of,
)

# A label made of these words says no more than "this is how it behaves".
_NEUTRAL = stem_set(
    "it its the a of and any these this following things what how is are to do does doing done "
    "habits behaviour behavior tactics strategy combat fighting response reaction reacts action "
    "move attack notes description text summary overview general typical usual preferred "
    "favourite favorite rules traits by situation you catch see list signature ai dos effect then "
    "let make"
)
_ABILITIES = stem_set("abilities actions attacks moves powers spells skills")
_PHASES = word_set("phase stage form mode")
_HARMLESS = (
    PLAIN_HEADINGS | _ABILITIES | SECTIONS["traits"] | SECTIONS["behaviour"] | {"in", "with"}
)
_THREATS = SECTIONS["weaknesses"] | SECTIONS["resistances"]

_CellRole = Literal["action", "condition", "answer", "species", "number", "other"]

_UNNAMED = re.compile(r"column \d+")
_WHEN_COLUMNS = stem_set(
    "when if while situation condition trigger state circumstance context phase stage mode stance"
)
_WHEN_WORDS = _WHEN_COLUMNS | _NEUTRAL | stem_set("only never not use used avoid often frequency")
_ACTION_COLUMNS = _NEUTRAL | stem_set("never not will always")
_NUMBER_COLUMNS = stem_set("damage cooldown cost duration stamina mana id priority")
_NOTE_COLUMNS = stem_set("notes comments")
_LINKS = {"only": "only"} | dict.fromkeys(("unless", "until", "except", "exception"), "unless")
_EMPTY = re.compile(r"[-\N{EM DASH}\N{EN DASH} ]*|n/a|none|nothing", re.IGNORECASE)
_ANY_TIME = re.compile(r"any ?time|any|default|all", re.IGNORECASE)

_TICKS = "\N{CHECK MARK}\N{HEAVY CHECK MARK}\N{WHITE HEAVY CHECK MARK}"
_CROSSES = (
    "\N{BALLOT X}\N{HEAVY BALLOT X}\N{CROSS MARK}\N{HEAVY MULTIPLICATION X}\N{NO ENTRY}"
    "\N{NO ENTRY SIGN}\N{THUMBS DOWN SIGN}"
)
_READABLE = (
    _TICKS + "<>=+|\N{LESS-THAN OR EQUAL TO}\N{GREATER-THAN OR EQUAL TO}\N{RIGHTWARDS ARROW}"
)
_NEGATING_SYMBOL = re.compile(rf"[{_CROSSES}]|\[ \]|!=|<>|(?<!\w)!(?=\w)")
_YES = re.compile(rf"(?:{one_of('yes, y, true, always, often, usually')}|[{_TICKS}])\W*", re.I)
_NO = re.compile(rf"(?:{one_of('no, n, false, never, rarely, seldom')}|[{_CROSSES}])\W*", re.I)


class Label(NamedTuple):
    """A heading, a lead-in such as `It never:`, or a condition from a table's cell."""

    kind: Literal["heading", "lead-in", "condition"]
    text: str


@dataclass
class LabelScope:
    """What a sentence's labels, taken together, do to its meaning."""

    conditions: list[Subclause] = field(default_factory=list)
    is_denied: bool = False  # as under `It never:`
    is_asserted: bool = False  # as under `Habits`, where a bare action is one that it takes
    lists_abilities: bool = False
    lists_threats: bool = False  # as under `Immunities`, where an action is done to the monster
    lists_weaknesses: bool = False
    opening: Tokens = ()  # a lead-in that begins the sentence, such as `It is able to:`
    other_subject: str | None = None  # a label that may give a fragment another subject
    doubt: str | None = None  # why nothing under these labels may be read
    shown: list[str] = field(default_factory=list)  # the labels that bear on the meaning


def read_labels(labels: Sequence[Label], glossary: Glossary) -> LabelScope:
    """Combine a sentence's labels, given from the outermost, into one scope."""
    scope = LabelScope()
    for label in labels:
        has_words = any(map(str.isalpha, label.text))
        allows_pictures = has_words and label.kind == "heading"
        if doubt := MARKUP_DOUBTS.get(label.text) or symbol_doubt(label.text, allows_pictures):
            scope.doubt = doubt
        else:
            _apply_label(scope, label, glossary)
    if scope.opening and scope.is_denied:
        scope.doubt = "its lead-ins are at odds"
    return scope


def _apply_label(scope: LabelScope, label: Label, glossary: Glossary) -> None:
    conditions, rest = _split_label(label, glossary)
    name, text = label.text.rstrip(":."), " ".join(rest)
    unaffirmed = re.sub(english.AFFIRMATION, "", text)
    undenied, denials = re.subn(english.DENIAL, "", unaffirmed)
    known = _NEUTRAL | _THREATS | set(glossary.species)
    others = [word for word in undenied.split() if stem(word) not in known]
    unknown = [word for word in others if stem(word) not in _HARMLESS]
    threats = _THREATS.intersection(map(stem, rest))
    is_sentence = label.kind == "lead-in" and label.text.endswith(".")
    opens = bool(unknown) and label.kind == "lead-in" and not is_sentence

    scope.conditions += conditions
    is_of_habits = section_of([label.text]) == "behaviour"
    scope.is_asserted |= bool(conditions) or unaffirmed != text or is_of_habits
    scope.lists_abilities |= bool(rest) and set(map(stem, rest)) <= _ABILITIES
    if threats:
        scope.lists_threats = True
        is_plain = set(map(stem, others)) <= stem_set("known main key common")
        scope.lists_weaknesses = is_plain and threats <= SECTIONS["weaknesses"]

    doubt = None
    is_unclear = english.HEDGE.search(text) or english.NEGATIVE.search(" ".join(others))
    if is_unclear or (denials and (threats or (others and not opens))):
        doubt = f'it stands under "{name}"'
    elif opens:
        scope.opening += rest
    elif unknown and not is_sentence:  # such as `Elder`, `Old behaviour` or `Nightmare difficulty`
        doubt = f'it stands under "{name}", which may limit when or of whom it is true'
    elif others or (len(rest) > 1 and rest[-1] == "it" and rest[-2] != "let"):  # `How to fight it`
        scope.other_subject = label.text
    else:
        scope.is_denied |= bool(denials)
    scope.doubt = doubt or scope.doubt
    if conditions or denials or opens or doubt:
        scope.shown.append(name)


def _split_label(label: Label, glossary: Glossary) -> tuple[list[Subclause], Tokens]:
    """Return a label's conditions, and the rest of its words."""
    words = tuple(word for word in glossary.normalise(label.text) if word not in ":?")
    if set(map(stem, words)) <= _NEUTRAL | _HARMLESS or len(words) > english.MAX_TOKENS:
        return [], words
    is_state = len(words) <= 2 and words[-1].endswith("ed") and not english.HEDGE.search(words[-1])
    if label.kind == "condition" or is_state or _PHASES.intersection(words):
        return [parse_subclause(words)], ()
    clauses = parse_clauses(words, glossary)
    conditions = [condition for clause in clauses for condition in clause.conditions]
    return conditions, tuple(word for clause in clauses for word in clause.main)


class _Cell(NamedTuple):
    column: str
    text: str
    role: _CellRole


def label_row(passage: Passage, glossary: Glossary) -> Iterator[tuple[list[Label], str]]:
    """Yield the labels and the text of each cell of a record that may describe an action."""
    pairs = [line.partition(":")[::2] for line in passage.context or ()]
    is_one_cell = not pairs[-1][1]
    pairs[-1] = pairs[-1][0], pairs[-1][1] or passage.text
    cells = [("" if _UNNAMED.fullmatch(column) else column, text.strip()) for column, text in pairs]
    row = [_Cell(column, text, _cell_role(column, text, glossary)) for column, text in cells]
    candidates = row[-1:] if is_one_cell else [c for c in row if is_short_cell(c.column, c.text)]
    for cell in (c for c in candidates if not _EMPTY.fullmatch(c.text)):
        others = [c for c in row if c is not cell and not _EMPTY.fullmatch(c.text)]
        if cell.role == "action" or (cell.role == "other" and is_one_cell):
            yield from _label_cell(cell, others, glossary)
        elif cell.role not in ("number", "species") and _names_an_action(cell.column, glossary):
            # The column names the action, and the cell says whether it is taken, or when.
            rest = [c for c in others if not _names_an_action(c.column, glossary)]
            row_of_one = [*(c for c in rest if c.role != "answer"), cell._replace(column="")]
            yield from _label_cell(_Cell("", cell.column, "action"), row_of_one, glossary)


def _names_an_action(column: str, glossary: Glossary) -> bool:
    return bool(glossary.actions.find(tokens(column)))


def _cell_role(column: str, text: str, glossary: Glossary) -> _CellRole:
    named, words = stem_set(column), glossary.normalise(text)
    if yes_no_lead_in(text):
        return "answer"
    if topic_of(text) == " ".join(glossary.species):
        return "species"
    if named & _NUMBER_COLUMNS:
        return "number"
    if (named & _WHEN_COLUMNS and named <= _WHEN_WORDS) or (named and named <= _LINKS.keys()):
        return "condition"
    if glossary.actions.find(words) or section_of([column]) or (named and named <= _ACTION_COLUMNS):
        return "action"
    if glossary.has_circumstance(glossary.normalise(column)):
        return "number" if re.search(r"\d", text) else "action"
    return "condition" if glossary.has_circumstance(words) else "other"


def _label_cell(
    cell: _Cell, row: Sequence[_Cell], glossary: Glossary
) -> Iterator[tuple[list[Label], str]]:
    """Yield a cell once for each answer in its row, such as `Hurt: yes` and `Night: no`."""
    # In a bestiary's row, the cells beside a whole sentence are other facts about the species.
    is_whole = cell.text.endswith(".") or glossary.has_circumstance(tokens(cell.column))
    stands_alone = is_whole and any(other.role == "species" for other in row)
    labels, answers = [Label("heading", cell.column)], []
    for other in row:
        if other.role == "condition" and not _ANY_TIME.fullmatch(other.text):
            labels += _condition_labels(other)
        elif other.role == "answer" and not stands_alone:
            answers.append(_answer_labels(other))
        elif other.role == "other" and not stands_alone:  # It is a condition that is not known.
            labels.append(Label("condition", f"{other.column} {other.text}".strip()))
        elif other.role == "action" and stem_set(other.column) & _NOTE_COLUMNS and not stands_alone:
            labels.append(Label("heading", other.text))
    for answer in answers or [[]]:
        yield [*labels, *answer], cell.text


def _condition_labels(cell: _Cell) -> list[Label]:
    named = tokens(cell.column)
    link = next((_LINKS[word] for word in named if word in _LINKS), None)
    if link is None:  # A column such as "Health" is a part of the condition.
        link = "" if stem_set(cell.column) & _WHEN_COLUMNS else cell.column
    denial = [Label("lead-in", "Never:")] if re.search(english.DENIAL, " ".join(named)) else []
    return [Label("condition", f"{link} {cell.text}".strip()), *denial]


def _answer_labels(cell: _Cell) -> list[Label]:
    when = [] if stem_set(cell.column) <= _WHEN_WORDS else [Label("condition", cell.column)]
    return [*when, Label("lead-in", yes_no_lead_in(cell.text) or "")]


def yes_no_lead_in(text: str) -> str | None:
    """Return `Always:` for a yes or a tick, and `Never:` for a no or a cross."""
    if "?" in text:
        return None
    return "Always:" if _YES.fullmatch(text) else "Never:" if _NO.fullmatch(text) else None


def symbol_doubt(text: str, allows_pictures: bool = False) -> str | None:
    """Say why a text is not read, if it has a symbol that may deny it or limit it.

    A heading may have a picture, so with `allows_pictures` only a symbol of denial counts.
    """
    symbols = _NEGATING_SYMBOL.findall(text)
    if not allows_pictures:
        signs = (sign for sign in text if unicodedata.category(sign) in ("So", "Sm"))
        symbols += [sign for sign in signs if sign not in _READABLE]
    return f'the sign "{symbols[0]}" may change what it means' if symbols else None
