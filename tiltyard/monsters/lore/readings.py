"""Lists each sentence about a species' behaviour with its reading, and the designer's decision.

Decisions are kept in a file beside the lore. Each is tied to its sentence's words, and not to its
place, so it outlives other edits.
"""

import fcntl
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import repeat
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.text_files import MAX_BYTES, read_text, to_yaml
from tiltyard.monsters.game.documents import Document, DocumentPart, Format
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.lore import english
from tiltyard.monsters.lore.behaviours import NEEDS_NLI, Behaviour, read_sentence
from tiltyard.monsters.lore.context import Contexts, Sentence
from tiltyard.monsters.lore.english import sentences, tokens, words
from tiltyard.monsters.lore.glossary import Glossary
from tiltyard.monsters.lore.models import NliModel, NoNliModel
from tiltyard.monsters.lore.passages import Passage, section_of, topic_of
from tiltyard.monsters.rules.conditions import parse_condition
from tiltyard.monsters.rules.file import Actions, NonEmptyText
from tiltyard.monsters.rules.yaml_edits import YamlNode, YamlText
from tiltyard.runs.files import write_atomically

_MAX_NLI_SENTENCES = 1000  # sentences of one species that a model reads
_OLD_STORE = "its store did not keep its list or table, so add its file again"
_MARKDOWN = re.compile(r".*\.(?:md|markdown), line", re.IGNORECASE)
_CONDITION_CELL = re.compile(r"\b(?:when|if|unless|trigger|condition|situation|state|phase): ")
_NARROWING = re.compile(r"(?i)(?:but|only|except|unless|not|when|if|while|at|in)\b[^,:]*$")
_HABITUAL = re.compile(rf"{english.AFFIRMATION}|{english.DENIAL}|\bto\b")
_SENSITIVE = re.compile(r"(.+) (?:hyper)?(?:sensitivity|weakness|vulnerability)", re.IGNORECASE)
FORMAT = 1
SUFFIX = ".readings.yaml"
_MAX_DECISIONS, MAX_BEHAVIOURS = 5000, 20  # in a file, and of a sentence
_SUBJECT = ("game", "species", "sentence")  # the keys that say what a decision is about
_MIN_SIMILARITY = 0.6  # the share of words that a sentence and its rewording have in common
DecisionsByKey = Mapping[tuple[str, ...], "Decision"]


class WrittenBehaviour(DocumentPart):
    """A behaviour as the file of decisions has it."""

    verb: Literal["prefer", "avoid"]
    actions: Actions = Field(min_length=1)
    when: NonEmptyText = "always"

    def to_behaviour(self) -> Behaviour:
        """Return it in the form that the reader gives."""
        return Behaviour(self.verb, self.actions, self.when)


class Decision(DocumentPart):
    """The designer's verdict on the reading of one sentence, for one game and species."""

    game: NonEmptyText
    species: NonEmptyText
    sentence: NonEmptyText
    decision: Literal["accepted", "corrected", "rejected"]
    behaviours: tuple[WrittenBehaviour, ...] = Field((), max_length=MAX_BEHAVIOURS)
    read_as: tuple[WrittenBehaviour, ...] = ()  # what the reader had made of the sentence

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.decision == "rejected") == bool(self.behaviours):
            raise ValueError("has one that is rejected with behaviours, or is kept with none")
        return self

    @property
    def key(self) -> tuple[str, ...]:
        """The key of the sentence that this is about."""
        return decision_key(self.game, self.species, self.sentence)

    def check(self, outline: GameLayout) -> None:
        """Raise `BadInput` if it names an action or a condition that the game does not have."""
        for behaviour in self.behaviours:
            parse_condition(behaviour.when, outline)
            for name in (name for name in behaviour.actions if name not in outline.tree.names):
                raise BadInput(f"unknown action {name:.80}.{suggest(name, outline.tree.names)}")


class _File(DocumentPart):
    format: Format = 1
    decisions: tuple[Decision, ...] = Field((), max_length=_MAX_DECISIONS)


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
    contexts: Contexts, glossary: Glossary, nli: NliModel, decisions: DecisionsByKey
) -> tuple[list[Reading], list[Decision]]:
    """Return the readings, and the decisions about this species whose sentences are gone."""
    about = decision_key(glossary.game, glossary.name, "")
    by_key: dict[tuple[str, ...], tuple[Sentence, Passage]] = {}
    for sentence, passage in _sentences(contexts, glossary):
        key = decision_key(glossary.game, glossary.name, sentence.text)
        # Saying it again in an aside takes nothing back.
        if key not in by_key or not sentence.doubt:
            by_key[key] = sentence, passage
    gone = [old for key, old in decisions.items() if key[:2] == about and key not in by_key]
    readings, reader = [], _SentenceReader(glossary, nli)
    for key, (sentence, passage) in by_key.items():
        if decision := decisions.get(key):  # It needs no model, and no other model can change it.
            stored = tuple(written.to_behaviour() for written in decision.read_as)
            readings.append(Reading(sentence.text, passage, stored, decision=decision))
            continue
        read_as, why = reader.read(sentence, passage)
        if earlier := _find_reworded(sentence.text, read_as, gone):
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
        if len(sentence.words) > english.MAX_TOKENS:
            return [], f"it has over {english.MAX_TOKENS} words"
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
    for passage, listed in contexts.items():
        if passage.kind == "stat block":
            yield from zip(_stat_block_weaknesses(passage, glossary), repeat(passage))
        elif passage.kind == "prose":
            listed = _drop_lead_in(listed, passage, items)
        if passage in unplaced:
            listed = [sentence._replace(doubt=_OLD_STORE) for sentence in listed]
        yield from zip(listed, repeat(passage))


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
    listed: Sequence[Sentence], passage: Passage, items: Mapping[str, list[str]]
) -> Sequence[Sentence]:
    """Leave out a last line that only leads into items, since it is read with each of them."""
    last = sentences(passage.text)[-1]
    if not (listed and last in items and listed[-1].text.endswith(last)):
        return listed
    if not last.endswith((".", "!")):
        return listed[:-1]
    if any(map(_NARROWING.match, items[last])):
        return [*listed[:-1], listed[-1]._replace(doubt="an item below it may narrow what it says")]
    return listed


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
    is_description = "it" not in words or english.COPULAS.intersection(words[1:2])
    is_named = {"it", "its"}.intersection(words)
    is_habitual = is_named and _HABITUAL.search(" ".join(words))
    return not is_description or bool(is_habitual) or glossary.has_circumstance(words)


def decision_key(game: str, species: str, sentence: str) -> tuple[str, ...]:
    """Return a sentence's key, in which letter case, spacing and punctuation do not count."""
    kept = (token for token in tokens(sentence) if token not in ",;:")
    return " ".join(words(game)), topic_of(species), *kept


def default_decisions_path(store: str | None) -> Path:
    """Return the file beside the lore, or in the current folder if the lore is not local."""
    path = Path(store if store and "://" not in store else "lore").expanduser().resolve()
    return path.parent / f"{path.name if path.is_dir() else path.stem}{SUFFIX}"


def read_decisions(path: Path) -> dict[tuple[str, ...], Decision]:
    """Return a file's decisions by their keys. A missing file has none."""
    return {entry.key: entry for entry in _parse(read_text(path) if path.exists() else "", path)}


def _parse(text: str, path: Path) -> tuple[Decision, ...]:
    return Document(text, str(path)).read(_File, FORMAT).decisions if text.strip() else ()


def change_decision(path: Path, key: tuple[str, ...], decision: Decision | None) -> None:
    """Set or remove the decision on one sentence. The rest of the file stays as it is written."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # Two studios could otherwise lose each other's change.
        old = read_text(path) if path.exists() else ""
        listed = _parse(old, path)
        if decision or any(entry.key == key for entry in listed):
            text = _edit_yaml(old.replace("\r\n", "\n"), listed, key, decision)
            if len(text.encode()) > MAX_BYTES:
                raise BadInput(f"{path} would be over {MAX_BYTES:,} bytes, the limit.")
            _parse(text, path)  # A file that cannot be read back is never written.
            write_atomically(path, text.replace("\n", "\r\n") if "\r\n" in old else text)
    finally:
        os.close(folder)


def _edit_yaml(
    text: str, listed: Sequence[Decision], key: tuple[str, ...], decision: Decision | None
) -> str:
    source = YamlText(text if text.strip() else f"format: {FORMAT}\n")
    pairs = source.root.pairs()
    values = decision.model_dump(mode="json", exclude_defaults=True) if decision else {}
    matching = [index for index, entry in enumerate(listed) if entry.key == key]
    if not listed:
        node, new = source.root, {"decisions": [values]}
        kept = [index for index, name in enumerate(pairs) if name != "decisions"]
        written = [_format_entries(source, node, new)]
    elif decision and matching:
        node = pairs["decisions"][1].children[matching[-1]]
        kept = [index for index, name in enumerate(node.pairs()) if name in _SUBJECT]
        changes = {name: value for name, value in values.items() if name not in _SUBJECT}
        written = [_format_entries(source, node, changes)]
    else:
        node = pairs["decisions"][1]
        kept = [index for index in range(len(listed)) if index not in matching]
        written = [_format_entries(source, node, [values])] if decision else []
    return source.edited([source.rearranging(node, [*kept, *written])]).text


def _format_entries(source: YamlText, node: YamlNode, values: object) -> str:
    """Return the entries of a list or a mapping as they would stand in that node."""
    if node.is_flow:
        return json.dumps(values, ensure_ascii=False)[1:-1]
    return to_yaml(values).rstrip().replace("\n", "\n" + " " * source.column(node.start))


def _find_reworded(
    sentence: str, read_as: list[Behaviour], gone: Iterable[Decision]
) -> Decision | None:
    """Find a decision against this same reading of a sentence that has since been reworded."""
    for old in gone:
        is_same = read_as and [written.to_behaviour() for written in old.read_as] == read_as
        if is_same and old.decision != "accepted":
            likeness = SequenceMatcher(None, tokens(old.sentence), tokens(sentence), False).ratio()
            if likeness >= _MIN_SIMILARITY:
                return old
    return None
