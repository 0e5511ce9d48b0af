"""A species: the YAML file that gives a monster its health, speed and abilities."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.text_files import read_text, to_yaml
from tiltyard.monsters.game.documents import Document, DocumentPart, Format

FORMAT = 1
SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("species").glob("*.yaml"))}

_Amount = Annotated[float, Field(ge=0, le=100_000)]
_Metres = Annotated[float, Field(ge=0, le=40)]
_Seconds = Annotated[float, Field(ge=0, le=600)]
_Resistance = Annotated[float, Field(ge=-1, le=1)]
_Words = Annotated[str, StringConstraints(strip_whitespace=True, max_length=80)]
DamageType = Annotated[
    Literal["physical", "fire", "holy", "shadow"], BeforeValidator(lambda name: str(name).lower())
]


class Ability(DocumentPart):
    """The name and the timing that every ability has."""

    name: _Words = ""
    windup: _Seconds = 0.3
    cooldown: _Seconds = 6  # This counts from the start of the wind-up.


class Attack(Ability):
    """An ability that damages or stuns a foe."""

    damage: _Amount = 0
    type: DamageType = "physical"
    reach: _Metres = 1.8
    stun: _Seconds = 0
    drain: float = Field(0, ge=0, le=10)  # the share of the damage that heals the attacker

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.damage or self.stun):
            raise ValueError("needs some damage or stun")
        return self


class Melee(Attack):
    """A quick attack at close range."""

    windup: _Seconds = 0.2
    cooldown: _Seconds = 1


class Ranged(Melee):
    """A quick attack from a distance."""

    reach: _Metres = 10


class Leap(Attack):
    """An attack that carries the attacker to its target."""

    reach: _Metres = 8


class Area(Attack):
    """An attack on every foe within a radius."""

    reach: _Metres = 0  # This is the distance to its centre. At 0 it lands around the attacker.
    radius: float = Field(3, gt=0, le=40)


class Summon(Ability):
    """An ability that calls minions. `health` and `damage` are each minion's."""

    count: int = Field(2, ge=1, le=3)
    health: float = Field(20, gt=0, le=100_000)
    damage: _Amount = 4
    type: DamageType = "physical"
    lasts: float = Field(12, gt=0, le=600)
    cooldown: _Seconds = 15


class Buff(Ability):
    """An ability that heals the user and its allies, and raises their damage for a while."""

    boost: float = Field(0, ge=0, le=10)  # the share that it adds to damage
    heal: _Amount = 0
    lasts: _Seconds = 6
    cooldown: _Seconds = 12


class Abilities(DocumentPart):
    """A fighter's ability in each slot, if it has one."""

    melee: Melee | None = None
    special: Attack | None = None
    ranged: Ranged | None = None
    stun: Attack | None = None
    area: Area | None = None
    summon: Summon | None = None
    buff: Buff | None = None
    leap: Leap | None = None


class Resistances(DocumentPart):
    """The share of each type of damage that is resisted. A negative share is a weakness."""

    physical: _Resistance = 0
    fire: _Resistance = 0
    holy: _Resistance = 0
    shadow: _Resistance = 0


class Fighter(DocumentPart):
    """The statistics that monsters, players and minions all have."""

    health: float = Field(gt=0, le=100_000)
    speed: float = Field(ge=0, le=15)  # metres a second
    regeneration: _Amount = 0  # health a second
    sunlight_damage: _Amount = 0  # health lost each second in sunlight
    resistances: Resistances = Resistances()
    abilities: Abilities = Abilities()


class Species(Fighter):
    """A monster's statistics, with its name and its family."""

    format: Format = 1
    name: _Words = Field(min_length=1)
    family: Annotated[_Words, AfterValidator(str.lower)] = Field(min_length=1)
    source: str | None = None  # whom to credit

    def to_yaml(self) -> str:
        """Return the species as YAML, with every default written out."""
        return to_yaml({"format": FORMAT, "name": self.name} | self.model_dump(exclude_none=True))


def read_species(given: Any) -> Species:
    """Read a species from a shipped name or a YAML file."""
    if isinstance(given, Species):
        return given
    if not isinstance(given, str | os.PathLike):
        raise BadInput("env.kwargs.species is one name, or one YAML file.")
    name = os.fspath(given)
    path = SHIPPED.get(name.strip().lower(), Path(name).expanduser())
    if not (path.suffix or os.path.exists(path)):  # noqa: PTH110 (which takes any name)
        raise BadInput(
            f"Unknown species {name:.80}.{suggest(name, SHIPPED)} "
            f"Give a YAML file, or one of {', '.join(SHIPPED)}."
        )
    return Document(read_text(path), name).read(Species, FORMAT)
