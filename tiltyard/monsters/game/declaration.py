"""The one file in which a game declares its sides, settings, opponents and lessons."""

import math
import random
from array import array
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tiltyard.core.errors import BadInput, unknown_name
from tiltyard.monsters.game.documents import Document, DocumentPart, Format, Identifier, YamlPath
from tiltyard.monsters.game.sides import Range, Side, check_distinct

FORMAT = 1
Distinct = AfterValidator(check_distinct)
Values = dict[Identifier, Any]  # of settings, as they are written


class Setting(DocumentPart):
    """A number that a fight begins with. A choice reaches the game as its place in the list."""

    range: Range | None = None
    whole: bool = False
    choices: tuple[Identifier, ...] = ()
    default: Any = None  # the lowest, or the first

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.range is None) == (not self.choices):
            raise ValueError("needs either a range or choices")
        self.span(self.default)
        return self

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the most that a game may be given."""
        return self.range or (0, len(self.choices) - 1)

    def span(self, value: Any) -> tuple[float, float]:
        """The ends between which it is drawn."""
        if self.range is None:
            names = [name.lower() for name in self.choices]
            if value is not None and str(value).lower() not in names:
                raise ValueError(f"should be one of {', '.join(self.choices)}")
            return (0 if value is None else names.index(str(value).lower()),) * 2
        low, high = self.range
        ends = value if isinstance(value, list | tuple) else [low if value is None else value] * 2
        are_numbers = len(ends) == 2 and all(isinstance(end, int | float) for end in ends)
        is_within = are_numbers and low <= ends[0] <= ends[1] <= high
        if not is_within or (self.whole and any(end % 1 for end in ends)):
            kind = "whole number" if self.whole else "number"
            raise ValueError(f"should be a {kind} from {low:g} to {high:g}, or [least, most]")
        return ends[0], ends[1]


class Lesson(DocumentPart):
    settings: Values = Field(default_factory=dict)
    opponents: tuple[Identifier, ...] = ()  # one is drawn for each fight


class Declaration(DocumentPart):
    format: Format
    name: str = Field(min_length=1, max_length=80)
    tick_ms: int = Field(ge=1, le=60_000)
    max_seconds: float = Field(gt=0, le=86_400)  # a fight that goes on longer is cut off
    sides: Annotated[dict[Identifier, Side], Field(min_length=1, max_length=16), Distinct]
    settings: Annotated[dict[Identifier, Setting], Field(max_length=256), Distinct] = Field({})
    opponents: dict[Identifier, Values] = Field(default_factory=dict)
    lessons: Annotated[dict[Identifier, Lesson], Field(min_length=1, max_length=32), Distinct] = (
        Field({"full": Lesson()})
    )

    @property
    def last_lesson(self) -> str:
        """The full game."""
        return list(self.lessons)[-1]

    @property
    def max_steps(self) -> int:
        return math.ceil(self.max_seconds * 1000 / self.tick_ms)

    def find(self, kind: Literal["side", "lesson", "setting"], name: object) -> str:
        """Its spelling here."""
        known = getattr(self, f"{kind}s")
        for one in known:
            if one.lower() == str(name).lower():
                return str(one)
        raise unknown_name(kind, f"{name!s:.80}", known)

    def number(self, side: str) -> int:
        return list(self.sides).index(side)

    def checked(self, values: object) -> Values:
        if not isinstance(values, Mapping):
            raise BadInput(f"Settings are a group of keys, among {', '.join(self.settings)}.")
        named = {self.find("setting", name): value for name, value in values.items()}
        for name, value in named.items():
            try:
                self.settings[name].span(value)
            except ValueError as error:
                raise BadInput(f"The setting {name}={value!r:.80} {error}.") from None
        return named

    def has_foes(self, lesson: str) -> bool:
        return bool(self.lessons[lesson].opponents or not self.opponents)


class Draws:
    """Each fight's settings, from its seed. Those given win over an opponent's or lesson's.

    `scenarios`, each in layers of settings, take the place of the last lesson's opponents.
    """

    def __init__(
        self, declaration: Declaration, given: object, scenarios: Sequence[Sequence[Values]] = ()
    ) -> None:
        self._settings = declaration.settings
        given = declaration.checked(given or {})
        self._spans = {}
        for number, (name, lesson) in enumerate(declaration.lessons.items(), 1):
            opponents = [[declaration.opponents[one]] for one in lesson.opponents] or [[]]
            options = (number == len(declaration.lessons) and scenarios) or opponents
            self._spans[name] = [self._spans_of(lesson.settings, *one, given) for one in options]

    def _spans_of(self, *layers: Values) -> list[tuple[float, float, bool]]:
        values = {name.lower(): value for layer in layers for name, value in layer.items()}
        return [
            (*setting.span(values.get(name.lower(), setting.default)), setting.whole)
            for name, setting in self._settings.items()
        ]

    def option(self, lesson: str, seed: int) -> int:
        """Which opponent or scenario that fight has."""
        return int(random.Random(seed).random() * len(self._spans[lesson]))

    def __call__(self, lesson: str, seed: int) -> dict[str, float]:
        share, options = random.Random(seed).random, self._spans[lesson]
        drawn = [
            low + (int(share() * (high - low + 1)) if whole else share() * (high - low))
            for low, high, whole in options[int(share() * len(options))]
        ]
        return dict(zip(self._settings, array("f", drawn), strict=True))  # as the protocol has them


@lru_cache(maxsize=8)
def read_declaration(text: str) -> Declaration:
    document = Document(text.removeprefix("\ufeff"), "The game's declaration")
    declaration = document.read(Declaration, FORMAT)

    def check_settings(values: Values, *place: str) -> None:
        for name, value in values.items():
            try:
                declaration.checked({name: value})
            except BadInput as error:
                raise document.problem([*place, name], str(error)) from None

    for name, values in declaration.opponents.items():
        check_settings(values, "opponents", name)
    for name, lesson in declaration.lessons.items():
        check_settings(lesson.settings, "lessons", name, "settings")
        place: YamlPath = "lessons", name, "opponents"
        for stranger in set(lesson.opponents) - set(declaration.opponents):
            raise document.problem(
                place, str(unknown_name("opponent", stranger, declaration.opponents))
            )
    return declaration
