"""A game's declaration: the YAML file that lists its sides, settings, opponents and lessons."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from tiltyard.core.errors import BadInput, suggest, unknown_name
from tiltyard.monsters.game.documents import Document, DocumentPart, Format, Identifier, is_name
from tiltyard.monsters.game.outline import SLOTS, ActionPath, ActionTree

FORMAT = 1
MOST_ACTIONS = 1024
LEVELS = ("intent", "tactic")  # These are held. The last level is chosen at every tick.
_DEFAULT_HOLD_MS = {"intent": 800, "tactic": 300}

SettingValues = dict[Identifier, Any]  # The values are as the user wrote them.
_Phrase = Annotated[str, Field(min_length=1, max_length=80)]


def _read_range(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() == "flag":
        return 0, 1
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError("should be `flag`, or a range such as [0, 100]")
    return value


def _check_range(ends: tuple[float, float]) -> tuple[float, float]:
    if not -1e9 <= ends[0] < ends[1] <= 1e9:
        raise ValueError("should rise from its first number to its second, within ±1e9")
    return ends


def _check_distinct(names: Any) -> Any:
    """Refuse names that differ only in letter case, since rules and settings ignore case."""
    seen: dict[str, str] = {}
    for name in names:
        if seen.setdefault(name.lower(), name) != name:
            raise ValueError(f"has both {seen[name.lower()]} and {name}")
    return names


_Distinct = AfterValidator(_check_distinct)
_Range = Annotated[tuple[float, float], BeforeValidator(_read_range), AfterValidator(_check_range)]
_Ranges = Annotated[dict[Identifier, _Range], _Distinct]


class Features(DocumentPart):
    """The range of each feature that a side sees: of itself, of the world and of each entity."""

    own: _Ranges = Field(default_factory=dict, alias="self")
    world: _Ranges = Field(default_factory=dict)
    entity: _Ranges = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_entity(self) -> Self:
        names = [name.lower() for name in self.entity]
        if names and "distance" not in names:
            raise ValueError("needs entity.distance, by which the nearest are found")
        if "present" in names:
            raise ValueError("cannot have entity.present, which Tiltyard adds")
        return self

    @property
    def own_ranges(self) -> dict[str, tuple[float, float]]:
        """The ranges of `self.*` and `world.*`, in the order of `GameState.own`."""
        own = {f"self.{name}": ends for name, ends in self.own.items()}
        return own | {f"world.{name}": ends for name, ends in self.world.items()}

    @property
    def all_ranges(self) -> dict[str, tuple[float, float]]:
        """The ranges of `self.*`, `world.*` and `entity.*`."""
        return self.own_ranges | {f"entity.{name}": ends for name, ends in self.entity.items()}


def _paths(branch: Any, above: ActionPath) -> Iterator[ActionPath]:
    if isinstance(branch, Mapping) and branch:
        for name, below in branch.items():
            yield from _paths(below, (*above, name))
    elif isinstance(branch, list) and branch:
        yield from ((*above, name) for name in branch)
    else:
        raise ValueError(f"should list one action at least under {'/'.join(map(str, above))}")


def _read_tree(branches: Any) -> tuple[ActionPath, ...]:
    paths = tuple(_paths(branches, ()))
    if len(paths) > MOST_ACTIONS:
        raise ValueError(f"has {len(paths):,} paths; the limit is {MOST_ACTIONS:,}")
    levels: dict[str, int] = {}
    for number, path in enumerate(paths):
        written = "/".join(map(str, path))
        if len(path) != len(paths[0]) or len(path) > len(LEVELS) + 1:
            raise ValueError(f"should have 1 to 3 levels, the same in every path, unlike {written}")
        if path in paths[:number]:
            raise ValueError(f"has {written} twice")
        for level, name in enumerate(path):
            if not is_name(name):
                raise ValueError(f"has {name!r:.60}, which is not a name of letters and digits")
            if levels.setdefault(name, level) != level:
                raise ValueError(f"has {name} at two levels, so a rule could not name it")
    _check_distinct(levels)
    return paths


def _with_steps(facts: Any) -> Any:
    return dict.fromkeys(map(str, facts)) if isinstance(facts, list) else facts


class BriefingPart(DocumentPart):
    """The key `briefing`, which says what a language model is told of a state."""

    # Each fact is a feature, with the step that it is rounded to.
    facts: Annotated[
        dict[_Phrase, Annotated[float, Field(gt=0)] | None], BeforeValidator(_with_steps)
    ] = Field({})
    stakes: tuple[_Phrase, ...] = Field((), max_length=3)  # A step predicts how these change.
    # An action that is not listed here targets the nearest entity.
    targets: dict[Identifier, Identifier] = Field({})


class Circumstance(DocumentPart):
    """A rule's condition, with the words that lore uses for it."""

    when: str = Field(min_length=1)
    words: tuple[_Phrase, ...] = Field(min_length=1)
    means: _Phrase | None = None  # A model recognises other wordings by this sentence.
    if_feared: tuple[Identifier, ...] = ()  # A monster with this weakness avoids these actions.


class GlossaryPart(DocumentPart):
    """The key `glossary`, which maps the words of lore to conditions and actions."""

    circumstances: tuple[Circumstance, ...] = Field((), max_length=256)
    actions: dict[Identifier, tuple[_Phrase, ...]] = Field({})


class DifficultyPart(DocumentPart):
    """The actions that low levels hold back. By default, those are the ones not always legal."""

    aggressive: tuple[Identifier, ...] | None = None
    risky: tuple[Identifier, ...] | None = None
    slowest_ms: int = Field(600, ge=0, le=60_000)  # the reaction delay at level 0
    targets: dict[Identifier, Annotated[float, Field(ge=0.01, le=0.99)]] = Field(
        {"easy": 0.8, "normal": 0.55, "hard": 0.3}  # the players' share of wins
    )


class MapPart(DocumentPart):
    """How the studio draws a fight. It defaults to the features named x, y, health and foe."""

    at: tuple[str, ...] | None = Field(None, max_length=2)
    entities: tuple[str, ...] | None = Field(None, max_length=2)
    relative: bool = False  # An entity's position is measured from the side's own.
    health: str | None = None  # A drop in this feature is shown as damage.
    foe: str | None = None  # Without this flag, every entity is a foe.
    kinds: tuple[str, ...] = ()  # These flags give an entity its name.
    # Each landmark is x, y and a radius.
    landmarks: dict[Identifier, tuple[FiniteFloat, FiniteFloat, FiniteFloat]] = Field({})

    def named(self) -> tuple[list[str], list[str]]:
        """Return the side's own features that the map uses, and the entities' features."""
        own, entity = [*(self.at or ()), self.health], [*(self.entities or ()), self.foe]
        return list(filter(None, own)), [*filter(None, entity), *self.kinds]


class Side(DocumentPart):
    """One side of a fight: the features that it sees, and the tree of its actions."""

    features: Features
    actions: Annotated[tuple[ActionPath, ...], BeforeValidator(_read_tree)]
    hold_ms: dict[Identifier, Annotated[int, Field(ge=1, le=600_000)]] = Field(default_factory=dict)
    briefing: BriefingPart = BriefingPart()
    glossary: GlossaryPart = GlossaryPart()
    difficulty: DifficultyPart = DifficultyPart()
    map: MapPart = MapPart()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        feared = chain.from_iterable(entry.if_feared for entry in self.glossary.circumstances)
        held_back = *(self.difficulty.aggressive or ()), *(self.difficulty.risky or ())
        own, entity = self.map.named()
        for kind, named, known in (
            ("feature of self or world", own, self.features.own_ranges),
            ("feature of an entity", entity, [f"entity.{name}" for name in self.features.entity]),
            ("action", held_back, self.tree.names),
            ("feature", [*self.briefing.facts, *self.briefing.stakes], self.feature_ranges),
            ("action", [*self.briefing.targets, *self.glossary.actions, *feared], self.tree.names),
        ):
            for name in (name for name in named if name not in known):
                raise ValueError(f"names {name}, which is no {kind}.{suggest(name, known)}")
        return self

    @model_validator(mode="after")
    def _check_holds(self) -> Self:
        known = {*LEVELS, *(name for path in self.actions for name in path[:-1])}
        for name in self.hold_ms.keys() - known:
            raise ValueError(f"has hold_ms for {name}, no intent or tactic.{suggest(name, known)}")
        return self

    @cached_property
    def tree(self) -> ActionTree:
        """The side's actions as a tree of intents, tactics and executions."""
        return ActionTree(self.actions)

    @cached_property
    def feature_ranges(self) -> dict[str, tuple[float, float]]:
        """The range of each feature that the game gives, by its name in an observation."""
        entity = {"present": (0.0, 1.0), **self.features.entity}
        slots = range(1, SLOTS + 1)
        entities = {f"entity{n}.{name}": ends for n in slots for name, ends in entity.items()}
        return entities | self.features.own_ranges

    @property
    def facts(self) -> dict[str, float | None]:
        """The features in a prompt. They default to the side's own and the nearest entity's."""
        names = ["present", *self.features.entity] if self.features.entity else []
        nearest = (f"entity1.{name}" for name in names)
        return self.briefing.facts or dict.fromkeys([*self.features.own_ranges, *nearest])

    @property
    def stakes(self) -> tuple[str, ...]:
        """The features that a step predicts. They default to the first of `self` and of `world`."""
        groups = {"self": self.features.own, "world": self.features.world}
        firsts = (f"{group}.{next(iter(ranges))}" for group, ranges in groups.items() if ranges)
        return self.briefing.stakes or tuple(firsts) or ("entity1.present",)

    def hold_ms_of(self, node: ActionPath) -> int:
        """Return for how many milliseconds an intent or a tactic is held once it is chosen."""
        level = LEVELS[len(node) - 1]
        return self.hold_ms.get(node[-1], self.hold_ms.get(level, _DEFAULT_HOLD_MS[level]))


class Setting(DocumentPart):
    """A number that a fight begins with. A choice reaches the game as its index in `choices`."""

    range: _Range | None = None
    whole: bool = False
    choices: tuple[Identifier, ...] = ()
    default: Any = None  # None means the lowest number, or the first choice.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.range is None) == (not self.choices):
            raise ValueError("needs either a range or choices")
        self.span(self.default)
        return self

    @property
    def ends(self) -> tuple[float, float]:
        """The lowest and the highest value that a game may be given."""
        return self.range or (0, len(self.choices) - 1)

    def span(self, value: Any) -> tuple[float, float]:
        """Return the bounds from which a written value is drawn, or raise `ValueError`."""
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
    """One stage of the curriculum: its settings, and the opponents that it is played against."""

    settings: SettingValues = Field(default_factory=dict)
    opponents: tuple[Identifier, ...] = ()  # One is drawn for each fight.


class Declaration(DocumentPart):
    """All that a game declares about itself."""

    format: Format
    name: str = Field(min_length=1, max_length=80)
    tick_ms: int = Field(ge=1, le=60_000)
    max_seconds: float = Field(gt=0, le=86_400)  # A longer fight is truncated.
    sides: Annotated[dict[Identifier, Side], Field(min_length=1, max_length=16), _Distinct]
    settings: Annotated[dict[Identifier, Setting], Field(max_length=256), _Distinct] = Field({})
    opponents: dict[Identifier, SettingValues] = Field(default_factory=dict)
    lessons: Annotated[dict[Identifier, Lesson], Field(min_length=1, max_length=32), _Distinct] = (
        Field({"full": Lesson()})
    )

    @property
    def last_lesson(self) -> str:
        """The name of the last lesson, which is the full game."""
        return list(self.lessons)[-1]

    @property
    def max_steps(self) -> int:
        """The number of ticks after which a fight is truncated."""
        return math.ceil(self.max_seconds * 1000 / self.tick_ms)

    def find(self, kind: Literal["side", "lesson", "setting"], name: object) -> str:
        """Return the declared spelling of a name that is given in any letter case."""
        known = getattr(self, f"{kind}s")
        for declared in known:
            if declared.lower() == str(name).lower():
                return str(declared)
        raise unknown_name(kind, f"{name!s:.80}", known)

    def number(self, side: str) -> int:
        """Return a side's index."""
        return list(self.sides).index(side)

    def check_settings(self, values: object) -> SettingValues:
        """Return the values under their settings' declared names, or raise `BadInput`."""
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
        """Say whether a lesson is a fight against someone."""
        return bool(self.lessons[lesson].opponents or not self.opponents)


@lru_cache(maxsize=8)
def read_declaration(text: str) -> Declaration:
    """Parse and validate a declaration, including the settings of its opponents and lessons."""
    document = Document(text.removeprefix("\ufeff"), "The game's declaration")
    declaration = document.read(Declaration, FORMAT)

    def check_settings(values: SettingValues, *path: str) -> None:
        for name, value in values.items():
            with document.errors_at(*path, name):
                declaration.check_settings({name: value})

    for name, values in declaration.opponents.items():
        check_settings(values, "opponents", name)
    for name, lesson in declaration.lessons.items():
        check_settings(lesson.settings, "lessons", name, "settings")
        for missing in set(lesson.opponents) - set(declaration.opponents):
            error = unknown_name("opponent", missing, declaration.opponents)
            raise document.problem(["lessons", name, "opponents"], str(error))
    return declaration
