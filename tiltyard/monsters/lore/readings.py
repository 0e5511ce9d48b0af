"""Lists each sentence about a species' behaviour with its reading, or with why it has none."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

from tiltyard.monsters.lore.behaviours import NEEDS_NLI, Behaviour, read_sentence
from tiltyard.monsters.lore.context import Contexts, Sentence
from tiltyard.monsters.lore.decisions import Decision, decision_key, find_reworded
from tiltyard.monsters.lore.english import (
    AFFIRMATION,
    COPULAS,
    DENIAL,
    MAX_TOKENS,
    sentences,
    tokens,
)
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.models import NliModel, NoNliModel
from tiltyard.monsters.lore.passages import Passage, section_of

_MAX_NLI_SENTENCES = 1000  # sentences of one species that a model reads
_OLD_STORE = "its store did not keep its list or table, so add its file again"
_MARKDOWN = re.compile(r".*\.(?:md|markdown), line", re.IGNORECASE)
_CONDITION_CELL = re.compile(r"\b(?:when|if|unless|trigger|condition|situation|state|phase): ")
_NARROWING = re.compile(r"(?i)(?:but|only|except|unless|not|when|if|while|at|in)\b[^,:]*$")
_SENSITIVE = re.compile(r"(.+) (?:hyper)?(?:sensitivity|weakness|vulnerability)", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """A sentence of lore, the behaviours that it was read as, and any decision on them."""

    text: str
    passage: Passage
    read_as: tuple[Behaviour, ...] = ()
    why: str | None = None  # the reason that some or all of it is not understood
    decision: Decision | None = None

    @property
    def behaviours(self) -> tuple[Behaviour, ...]:
        """The behaviours that are in force. The designer's decision prevails."""
        if self.decision:
            return tuple(written.to_behaviour() for written in self.decision.behaviours)
        return self.read_as


def read_passages(
    contexts: Contexts,
    glossary: Glossary,
    nli: NliModel,
    decisions: Mapping[tuple[str, ...], Decision],
) -> tuple[list[Reading], list[Decision]]:
    """Return the readings, and the decisions about this species whose sentences are gone."""
    about = decision_key(glossary.game, glossary.name, "")
    found: dict[tuple[str, ...], tuple[Sentence, Passage]] = {}
    for sentence, passage in _sentences(contexts, glossary):
        key = decision_key(glossary.game, glossary.name, sentence.text)
        # Saying it again in an aside takes nothing back.
        if key not in found or not sentence.doubt:
            found[key] = sentence, passage
    gone = [old for key, old in decisions.items() if key[:2] == about and key not in found]
    readings, reader = [], _SentenceReader(glossary, nli)
    for key, (sentence, passage) in found.items():
        if decision := decisions.get(key):  # It needs no model, and no other model can change it.
            stored = tuple(written.to_behaviour() for written in decision.read_as)
            readings.append(Reading(sentence.text, passage, stored, decision=decision))
            continue
        read_as, why = reader.read(sentence, passage)
        if earlier := find_reworded(sentence.text, read_as, gone):
            read_as, why = [], f'you {earlier.decision} the same reading of "{earlier.sentence}"'
        if read_as or _is_about_behaviour(sentence, passage, glossary):
            readings.append(Reading(sentence.text, passage, tuple(read_as), why))
    return readings, gone


@dataclass
class _SentenceReader:
    """A reader that tries the plain forms first, and limits how much it gives to the model."""

    glossary: Glossary
    nli: NliModel
    inferred: int = 0

    def read(self, sentence: Sentence, passage: Passage) -> tuple[list[Behaviour], str | None]:
        if len(sentence.words) > MAX_TOKENS:
            return [], f"it has over {MAX_TOKENS} words"
        if sentence.doubt:
            return [], sentence.doubt
        behaviours, why = read_sentence(sentence.words, self.glossary, NoNliModel())
        if why != NEEDS_NLI or passage.kind == "stat block":
            return behaviours, why
        self.inferred += 1
        if self.inferred > _MAX_NLI_SENTENCES:
            return [], f"a model reads at most {_MAX_NLI_SENTENCES:,} sentences of a species"
        return read_sentence(sentence.words, self.glossary, self.nli)


def _sentences(contexts: Contexts, glossary: Glossary) -> Iterator[tuple[Sentence, Passage]]:
    items: dict[str, list[str]] = {line: [] for passage in contexts for line in passage.headings}
    for passage in contexts:
        if passage.kind == "prose" and passage.context:
            items.setdefault(passage.context[-1], []).append(passage.text)
    unplaced = set(_missing_context(list(contexts), glossary))
    for passage, found in contexts.items():
        if passage.kind == "stat block":
            yield from zip(_stat_block_weaknesses(passage, glossary), repeat(passage))
        elif passage.kind == "prose":
            found = _drop_lead_in(found, passage, items)
        if passage in unplaced:
            found = [sentence._replace(doubt=_OLD_STORE) for sentence in found]
        yield from zip(found, repeat(passage))


def _missing_context(passages: Sequence[Passage], glossary: Glossary) -> Iterator[Passage]:
    """Find the passages of a format-1 store that a lead-in or another cell may have governed."""
    old = [passage for passage in passages if passage.context is None]
    cells = [passage for passage in old if passage.kind == "record"]
    conditional = {cell.place for cell in cells if _CONDITION_CELL.search(cell.text)}
    led = None  # the headings under which a lead-in was last seen
    for passage in old:
        text, place = passage.text, passage.place
        is_in_table = passage.kind == "record" and (place in conditional or _MARKDOWN.match(place))
        if is_in_table or passage.headings == led:
            yield passage
        is_whole = text.endswith((".", "!", "?")) or glossary.actions.find(tokens(text))
        if text.endswith(":") or not is_whole:
            led = passage.headings


def _drop_lead_in(
    found: Sequence[Sentence], passage: Passage, items: Mapping[str, list[str]]
) -> Sequence[Sentence]:
    """Leave out a last line that only leads into items, since it is read with each of them."""
    last = sentences(passage.text)[-1]
    if not (found and last in items and found[-1].text.endswith(last)):
        return found
    if not last.endswith((".", "!")):
        return found[:-1]
    if any(map(_NARROWING.match, items[last])):
        return [*found[:-1], found[-1]._replace(doubt="an item below it may narrow what it says")]
    return found


def _stat_block_weaknesses(passage: Passage, glossary: Glossary) -> Iterator[Sentence]:
    """Yield a stat block's weaknesses. The rest says what a creature can do, and is not read."""
    if listed := passage.text.partition(" is vulnerable to: ")[2]:
        kinds = listed.rstrip(".").split(", ")
    else:
        trait = _SENSITIVE.fullmatch(passage.headings[-1])
        kinds = [trait[1]] if trait else []
    for kind in kinds:
        words = glossary.normalise(f"It is vulnerable to {kind}")
        yield Sentence(f"It is vulnerable to {kind.lower()}.", words)


def _is_about_behaviour(sentence: Sentence, passage: Passage, glossary: Glossary) -> bool:
    """Tell whether to list a sentence. In doubt, do: a habit that is not listed goes unnoticed."""
    words, section = sentence.words, section_of(passage.headings)
    names_an_action = glossary.actions.find(tokens(sentence.text))  # Its labels may name it.
    if section in ("behaviour", "weaknesses") or names_an_action:
        return True
    if section in ("history", "factions", "resistances"):
        return False
    is_description = "it" not in words or COPULAS.intersection(words[1:2])
    is_named = {"it", "its"}.intersection(words)
    is_habitual = is_named and re.search(f"{AFFIRMATION}|{DENIAL}|\\bto\\b", " ".join(words))
    return not is_description or bool(is_habitual) or glossary.has_circumstance(words)
