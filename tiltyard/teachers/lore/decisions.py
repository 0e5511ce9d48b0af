"""The designer's decisions on readings of lore, in a file that lies beside the lore.

A decision is tied to its sentence's words, and not to its place, so it outlives other edits.
"""

from collections.abc import Iterable
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tiltyard.core.documents import Document, Format, Part
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.outline import Outline
from tiltyard.core.runs.files import replace_text
from tiltyard.core.yaml_text import read_text, to_yaml
from tiltyard.envs.game.rules.conditions import parse_condition
from tiltyard.envs.game.rules.file import Actions, Text
from tiltyard.teachers.lore.behaviours import Behaviour
from tiltyard.teachers.lore.passages import topic_of
from tiltyard.teachers.lore.words import tokens

FORMAT = 1
SUFFIX = ".readings.yaml"
MOST_DECISIONS, MOST_BEHAVIOURS = 5000, 20  # in a file, and of a sentence
_REWORDED_FROM = 0.6  # of their words, that a sentence and its rewording share


class WrittenBehaviour(Part):
    verb: Literal["prefer", "avoid"]
    actions: Actions = Field(min_length=1)
    when: Text = "always"

    def plain(self) -> Behaviour:
        return Behaviour(self.verb, self.actions, self.when)


class Decision(Part):
    game: Text
    species: Text
    sentence: Text
    decision: Literal["accepted", "corrected", "rejected"]
    behaviours: tuple[WrittenBehaviour, ...] = Field((), max_length=MOST_BEHAVIOURS)
    read_as: tuple[WrittenBehaviour, ...] = ()  # what the reader had made of the sentence

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.decision == "rejected") == bool(self.behaviours):
            raise ValueError("has one that is rejected with behaviours, or is kept with none")
        return self

    @property
    def key(self) -> tuple[str, ...]:
        return key_of(self.game, self.species, self.sentence)

    def check(self, outline: Outline) -> None:
        for one in self.behaviours:
            parse_condition(one.when, outline)
            for name in (name for name in one.actions if name not in outline.tree.names):
                raise BadInput(f"unknown action {name:.80}.{suggest(name, outline.tree.names)}")


class _Written(Part):
    format: Format = 1
    decisions: tuple[Decision, ...] = Field((), max_length=MOST_DECISIONS)


def key_of(game: str, species: str, sentence: str) -> tuple[str, ...]:
    """Letter case, spacing and punctuation do not count."""
    return game, topic_of(species), *(one for one in tokens(sentence) if one not in ",;:")


def beside(store: str | None) -> Path:
    """Lore that is no local file or folder has its decisions in the current folder."""
    path = Path(store if store and "://" not in store else "lore").expanduser().resolve()
    return path.parent / f"{path.name if path.is_dir() else path.stem}{SUFFIX}"


def read_decisions(path: Path) -> dict[tuple[str, ...], Decision]:
    text = read_text(path) if path.exists() else ""
    if not text.strip():
        return {}
    return {one.key: one for one in Document(text, str(path)).read(_Written, FORMAT).decisions}


def write_decisions(path: Path, decisions: Iterable[Decision]) -> None:
    listed: list[Any] = [one.model_dump(mode="json", exclude_defaults=True) for one in decisions]
    if len(listed) > MOST_DECISIONS:
        raise BadInput(f"{path} has {MOST_DECISIONS:,} decisions, the limit.")
    replace_text(path, to_yaml({"format": FORMAT, "decisions": listed}))


def overruled(sentence: str, read_as: list[Behaviour], gone: Iterable[Decision]) -> Decision | None:
    """Find a decision against this same reading of a sentence that has since been reworded."""
    for one in gone:
        is_same = read_as and [each.plain() for each in one.read_as] == read_as
        if is_same and one.decision != "accepted":
            likeness = SequenceMatcher(None, tokens(one.sentence), tokens(sentence), False).ratio()
            if likeness >= _REWORDED_FROM:
                return one
    return None
