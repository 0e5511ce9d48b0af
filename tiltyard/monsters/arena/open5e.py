"""Reads Open5e's creatures, and converts them into species for `tiltyard species import`.

The rows of its API's files are `{model, pk, fields}`. A stat block has from 1 to 600 hit points,
and one arena has to suit them all. So health and damage grow with the square root of its figures.
"""

import math
import re
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from tiltyard.core.errors import BadInput
from tiltyard.core.tables import JsonCursor
from tiltyard.core.text_files import decode_text, to_yaml
from tiltyard.monsters.arena.species import FORMAT, Species
from tiltyard.runs.store import require_empty, staged_folder

MOST_BYTES = 2**26  # This limits each file. The whole SRD takes under a fiftieth of it.
_TYPES = {
    **dict.fromkeys(("bludgeoning", "piercing", "slashing"), "physical"),
    "fire": "fire",
    "radiant": "holy",
    "necrotic": "shadow",
}
_COUNTS = {"two": 2, "three": 3, "four": 4, "five": 5}
_DAMAGE = re.compile(r"(plus |taking )?\b(\d{1,4})(?: \([^)]{1,20}\))? ([a-z]+) damage")
_AREA = re.compile(r"(\d{1,4})-foot[ -](cone|line|radius)|each [^.]{0,60}?within (\d{1,4}) f")
_STUN = re.compile(r"paralyzed|stunned|frightened|charmed|unconscious|possessed|restrained")
_RIDERS = re.compile(r"grappled|prone|poisoned|cursed|diseased|hit point maximum|ignites|blinded")

_Feet = Annotated[float, Field(ge=0, le=100_000)]
_Kinds = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
_Values = dict[str, Any]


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


def _lower_keys(row: Any) -> dict[str, Any]:
    pairs = row.items() if isinstance(row, dict) else ()
    return {key.strip().lower(): value for key, value in pairs}


def import_species(folder: str, out: str) -> dict[str, Any]:
    """Write a folder of species, whole or not at all, and return what was written and skipped."""
    location = require_empty(out)
    written: dict[str, dict[str, Any]] = {}
    skipped = []
    with staged_folder(location) as partial:
        for creature in read_creatures(Path(folder).expanduser()):
            values, omitted = _convert(creature)
            if not any(slot.get("damage") for slot in values.get("abilities", {}).values()):
                skipped.append({"name": creature.name, "reason": "it has no action that hurts."})
                continue
            Species.model_validate(values)
            stem = "-".join(re.findall(r"\w+", values["name"]))[:60] or "creature"
            names = (f"{stem}{ending}.yaml" for ending in chain([""], map("-{}".format, count(2))))
            name = next(name for name in names if name not in written)
            notes = ("".join(filter(str.isprintable, note)) for note in omitted)
            heading = "".join(f"# Not expressed: {note}\n" for note in notes)
            (partial / name).write_text(heading + to_yaml(values), "utf-8")
            written[name] = {
                "file": name,
                "name": creature.name,
                "abilities": list(values["abilities"]),
                "not_expressed": omitted,
            }
        if not written:
            raise BadInput(f"{folder} holds no creature with an action that hurts.")
    return {"out": str(location), "species": list(written.values()), "skipped": skipped}


def _convert(creature: Creature) -> tuple[_Values, list[str]]:
    """Return the values of a species' file, and notes on what the arena cannot express."""
    omitted: list[str] = []
    feet = max(creature.walk, creature.fly, creature.swim, creature.burrow)
    values = {
        "format": FORMAT,
        "name": creature.name.lower()[:80],
        "family": creature.type.lower()[:80],
        "source": f"Converted from Open5e's document {creature.document}, under its licence.",
        "health": min(round(120 + 15 * math.sqrt(creature.hit_points)), 100_000),
        "speed": round(min(2.4 + 0.08 * feet, 7), 1) if feet else 0,
        "abilities": _abilities(creature, omitted),
        **_traits(creature, omitted),
        "resistances": _resistances(creature, omitted),
    }
    ways = "fly", "swim", "burrow", "climb"
    omitted += [f"{way} speed" for way in ways if getattr(creature, way)]
    if creature.condition_immunities:
        omitted.append(f"immunity to being {', '.join(creature.condition_immunities)}")
    return {key: value for key, value in values.items() if value != {}}, omitted


def _abilities(creature: Creature, omitted: list[str]) -> _Values:
    candidates: list[tuple[CreatureFeature, str, _Values, list[str]]] = []
    attacks = 1
    for action in creature.actions:
        text, lost = action.desc.lower(), list[str]()
        if action.name.lower() == "multiattack":
            attacks = next((count for word, count in _COUNTS.items() if f"makes {word}" in text), 2)
        elif abilities := _read_action(text, lost):
            candidates += [(action, slot, ability, lost) for slot, ability in abilities.items()]
        else:
            omitted.append(action.name + " (legendary)" * (action.action_type != "ACTION"))

    # The lightest blow is its ordinary attack, and the heaviest its special one.
    candidates.sort(key=lambda entry: -entry[2].get("damage", 0))
    blows = [index for index, entry in enumerate(candidates) if entry[1] == "melee"]
    slots: _Values = {}
    for index, (action, slot, ability, lost) in enumerate(candidates):
        if slot == "melee" and index != blows[-1]:
            slot, ability = "special", ability | {"damage": 2 * ability["damage"]}
        elif slot == "melee":
            ability = ability | {"cooldown": round(1.2 / math.sqrt(attacks), 1)}
        if slot in slots:
            omitted.append(f"{action.name} (its {slot} slot is taken)")
        else:
            slots[slot] = {"name": action.name.lower()[:80], **ability}
            omitted += [note for part in lost if (note := f"{action.name}'s {part}") not in omitted]
    return slots


def _read_action(text: str, lost: list[str]) -> dict[str, _Values]:
    """Return an action's abilities by slot. A spear has two, since it is thrust and thrown."""
    if re.search(r"magically calls|summon", text):
        lost.append("kinds of creature")
        return {"summon": {"count": 2}}
    hit = _read_damage(text, lost)
    stun = _STUN.search(text.partition("saving throw")[2])
    riders = _RIDERS.findall(text.partition("hit:")[2])
    lost += dict.fromkeys(f"effect: {rider}" for rider in riders)
    if stun:
        lost.append(f"effect: {stun[0]} (a stun instead)")
        hit = hit | {"stun": 1.5}
    if not hit:
        return {}
    area = _AREA.search(text)
    if "attack:" in text[:60]:
        ways = {"melee": r"reach (\d{1,4})", "ranged": r"range (\d{1,4})"}
        reaches = {slot: re.search(way, text) for slot, way in ways.items()}
        return {
            "stun" if stun and slot == "melee" else slot: hit | {"reach": _metres(feet[1])}
            for slot, feet in reaches.items()
            if feet
        }
    if "damage" not in hit:
        feet = re.search(r"within (\d{1,4}) f", text)
        return {"stun": hit | {"reach": _metres(feet[1] if feet else "30")}}
    if "jump" in text:
        return {"leap": hit}
    if area and area[2] in ("cone", "line"):
        return {"area": hit | {"reach": min(_metres(area[1]), 8), "radius": 3}}
    return {"area": hit | {"radius": min(_metres(area[1] or area[3]), 5)}} if area else {}


def _read_damage(text: str, lost: list[str]) -> _Values:
    """Add up the first hit and what is added to it. The largest part gives the type."""
    hits = _DAMAGE.findall(text)
    parts = hits[:1] + [part for part in hits[1:] if part[0]]
    if not (total := sum(int(amount) for _, amount, _ in parts)):
        return {}
    kind = max(parts, key=lambda part: int(part[1]))[2]
    main = _TYPES.get(kind, "physical")
    lost += dict.fromkeys(
        f"{other} damage ({main} instead)" for *_, other in parts if _TYPES.get(other) != main
    )
    drain = {"drain": 0.5} if "regains hit points" in text else {}
    return {"damage": round(4 * math.sqrt(total)), "type": main, **drain}


def _metres(feet: str) -> float:
    """Convert a reach to the distance between centres, which never spans the whole arena."""
    return round(min(0.3 + 0.3 * int(feet), 12), 1)


def _traits(creature: Creature, omitted: list[str]) -> _Values:
    values = {}
    for trait in creature.traits:
        text = trait.desc.lower()
        if regained := re.search(r"regains (\d{1,4}) hit points at the start", text):
            values["regeneration"] = int(regained[1]) / 10
        elif burned := re.search(r"takes (\d{1,4}) radiant damage[^.]{0,80}sunlight", text):
            values["sunlight_damage"] = int(burned[1]) / 10
            omitted.append(f"{trait.name}, but for sunlight")
        else:
            omitted.append(trait.name)
    return values


def _resistances(creature: Creature, omitted: list[str]) -> _Values:
    shares: dict[str, float] = {}
    for what, kinds, share, spares_magic in (
        ("resistance", creature.damage_resistances, 0.5, creature.nonmagical_attack_resistance),
        ("immunity", creature.damage_immunities, 1, creature.nonmagical_attack_immunity),
        ("vulnerability", creature.damage_vulnerabilities, -0.5, False),
    ):
        names = list(dict.fromkeys(kind.lower() for kind in kinds))
        for kind in filter(None, map(_TYPES.get, names)):
            # Physical damage is three kinds, and half the players' weapons count as magical.
            part = 1 / (6 if spares_magic else 3) if kind == "physical" else 1
            shares[kind] = shares.get(kind, 0) + share * part
        if others := [kind for kind in names if kind not in _TYPES]:
            omitted.append(f"{what} to {', '.join(others)}")
    return {kind: round(min(share, 1), 2) for kind, share in shares.items()}
