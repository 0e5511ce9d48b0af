"""The file of scenarios, and the drawing of each fight's settings.

A scenario is a place, a difficulty and some players, each of them a group of a game's settings.
"""

import os
import random
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.core.text_files import read_text
from tiltyard.monsters.game.declaration import Declaration, SettingValues
from tiltyard.monsters.game.documents import Document, DocumentPart, Format

FORMAT = 1
MOST_SCENARIOS = 10_000
_Label = Annotated[str, Field(min_length=1, max_length=80, coerce_numbers_to_str=True)]
_Groups = dict[_Label, SettingValues | None]


class Situation(NamedTuple):
    """The names of one scenario's place, difficulty and players."""

    place: str
    difficulty: str
    players: str


class _ListedScenario(DocumentPart):
    place: _Label | None = None
    difficulty: _Label | None = None
    players: _Label | None = None


class _ScenarioSchema(DocumentPart):
    format: Format = 1
    places: _Groups = Field({})
    difficulties: _Groups = Field({})
    players: _Groups = Field({})
    scenarios: tuple[_ListedScenario, ...] = Field((), max_length=MOST_SCENARIOS)


_GROUPS = dict(zip(Situation._fields, ("places", "difficulties", "players"), strict=True))


@dataclass(frozen=True)
class ScenarioFile:
    """A validated file of scenarios. Its settings are checked later, against a game."""

    document: Document
    written: _ScenarioSchema

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file of scenarios, or raise `BadInput` with the line of its first mistake."""
        document = Document(read_text(Path(path).expanduser()), os.fspath(path))
        return cls(document, document.read(_ScenarioSchema, FORMAT))

    @property
    def text(self) -> str:
        """The file's text, of which a run keeps a copy."""
        return self.document.text

    def combinations(self, declaration: Declaration) -> list[tuple[Situation, list[SettingValues]]]:
        """Return each scenario with its layers of settings, or all combinations if none is listed.

        A part that a scenario leaves out takes each of the file's values in turn, or the game's.
        """
        unnamed = default_groups(declaration)
        groups = {kind: self._check_group(group, declaration) for kind, group in _GROUPS.items()}
        scenarios: list[tuple[Situation, list[SettingValues]]] = []
        for number, listed in enumerate(self.written.scenarios or [_ListedScenario()]):
            options = []
            for kind, name in listed:
                others = declaration.opponents if kind == "players" else {}
                layers = others | groups[kind]
                known = {key.lower(): (key, layer) for key, layer in layers.items()}
                if name is not None and name.lower() not in known:
                    why = str(unknown_name(kind, name, [key for key, _ in known.values()]))
                    raise self.document.problem(["scenarios", number, kind], why)
                every = list((groups[kind] or unnamed[kind]).items())
                options.append(every if name is None else [known[name.lower()]])
            for place, difficulty, players in product(*options):
                situation = Situation(place[0], difficulty[0], players[0])
                scenarios.append((situation, [players[1], place[1], difficulty[1]]))
                if len(scenarios) > MOST_SCENARIOS:
                    source = self.document.source
                    raise BadInput(f"{source} makes over {MOST_SCENARIOS:,} scenarios.")
        return scenarios

    def _check_group(self, group: str, declaration: Declaration) -> dict[str, SettingValues]:
        checked = {}
        for name, values in getattr(self.written, group).items():
            with self.document.errors_at(group, name):
                checked[name] = declaration.check_settings(values or {})
        return checked


def default_groups(declaration: Declaration) -> dict[str, dict[str, Any]]:
    """Return the groups to use without a file: the last lesson, against each of its opponents."""
    name, lesson = list(declaration.lessons.items())[-1]
    players = {key: declaration.opponents[key] for key in lesson.opponents}
    return {"place": {name: {}}, "difficulty": {"normal": {}}, "players": players or {"any": {}}}


class SettingsSampler:
    """Draws each fight's settings from its seed.

    `overrides` come before an opponent's settings, and those before a lesson's. `scenarios`, each a
    list of layers of settings, replace the last lesson's opponents.
    """

    def __init__(
        self,
        declaration: Declaration,
        overrides: object,
        scenarios: Sequence[Sequence[SettingValues]] = (),
    ) -> None:
        self._settings = declaration.settings
        overrides = declaration.check_settings(overrides or {})
        self._spans = {}
        for number, (name, lesson) in enumerate(declaration.lessons.items(), 1):
            opponents = [[declaration.opponents[key]] for key in lesson.opponents] or [[]]
            options = (number == len(declaration.lessons) and scenarios) or opponents
            self._spans[name] = [
                self._spans_of(lesson.settings, *layers, overrides) for layers in options
            ]

    def _spans_of(self, *layers: SettingValues) -> list[tuple[float, float, bool]]:
        values = {name.lower(): value for layer in layers for name, value in layer.items()}
        return [
            (*setting.span(values.get(name.lower(), setting.default)), setting.whole)
            for name, setting in self._settings.items()
        ]

    def option(self, lesson: str, seed: int) -> int:
        """Return the index of the opponent or scenario that a seed draws."""
        return int(random.Random(seed).random() * len(self._spans[lesson]))

    def __call__(self, lesson: str, seed: int) -> dict[str, float]:
        share, options = random.Random(seed).random, self._spans[lesson]
        drawn = [
            low + (int(share() * (high - low + 1)) if whole else share() * (high - low))
            for low, high, whole in options[int(share() * len(options))]
        ]
        # The protocol has float32.
        return dict(zip(self._settings, array("f", drawn), strict=True))
