"""A dossier's statements: extracted from passages, or written by a model and then verified."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tiltyard.monsters.lore.context import Contexts
from tiltyard.monsters.lore.english import (
    CONJUNCTIONS,
    HEDGE,
    NEGATIONS,
    NEGATIVE,
    STOP_WORDS,
    is_negated,
    sentences,
    stem_set,
    stems,
    tokens,
)
from tiltyard.monsters.lore.passages import SECTIONS, Passage, section_of, topic_of
from tiltyard.monsters.policy.moves import object_schema
from tiltyard.monsters.teachers.model import TeacherModel
from tiltyard.monsters.teachers.questions import Question

DOSSIER_SECTIONS = tuple(name for name in SECTIONS if name != "encounters")
_MIN_OVERLAP = 0.8  # the share of a statement's words that one or two sentences must have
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
_PASSAGES_PER_QUESTION = 4


class Statement(NamedTuple):
    """One fact about a species, with its section of the dossier and the passage that it cites."""

    section: str
    text: str
    passage: Passage


def extract_statements(species: str, contexts: Contexts) -> Iterator[Statement]:
    """Yield each sentence as it stands, in the section that its heading or its words suggest."""
    for passage, texts in _texts(species, contexts).items():
        for text in texts:
            yield Statement(_classify(text, section_of(passage.headings)), text, passage)


def generate_statements(
    teacher: TeacherModel, species: str, contexts: Contexts
) -> tuple[list[Statement], list[dict[str, Any]]]:
    """Ask a model for statements. Return those that their passages support, and the others."""
    texts, kept, dropped = _texts(species, contexts), [], []
    passages, size = list(texts), _PASSAGES_PER_QUESTION
    groups = [passages[first : first + size] for first in range(0, len(passages), size)]
    sources = [{passage.id: texts[passage] for passage in group} for group in groups]
    answers = teacher.ask([_question(species, source) for source in sources])
    for group, answer in zip(groups, answers, strict=True):
        by_id = {passage.id: passage for passage in group}
        for section, text, cited in _parse_statements(answer):
            is_cited = cited in by_id and section in DOSSIER_SECTIONS
            if is_cited and is_supported(text, by_id[cited], texts[by_id[cited]]):
                kept.append(Statement(section, text, by_id[cited]))
            else:
                why = "its passage says otherwise" if is_cited else "it cites no passage"
                dropped.append({"text": text, "passage": cited, "why": why})
    return list(dict.fromkeys(kept)), dropped


def sentences_about(species: str, passage: Passage) -> list[str]:
    """Return a passage's sentences that name the species, or all if a heading names it."""
    topic, texts = topic_of(species), sentences(passage.text)
    if topic in passage.topics:
        return texts
    return [text for text in texts if topic and f" {topic} " in f" {' '.join(stems(text))} "]


def is_supported(text: str, passage: Passage, sources: Sequence[str]) -> bool:
    """Tell whether the sources have nearly all of a statement's words, and mean the same.

    They must have each of its numbers, and the same negations, hedges and conditions.
    """
    own = stem_set(text) - STOP_WORDS - NEGATIONS
    own -= stem_set(" ".join([*passage.headings, *passage.topics]))
    pairs = [
        " ".join(two) for two in pairwise(sources) if all(own & stem_set(part) for part in two)
    ]
    for piece in [*sources, *pairs] if own else ():
        missing = own - stem_set(piece)
        is_same_way = _qualifiers(piece) == _qualifiers(text)
        is_close = len(missing) <= round((1 - _MIN_OVERLAP) * len(own), 6)
        if is_same_way and is_close and not any(word[0].isdigit() for word in missing):
            return True
    return False


def _texts(species: str, contexts: Contexts) -> dict[Passage, list[str]]:
    """Return each passage's sentences. A stat block, or a row with no action, is used as it is."""
    return {
        passage: [sentence.text for sentence in found]
        if found or passage.kind == "prose"
        else sentences_about(species, passage)
        for passage, found in contexts.items()
    }


def _classify(sentence: str, heading: str | None) -> str:
    words = stems(sentence)
    cues = [(at, name) for name in _CUES for at, word in enumerate(words) if word in _CUES[name]]
    if heading == "weaknesses" and is_negated(words) and _AFFECTING & set(words):
        return "resistances"  # "Silver has no effect on it"
    for place, name in cues:  # "It does not fear fire", under whatever heading
        if name in ("weaknesses", "resistances"):
            is_denied = is_negated(words[max(place - 3, 0) : place])
            if is_denied or heading in (None, "traits", "behaviour", "weaknesses", "resistances"):
                return "weaknesses" if (name == "weaknesses") != is_denied else "resistances"
    return heading or (cues[0][1] if cues else "traits")


def _qualifiers(text: str) -> tuple[int, bool, bool]:
    """Count negations, and note hedges and conditions, which a shorter statement might drop."""
    line = " ".join(tokens(text))
    has_condition = not CONJUNCTIONS.isdisjoint(line.split())
    return len(NEGATIVE.findall(line)), bool(HEDGE.search(line)), has_condition


def _question(species: str, passages: Mapping[str, Sequence[str]]) -> Question:
    listed = "\n".join(f"[{name}] {' '.join(texts)}" for name, texts in passages.items())
    fields = {
        "passage": {"enum": list(passages)},
        "text": {"type": "string", "maxLength": 300},
        "section": {"enum": list(DOSSIER_SECTIONS)},
    }
    entries = {"type": "array", "items": object_schema(fields), "minItems": 1, "maxItems": 16}
    message = {"role": "user", "content": _PROMPT.format(species=species, passages=listed)}
    return Question([message], object_schema({"statements": entries}), max_tokens=2048)


def _parse_statements(answer: str) -> list[tuple[str, str, str]]:
    try:
        listed = json.loads(answer[answer.find("{") : answer.rfind("}") + 1])["statements"]
        return [(str(row["section"]), str(row["text"]), str(row["passage"])) for row in listed]
    except (ValueError, LookupError, TypeError, RecursionError):
        return [("", answer[:300], "")]
