"""The designer's decisions on readings of lore, in a file that lies beside the lore.

A decision is tied to its sentence's words, and not to its place, so it outlives other edits.
"""

import fcntl
import json
import os
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.text_files import MAX_BYTES, read_text, to_yaml
from tiltyard.monsters.game.documents import Document, DocumentPart, Format
from tiltyard.monsters.game.outline import GameLayout
from tiltyard.monsters.lore.behaviours import Behaviour
from tiltyard.monsters.lore.english import tokens, words
from tiltyard.monsters.lore.passages import topic_of
from tiltyard.monsters.rules.conditions import parse_condition
from tiltyard.monsters.rules.file import Actions, NonEmptyText
from tiltyard.monsters.rules.yaml_edits import YamlNode, YamlText
from tiltyard.runs.files import write_atomically

FORMAT = 1
SUFFIX = ".readings.yaml"
_MAX_DECISIONS, MAX_BEHAVIOURS = 5000, 20  # in a file, and of a sentence
_SUBJECT = ("game", "species", "sentence")  # the keys that say what a decision is about
_MIN_SIMILARITY = 0.6  # the share of words that a sentence and its rewording have in common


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
    places = [place for place, entry in enumerate(listed) if entry.key == key]
    if not listed:
        node, new = source.root, {"decisions": [values]}
        kept = [place for place, name in enumerate(pairs) if name != "decisions"]
        written = [_format_entries(source, node, new)]
    elif decision and places:
        node = pairs["decisions"][1].children[places[-1]]
        kept = [place for place, name in enumerate(node.pairs()) if name in _SUBJECT]
        changes = {name: value for name, value in values.items() if name not in _SUBJECT}
        written = [_format_entries(source, node, changes)]
    else:
        node = pairs["decisions"][1]
        kept = [place for place in range(len(listed)) if place not in places]
        written = [_format_entries(source, node, [values])] if decision else []
    return source.edited([source.rearranging(node, [*kept, *written])]).text


def _format_entries(source: YamlText, node: YamlNode, values: object) -> str:
    """Return the entries of a list or a mapping as they would stand in that node."""
    if node.is_flow:
        return json.dumps(values, ensure_ascii=False)[1:-1]
    return to_yaml(values).rstrip().replace("\n", "\n" + " " * source.column(node.start))


def find_reworded(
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
