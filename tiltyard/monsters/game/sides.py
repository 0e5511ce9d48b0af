"""One side in a game's declaration: the features that it sees, and the tree of its actions."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, model_validator

from tiltyard.core.errors import suggest
from tiltyard.monsters.game.documents import DocumentPart, Identifier
from tiltyard.monsters.game.drawing import MapPart
from tiltyard.monsters.game.outline import SLOTS, ActionTree, Path
from tiltyard.monsters.game.teaching import BriefingPart, GlossaryPart

MOST_ACTIONS = 1024
LEVELS = ("intent", "tactic")  # those that hold; the last level chooses at every tick
_DEFAULT_HOLD_MS = {"intent": 800, "tactic": 300}
_NAME = TypeAdapter(Identifier)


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


Range = Annotated[tuple[float, float], BeforeValidator(_read_range), AfterValidator(_check_range)]


def check_distinct(names: Any) -> Any:
    """Rules and settings may name them in any letter case."""
    seen: dict[str, str] = {}
    for name in names:
        if seen.setdefault(name.lower(), name) != name:
            raise ValueError(f"has both {seen[name.lower()]} and {name}")
    return names


Ranges = Annotated[dict[Identifier, Range], AfterValidator(check_distinct)]


class Features(DocumentPart):
    own: Ranges = Field(default_factory=dict, alias="self")
    world: Ranges = Field(default_factory=dict)
    entity: Ranges = Field(default_factory=dict)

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
        """In the order of `GameState.own`."""
        groups = {"self": self.own, "world": self.world}
        return {
            f"{group}.{name}": ends for group, one in groups.items() for name, ends in one.items()
        }

    @property
    def all_ranges(self) -> dict[str, tuple[float, float]]:
        return self.own_ranges | {f"entity.{name}": ends for name, ends in self.entity.items()}


def _paths(branch: Any, above: Path) -> Iterator[Path]:
    if isinstance(branch, Mapping) and branch:
        for name, below in branch.items():
            yield from _paths(below, (*above, name))
    elif isinstance(branch, list) and branch:
        yield from ((*above, name) for name in branch)
    else:
        raise ValueError(f"should list one action at least under {'/'.join(map(str, above))}")


def _read_tree(branches: Any) -> tuple[Path, ...]:
    paths = tuple(_paths(branches, ()))
    if len(paths) > MOST_ACTIONS:
        raise ValueError(f"has {len(paths):,} paths; the limit is {MOST_ACTIONS:,}")
    levels: dict[str, int] = {}
    for number, path in enumerate(paths):
        written = "/".join(map(str, path))
        if len(path) != len(paths[0]) or len(path) > len(LEVELS) + 1:
            raise ValueError(f"should have 1, 2 or 3 levels, as many everywhere, unlike {written}")
        if path in paths[:number]:
            raise ValueError(f"has {written} twice")
        for level, name in enumerate(path):
            try:
                _NAME.validate_python(name)
            except ValueError:
                raise ValueError(
                    f"has {name!r:.60}, which is no name of letters and digits"
                ) from None
            if levels.setdefault(name, level) != level:
                raise ValueError(f"has {name} at two levels, so a rule could not name it")
    check_distinct(levels)
    return paths


class DifficultyPart(DocumentPart):
    """What a lower level holds back. By default, the actions that are not always legal."""

    aggressive: tuple[Identifier, ...] | None = None
    risky: tuple[Identifier, ...] | None = None
    slowest_ms: int = Field(600, ge=0, le=60_000)  # the delay of its reactions at level 0
    targets: dict[Identifier, Annotated[float, Field(ge=0.01, le=0.99)]] = Field(
        {"easy": 0.8, "normal": 0.55, "hard": 0.3}  # the players' share of wins
    )


class Side(DocumentPart):
    features: Features
    actions: Annotated[tuple[Path, ...], BeforeValidator(_read_tree)]
    hold_ms: dict[Identifier, Annotated[int, Field(ge=1, le=600_000)]] = Field(default_factory=dict)
    briefing: BriefingPart = BriefingPart()
    glossary: GlossaryPart = GlossaryPart()
    difficulty: DifficultyPart = DifficultyPart()
    map: MapPart = MapPart()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        feared = (name for one in self.glossary.circumstances for name in one.if_feared)
        held_back = *(self.difficulty.aggressive or ()), *(self.difficulty.risky or ())
        own, entity = self.map.named()
        for kind, named, known in (
            ("feature of self or world", own, self.features.own_ranges),
            ("feature of an entity", entity, [f"entity.{name}" for name in self.features.entity]),
            ("action", held_back, self.tree.names),
            ("feature", [*self.briefing.facts, *self.briefing.stakes], self.seen),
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
        return ActionTree(self.actions)

    @cached_property
    def seen(self) -> dict[str, tuple[float, float]]:
        """The range of each feature that the game gives, by its name in an observation."""
        entity = {"present": (0.0, 1.0), **self.features.entity}
        slots = range(1, SLOTS + 1)
        entities = {f"entity{n}.{name}": ends for n in slots for name, ends in entity.items()}
        return entities | self.features.own_ranges

    @property
    def facts(self) -> dict[str, float | None]:
        nearest = (name for name in self.seen if self.features.entity and "entity1." in name)
        return self.briefing.facts or dict.fromkeys([*self.features.own_ranges, *nearest])

    @property
    def stakes(self) -> tuple[str, ...]:
        """By default, the first of its own features and the first of the world's."""
        groups = {"self": self.features.own, "world": self.features.world}
        firsts = (f"{group}.{next(iter(one))}" for group, one in groups.items() if one)
        return self.briefing.stakes or tuple(firsts) or ("entity1.present",)

    def held_for(self, node: Path) -> int:
        """In milliseconds."""
        level = LEVELS[len(node) - 1]
        return self.hold_ms.get(node[-1], self.hold_ms.get(level, _DEFAULT_HOLD_MS[level]))
