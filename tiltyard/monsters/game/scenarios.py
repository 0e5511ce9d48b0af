"""The file of scenarios, and the drawing of each fight's settings.

A scenario is a place, a difficulty and some players, each of them a group of a game's settings.
The file's part `held_out` has places and players that are only evaluated on.
"""

import os
import random
import warnings
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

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


class _HeldOutSchema(DocumentPart):
    places: _Groups = Field({})
    players: _Groups = Field({})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.places or self.players):
            raise ValueError("needs places or players")
        return self


class _ScenarioSchema(DocumentPart):
    format: Format = 1
    places: _Groups = Field({})
    difficulties: _Groups = Field({})
    players: _Groups = Field({})
    scenarios: tuple[_ListedScenario, ...] = Field((), max_length=MOST_SCENARIOS)
    held_out: _HeldOutSchema | None = None


_GROUPS = dict(zip(Situation._fields, ("places", "difficulties", "players"), strict=True))
_LAYERS = ("players", "place", "difficulty")  # A later layer's settings override an earlier's.
_Group = tuple[str, SettingValues]  # a name, and its settings
_Combination = tuple[Situation, list[SettingValues]]
_Span = tuple[float, float, bool]  # a setting's least and greatest value, and whether it is whole


@dataclass(frozen=True)
class ScenarioFile:
    """A validated file of scenarios. Its settings are checked later, against a game."""

    document: Document
    written: _ScenarioSchema
    is_held_out: bool = False  # whether the held-out scenarios are played, in place of the others

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file of scenarios, or raise `BadInput` with the line of its first mistake."""
        document = Document(read_text(Path(path).expanduser()), os.fspath(path))
        return cls(document, document.read(_ScenarioSchema, FORMAT))

    @property
    def text(self) -> str:
        """The file's text, of which a run keeps a copy."""
        return self.document.text

    @property
    def held_out_groups(self) -> list[str]:
        """Which of `places` and `players` the file holds out."""
        return [name for name, groups in self.written.held_out or () if groups]

    def combinations(self, declaration: Declaration) -> list[_Combination]:
        """Return each scenario that is played, with its layers of settings."""
        training = self._training(declaration)
        held_out = self._held_out(training, declaration) if self.written.held_out else []
        return held_out if self.is_held_out else training

    def check_held_out_play(
        self, declaration: Declaration, lesson: str | None, overrides: object
    ) -> None:
        """Refuse a lesson with no scenarios, and warn of settings that replace held-out ones."""
        if declaration.find("lesson", lesson or declaration.last_lesson) != declaration.last_lesson:
            raise BadInput(
                f"Scenarios are played only in the last lesson, so held_out=true would change "
                f"nothing in {lesson}. Give env.kwargs.lesson=null."
            )
        parts = (self._check_group(declaration, "held_out", name) for name in self.held_out_groups)
        held = {key for groups in parts for values in groups.values() for key in values}
        if replaced := sorted(held & declaration.check_settings(overrides or {}).keys()):
            warnings.warn(
                f"env.kwargs.settings replaces {', '.join(replaced)} in the held-out scenarios, so "
                "they may be the same as those of training.",
                stacklevel=1,
            )

    def _training(self, declaration: Declaration) -> list[_Combination]:
        """Return the listed scenarios, or all combinations if none is listed.

        A part that a scenario leaves out takes each of the file's values in turn, or the game's.
        """
        unnamed = default_groups(declaration)
        groups = {kind: self._check_group(declaration, group) for kind, group in _GROUPS.items()}
        scenarios: list[_Combination] = []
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
            self._add_combinations(scenarios, options)
        return scenarios

    def _held_out(
        self, training: Sequence[_Combination], declaration: Declaration
    ) -> list[_Combination]:
        """Combine the held-out groups. Whatever is not held out is the same as in training."""
        groups = {kind: dict(_groups_of(kind, training)) for kind in _GROUPS}
        kinds = [kind for kind, group in _GROUPS.items() if group in self.held_out_groups]
        groups |= {
            kind: self._check_group(declaration, "held_out", _GROUPS[kind]) for kind in kinds
        }
        scenarios: list[_Combination] = []
        self._add_combinations(scenarios, [list(groups[kind].items()) for kind in _GROUPS])
        for kind in kinds:
            if shared := _find_overlap(kind, scenarios, training, declaration):
                why = (
                    f"{shared[0]} is not held out, since a fight of {shared[1]} can have the same "
                    "settings. Give it a value or a range that training does not have."
                )
                raise self.document.problem(["held_out", _GROUPS[kind], shared[0]], why)
        return scenarios

    def _add_combinations(
        self, scenarios: list[_Combination], options: Sequence[Sequence[_Group]]
    ) -> None:
        for place, difficulty, players in product(*options):
            situation = Situation(place[0], difficulty[0], players[0])
            scenarios.append((situation, [players[1], place[1], difficulty[1]]))
            if len(scenarios) > MOST_SCENARIOS:
                raise BadInput(f"{self.document.source} makes over {MOST_SCENARIOS:,} scenarios.")

    def _check_group(self, declaration: Declaration, *path: str) -> dict[str, SettingValues]:
        checked = {}
        for name, values in attrgetter(".".join(path))(self.written).items():
            with self.document.errors_at(*path, name):
                checked[name] = declaration.check_settings(values or {})
        return checked


def held_out_part(file: ScenarioFile | None) -> ScenarioFile:
    """Return the file set to play its held-out scenarios, or raise `BadInput` if it has none."""
    if not (file and file.held_out_groups):
        lack = f"{file.document.source} has none" if file else "no file is given as scenarios"
        raise BadInput(f"held_out=true plays the part held_out of a file of scenarios, and {lack}.")
    return replace(file, is_held_out=True)


def _groups_of(kind: str, scenarios: Sequence[_Combination]) -> list[_Group]:
    return [(getattr(names, kind), layers[_LAYERS.index(kind)]) for names, layers in scenarios]


def _find_overlap(
    kind: str,
    held_out: Sequence[_Combination],
    training: Sequence[_Combination],
    declaration: Declaration,
) -> tuple[str, str] | None:
    """Name a held-out group and a training one that can draw the same values of their settings.

    The values are those of whole scenarios, since one layer may override another.
    """
    named = {key for _, values in _groups_of(kind, [*held_out, *training]) for key in values}
    columns = [number for number, key in enumerate(declaration.settings) if key in named]
    lesson = declaration.lessons[declaration.last_lesson].settings

    def distinct(scenarios: Sequence[_Combination]) -> dict[tuple[_Span, ...], str]:
        spans = ((_spans(declaration, lesson, *layers), names) for names, layers in scenarios)
        return {tuple(row[n] for n in columns): getattr(names, kind) for row, names in spans}

    seen = distinct(training)
    lows, highs, _ = np.array(list(seen)).reshape(len(seen), -1, 3).transpose(2, 0, 1)
    for spans, name in distinct(held_out).items():
        low, high, whole = np.array(spans).reshape(-1, 3).T
        shared = np.minimum(high, highs) - np.maximum(low, lows)
        # Two ranges of real numbers that only touch never draw the same value.
        can_touch = (whole > 0) | (low == high) | (lows == highs)
        for row in np.flatnonzero(((shared > 0) | (can_touch & (shared == 0))).all(1)):
            return name, list(seen.values())[row]
    return None


def _spans(declaration: Declaration, *layers: SettingValues) -> list[_Span]:
    values = {name.lower(): value for layer in layers for name, value in layer.items()}
    return [
        (*setting.span(values.get(name.lower(), setting.default)), setting.whole)
        for name, setting in declaration.settings.items()
    ]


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
                _spans(declaration, lesson.settings, *layers, overrides) for layers in options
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
