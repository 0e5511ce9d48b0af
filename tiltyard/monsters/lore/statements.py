"""Statements about a species: drawn from its passages, and held to the passage that they cite."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tiltyard.monsters.lore.context import sentences_in
from tiltyard.monsters.lore.english import (
    CONJUNCTIONS,
    HEDGE,
    NEGATIONS,
    NEGATIVE,
    STOP_WORDS,
    find_phrase,
    is_negated,
    sentences,
    stem_set,
    stems,
    tokens,
)
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.passages import SECTIONS, Passage, section_of, topic_of
from tiltyard.monsters.policy.moves import object_schema
from tiltyard.monsters.teachers.questions import Question, Teacher

DOSSIER_SECTIONS = tuple(name for name in SECTIONS if name != "encounters")
_MIN_OVERLAP = 0.8  # of a statement's words, that one or two sentences of its passage must have
_CUES = {
    "weaknesses": stem_set(
        "weak weakness vulnerable fears afraid dreads terrified shuns burns burned harmed harms "
        "scorches sears bane hypersensitivity"
    ),
    "resistances": stem_set("resists resistant immune immunity shrugs unharmed"),
    "factions": stem_set("ally allied serves sworn clan court faction feud rival enemy covenant"),
    "history": stem_set("century ago ancient born founded legend war reign was were"),
}
_AFFECTING = stem_set("effect affects bothers hurts troubles")
_PROMPT = (
    "List what these passages say about the {species}, one short statement for each fact. Keep "
    "to the passage's own words. Give each its section, and the id of its passage.\n\n{passages}"
)
_PASSAGES_PER_QUESTION = 4  # passages in a question


class Statement(NamedTuple):
    section: str
    text: str
    passage: Passage


def sentences_about(species: str, passage: Passage) -> list[str]:
    topic = topic_of(species)
    is_named = topic in passage.topics
    said = sentences(passage.text)
    return [
        one for one in said if is_named or find_phrase(tuple(topic.split()), stems(one)) is not None
    ]


def in_context(glossary: Glossary, passage: Passage) -> list[str]:
    """Return its sentences about the species. `Flees` comes with the `It never:` above it."""
    found = [] if passage.kind == "stat block" else list(sentences_in(passage, glossary))
    is_unread_row = passage.kind != "prose" and not found
    return sentences_about(glossary.name, passage) if is_unread_row else [one.text for one in found]


def extract_statements(glossary: Glossary, passages: Sequence[Passage]) -> Iterator[Statement]:
    """Each sentence as it stands, sorted by its heading or else by its words."""
    for passage in passages:
        for sentence in in_context(glossary, passage):
            yield Statement(_classify(sentence, section_of(passage.headings)), sentence, passage)


def _classify(sentence: str, heading: str | None) -> str:
    words = stems(sentence)
    cues = [
        (at, name) for name, some in _CUES.items() for at, one in enumerate(words) if one in some
    ]
    if heading == "weaknesses" and is_negated(words) and _AFFECTING & set(words):
        return "resistances"  # "Silver has no effect on it"
    for place, name in cues:  # "It does not fear fire", under whatever heading
        if name in ("weaknesses", "resistances"):
            is_denied = is_negated(words[max(place - 3, 0) : place])
            if is_denied or heading in (None, "traits", "behaviour", "weaknesses", "resistances"):
                return "weaknesses" if (name == "weaknesses") != is_denied else "resistances"
    return heading or (cues[0][1] if cues else "traits")


def is_supported(text: str, passage: Passage, said: Sequence[str]) -> bool:
    """The passage's sentences have nearly all its words, every number, and the same qualifiers."""
    own = stem_set(text) - STOP_WORDS - NEGATIONS
    own -= stem_set(" ".join([*passage.headings, *passage.topics]))
    pairs = [" ".join(two) for two in pairwise(said) if all(own & stem_set(one) for one in two)]
    for piece in [*said, *pairs] if own else ():
        missing = own - stem_set(piece)
        is_same_way = _qualifiers(piece) == _qualifiers(text)
        is_close = len(missing) <= round((1 - _MIN_OVERLAP) * len(own), 6)
        if is_same_way and is_close and not any(word[0].isdigit() for word in missing):
            return True
    return False


def _qualifiers(text: str) -> tuple[int, bool, bool]:
    """`It flees` has only words of `It would sooner die than flee`, and drops what matters."""
    line = " ".join(tokens(text))
    return (
        len(NEGATIVE.findall(line)),
        bool(HEDGE.search(line)),
        bool(CONJUNCTIONS & {*tokens(text)}),
    )


def generate_statements(
    teacher: Teacher, glossary: Glossary, passages: Sequence[Passage]
) -> tuple[list[Statement], list[dict[str, Any]]]:
    """A language model's statements, and those of them that were dropped."""
    groups = [
        passages[first : first + _PASSAGES_PER_QUESTION]
        for first in range(0, len(passages), _PASSAGES_PER_QUESTION)
    ]
    kept, dropped = [], []
    said = {one.id: in_context(glossary, one) for one in passages}
    asked = [_question(glossary.name, {one.id: said[one.id] for one in group}) for group in groups]
    answers = teacher.ask(asked)
    for group, answer in zip(groups, answers, strict=True):
        by_id = {passage.id: passage for passage in group}
        for section, text, cited in _parse_statements(answer):
            if cited not in by_id or section not in DOSSIER_SECTIONS:
                dropped.append({"text": text, "passage": cited, "why": "it cites no passage"})
            elif is_supported(text, by_id[cited], said[cited]):
                kept.append(Statement(section, text, by_id[cited]))
            else:
                dropped.append(
                    {"text": text, "passage": cited, "why": "its passage says otherwise"}
                )
    return list(dict.fromkeys(kept)), dropped


def _question(species: str, passages: Mapping[str, Sequence[str]]) -> Question:
    listed = "\n".join(f"[{name}] {' '.join(said)}" for name, said in passages.items())
    fields = {
        "passage": {"enum": list(passages)},
        "text": {"type": "string", "maxLength": 300},
        "section": {"enum": list(DOSSIER_SECTIONS)},
    }
    entries = {"type": "array", "items": object_schema(fields), "minItems": 1, "maxItems": 16}
    asked = {"role": "user", "content": _PROMPT.format(species=species, passages=listed)}
    return Question([asked], object_schema({"statements": entries}), most_tokens=2048)


def _parse_statements(answer: str) -> list[tuple[str, str, str]]:
    try:
        listed = json.loads(answer[answer.find("{") : answer.rfind("}") + 1])["statements"]
        return [(str(one["section"]), str(one["text"]), str(one["passage"])) for one in listed]
    except (ValueError, LookupError, TypeError, RecursionError):
        return [("", answer[:300], "")]
