"""Reads the headings, lead-ins and cells that stand over a sentence of lore."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tiltyard.monsters.lore.clauses import Condition, clauses_of, condition_of
from tiltyard.monsters.lore.english import AFFIRMING, DENYING, HEDGE, NEGATIVE, word_set
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.passages import (
    IN_CODE,
    IN_HTML,
    QUOTED,
    SECTIONS,
    STRUCK_OUT,
    SUBJECTS,
    section_of,
)
from tiltyard.monsters.lore.signs import doubt_of_signs
from tiltyard.monsters.lore.words import LONGEST_SENTENCE, Tokens, stem, stem_set

# A label made of these words says no more than "this is how it behaves".
NEUTRAL = stem_set(
    "it its the a of and any these this following things what how is are to do does doing done "
    "habits behaviour behavior tactics strategy combat fighting response reaction reacts action "
    "move attack notes description text summary overview general typical usual preferred "
    "favourite favorite rules traits by situation you catch see list signature ai dos effect then "
    "let make"
)
_ABILITIES = stem_set("abilities actions attacks moves powers spells skills")
_PHASES = word_set("phase stage form mode")
_HARMLESS = SUBJECTS | _ABILITIES | SECTIONS["traits"] | SECTIONS["behaviour"] | stem_set("in with")
_THREATS = SECTIONS["weaknesses"] | SECTIONS["resistances"]
_MARKUP = {
    STRUCK_OUT: "what stands over it or beside it is struck out",
    QUOTED: "it is in a quotation",
    IN_CODE: "it is in a block of code, or is indented as one",
    IN_HTML: "it is in a block of HTML",
}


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
    lists_threats: bool = False  # as under `Immunities`, where an action is done to the monster
    lists_weaknesses: bool = False
    opening: Tokens = ()  # a lead-in that begins the sentence, such as `It is able to:`
    stranger: str | None = None  # a label that may give a fragment another subject
    doubt: str | None = None  # why nothing under these labels may be read
    shown: list[str] = field(default_factory=list)  # the labels that bear on the meaning


def frame_of(labels: Sequence[Label], glossary: Glossary) -> Frame:
    frame = Frame()
    for label in labels:
        has_words = any(map(str.isalpha, label.text))
        may_be_adorned = has_words and label.kind == "heading"
        if doubt := _MARKUP.get(label.text) or doubt_of_signs(label.text, may_be_adorned):
            frame.doubt = doubt
        else:
            _add(frame, label, glossary)
    if frame.opening and frame.is_denied:
        frame.doubt = "its lead-ins are at odds"
    return frame


def _add(frame: Frame, label: Label, glossary: Glossary) -> None:
    conditions, rest = _divide(label, glossary)
    name, said = label.text.rstrip(":."), " ".join(rest)
    unaffirmed = re.sub(AFFIRMING, "", said)
    denies = bool(re.search(DENYING, unaffirmed))
    known = NEUTRAL | _THREATS | set(glossary.species)
    others = [one for one in re.sub(DENYING, "", unaffirmed).split() if stem(one) not in known]
    unknown = [one for one in others if stem(one) not in _HARMLESS]
    threats = _THREATS.intersection(map(stem, rest))
    is_sentence = label.kind == "lead-in" and label.text.endswith(".")
    opens = bool(unknown) and label.kind == "lead-in" and not is_sentence

    frame.conditions += conditions
    is_of_habits = section_of([label.text]) == "behaviour"
    frame.is_asserted |= bool(conditions) or unaffirmed != said or is_of_habits
    frame.lists_abilities |= bool(rest) and set(map(stem, rest)) <= _ABILITIES
    if threats:
        frame.lists_threats = True
        is_plain = set(map(stem, others)) <= stem_set("known main key common")
        frame.lists_weaknesses = is_plain and threats <= SECTIONS["weaknesses"]

    doubt = None
    is_unclear = HEDGE.search(said) or NEGATIVE.search(" ".join(others))
    if is_unclear or (denies and (threats or (others and not opens))):
        doubt = f'it stands under "{name}"'
    elif opens:
        frame.opening += rest
    elif unknown and not is_sentence:  # such as `Elder`, `Old behaviour` or `Nightmare difficulty`
        doubt = f'it stands under "{name}", which may limit when or of whom it is true'
    elif others or (len(rest) > 1 and rest[-1] == "it" and rest[-2] != "let"):  # `How to fight it`
        frame.stranger = label.text
    else:
        frame.is_denied |= denies
    frame.doubt = doubt or frame.doubt
    if conditions or denies or opens or doubt:
        frame.shown.append(name)


def _divide(label: Label, glossary: Glossary) -> tuple[list[Condition], Tokens]:
    """Return a label's conditions, and the rest of its words."""
    words = tuple(one for one in glossary.normalise(label.text) if one not in ":?")
    if set(map(stem, words)) <= NEUTRAL | _HARMLESS or len(words) > LONGEST_SENTENCE:
        return [], words
    is_state = len(words) <= 2 and words[-1].endswith("ed") and not HEDGE.search(words[-1])
    if label.kind == "condition" or is_state or _PHASES.intersection(words):
        return [condition_of(words)], ()
    clauses = clauses_of(words, glossary)
    conditions = [one for clause in clauses for one in clause.conditions]
    return conditions, tuple(word for clause in clauses for word in clause.deed)
