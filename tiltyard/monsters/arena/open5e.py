"""Reads Open5e's creatures from its API's files, whose rows are `{model, pk, fields}`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from tiltyard.core.errors import BadInput
from tiltyard.core.tables import JsonCursor
from tiltyard.core.text_files import decode_text

MOST_BYTES = 2**26  # This limits each file. The whole SRD takes under a fiftieth of it.

_Feet = Annotated[float, Field(ge=0, le=100_000)]
_Kinds = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]


class _Row(BaseModel):
    name: str = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if value not in (None, "")}


class CreatureFeature(_Row):
    """An action or a trait. Only its text is used, since the files' damage columns are unsound."""

    parent: str
    desc: str = Field("", max_length=20_000)
    action_type: str = "ACTION"


class Creature(_Row):
    """A creature's stat block, with its actions and traits."""

    type: str = "unknown"
    document: str = "unknown"
    hit_points: float = Field(gt=0, le=100_000)
    walk: _Feet = 0
    fly: _Feet = 0
    swim: _Feet = 0
    burrow: _Feet = 0
    climb: _Feet = 0
    damage_resistances: _Kinds = []
    damage_immunities: _Kinds = []
    damage_vulnerabilities: _Kinds = []
    condition_immunities: _Kinds = []
    nonmagical_attack_resistance: bool = False
    nonmagical_attack_immunity: bool = False
    actions: list[CreatureFeature] = []
    traits: list[CreatureFeature] = []


_RowType = TypeVar("_RowType", bound=_Row)


def read_creatures(folder: Path) -> list[Creature]:
    """Read Creature.json, and attach the actions and traits from the files beside it."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is no folder. Give the one that holds Creature.json.")
    files = {path.name.lower(): path for path in folder.iterdir()}
    for name in ("Creature.json", "CreatureAction.json"):
        if name.lower() not in files:
            raise BadInput(f"{folder} has no {name}.")
    creatures: dict[str, Creature] = {}
    for key, creature, place in _rows(files["creature.json"], Creature):
        if creatures.setdefault(key, creature) != creature:
            raise BadInput(f"{place}: another creature has the pk {key!r:.80}.")
    for kind in ("action", "trait"):
        if path := files.get(f"creature{kind}.json"):
            for _, feature, _ in _rows(path, CreatureFeature):
                if feature.parent in creatures:
                    getattr(creatures[feature.parent], f"{kind}s").append(feature)
    return list(creatures.values())


def _rows(path: Path, kind: type[_RowType]) -> Iterator[tuple[str, _RowType, str]]:
    if path.stat().st_size > MOST_BYTES:
        raise BadInput(f"{path} is over {MOST_BYTES // 2**20} MiB, the limit.")
    for row, place in JsonCursor(decode_text(path.read_bytes(), path), path).rows():
        row = _lower_keys(row)
        if "pk" not in row or not (fields := _lower_keys(row.get("fields"))):
            raise BadInput(f"{place}: an Open5e row has a pk and fields.")
        try:
            yield str(row["pk"]), kind.model_validate(fields), place
        except ValidationError as error:
            problem = error.errors()[0]
            raise BadInput(f"{place}: {problem['loc'][0]}: {problem['msg']}.") from None


def _lower_keys(given: Any) -> dict[str, Any]:
    pairs = given.items() if isinstance(given, dict) else ()
    return {key.strip().lower(): value for key, value in pairs}
