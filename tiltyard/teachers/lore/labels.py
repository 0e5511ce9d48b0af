"""Reads the headings, lead-ins and cells that stand over a sentence of lore."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tiltyard.teachers.lore.clauses import Condition, clauses_of, condition_of
from tiltyard.teachers.lore.english import AFFIRMING, DENYING, HEDGE, NEGATIVE, word_set
from tiltyard.teachers.lore.glossary import Glossary
from tiltyard.teachers.lore.passages import section_of
from tiltyard.teachers.lore.words import Tokens, stem, stem_set

# A label made of these words says no more than "this is how it behaves".
NEUTRAL = stem_set(
    "it its the a of and any these this following things what how is are to do does doing done "
    "habits behaviour behavior tactics strategy combat fighting response reaction reacts action "
    "move attack notes description text summary overview general typical usual preferred "
    "favourite favorite rules traits by situation you catch see list signature ai dos effect then"
)
_ABILITIES = stem_set("abilities actions attacks moves powers spells skills")
_PHASES = word_set("phase stage form mode")


class Label(NamedTuple):
    kind: Literal["heading", "lead-in", "condition"]
    text: str


@dataclass
class Frame:
    """This is what a sentence's labels, taken together, do to its meaning."""

    conditions: list[Condition] = field(default_factory=list)
    is_denied: bool = False  # as under `It never:`
    is_asserted: bool = False  # as under `Habits`, where a bare action is one that it takes
    lists_abilities: bool = False
    lists_weaknesses: bool = False
    opening: Tokens = ()  # a lead-in that begins the sentence, such as `It is able to:`
    stranger: str | None = None  # a heading that may name somebody else
    doubt: str | None = None  # why nothing under these labels may be read
    shown: list[str] = field(default_factory=list)  # the labels that bear on the meaning


def frame_of(labels: Sequence[Label], glossary: Glossary) -> Frame:
    frame = Frame()
    for label in labels:
        _add(frame, label, glossary)
    if frame.opening and frame.is_denied:
        frame.doubt = "its lead-ins are at odds"
    return frame


def _add(frame: Frame, label: Label, glossary: Glossary) -> None:
    conditions, rest = _divide(label, glossary)
    section, said = section_of([label.text]), " ".join(rest)
    if section in ("weaknesses", "resistances") and not conditions:
        frame.lists_weaknesses = section == "weaknesses"
        return
    unaffirmed = re.sub(AFFIRMING, "", said)
    denies = bool(re.search(DENYING, unaffirmed))
    others = [one for one in re.sub(DENYING, "", unaffirmed).split() if stem(one) not in NEUTRAL]
    opens = bool(others) and label.kind == "lead-in" and not label.text.endswith(".")
    is_unclear = HEDGE.search(said) or NEGATIVE.search(" ".join(others))

    frame.conditions += conditions
    frame.is_asserted |= bool(conditions) or unaffirmed != said or section == "behaviour"
    frame.lists_abilities |= bool(rest) and set(map(stem, rest)) <= _ABILITIES
    if is_unclear or (others and denies and not opens):
        frame.doubt = f'it stands under "{label.text.rstrip(":")}"'
    elif opens:
        frame.opening += rest
    elif others:
        frame.stranger = label.text
    else:
        frame.is_denied |= denies
    if conditions or denies or is_unclear or opens:
        frame.shown.append(label.text.rstrip(":."))


def _divide(label: Label, glossary: Glossary) -> tuple[list[Condition], Tokens]:
    """Return a label's conditions, and the rest of its words."""
    words = tuple(one for one in glossary.normalise(label.text) if one not in ":?")
    if set(map(stem, words)) <= NEUTRAL:
        return [], words
    is_state = len(words) <= 2 and words[-1].endswith("ed") and not HEDGE.search(words[-1])
    if label.kind == "condition" or is_state or _PHASES.intersection(words):
        return [condition_of(words)], ()
    clauses = clauses_of(words, glossary)
    conditions = [one for clause in clauses for one in clause.conditions]
    return conditions, tuple(word for clause in clauses for word in clause.deed)
