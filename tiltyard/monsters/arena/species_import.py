"""`tiltyard species import`, which converts Open5e's creatures into species.

A stat block has from 1 to 600 hit points, and one arena has to suit them all. So health and damage
grow with the square root of the block's figures.
"""

import math
import re
from itertools import chain, count
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.text_files import to_yaml
from tiltyard.monsters.arena.open5e import Creature, CreatureFeature, read_creatures
from tiltyard.monsters.arena.species import FORMAT, Species
from tiltyard.runs.store import require_empty, staged_folder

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

_Values = dict[str, Any]


def import_species(folder: str, out: str) -> dict[str, Any]:
    """Write a folder of species, whole or not at all, and return what was written and skipped."""
    location = require_empty(out)
    written: dict[str, dict[str, Any]] = {}
    skipped = []
    with staged_folder(location) as partial:
        for creature in read_creatures(Path(folder).expanduser()):
            values, left = _convert(creature)
            if not any(slot.get("damage") for slot in values.get("abilities", {}).values()):
                skipped.append({"name": creature.name, "reason": "it has no action that hurts."})
                continue
            Species.model_validate(values)
            stem = "-".join(re.findall(r"\w+", values["name"]))[:60] or "creature"
            names = (f"{stem}{ending}.yaml" for ending in chain([""], map("-{}".format, count(2))))
            name = next(name for name in names if name not in written)
            notes = ("".join(filter(str.isprintable, note)) for note in left)
            heading = "".join(f"# Not expressed: {note}\n" for note in notes)
            (partial / name).write_text(heading + to_yaml(values), "utf-8")
            abilities = list(values["abilities"])
            written[name] = {"name": creature.name, "abilities": abilities, "not_expressed": left}
        if not written:
            raise BadInput(f"{folder} holds no creature with an action that hurts.")
    species = [{"file": name, **entry} for name, entry in written.items()]
    return {"out": str(location), "species": species, "skipped": skipped}


def _convert(creature: Creature) -> tuple[_Values, list[str]]:
    """Return the values of a species' file, and notes on what the arena cannot express."""
    left: list[str] = []
    feet = max(creature.walk, creature.fly, creature.swim, creature.burrow)
    values = {
        "format": FORMAT,
        "name": creature.name.lower()[:80],
        "family": creature.type.lower()[:80],
        "source": f"Converted from Open5e's document {creature.document}, under its licence.",
        "health": min(round(120 + 15 * math.sqrt(creature.hit_points)), 100_000),
        "speed": round(min(2.4 + 0.08 * feet, 7), 1) if feet else 0,
        "abilities": _abilities(creature, left),
        **_traits(creature, left),
        "resistances": _resistances(creature, left),
    }
    left += [f"{way} speed" for way in ("fly", "swim", "burrow", "climb") if getattr(creature, way)]
    if creature.condition_immunities:
        left.append(f"immunity to being {', '.join(creature.condition_immunities)}")
    return {key: value for key, value in values.items() if value != {}}, left


def _abilities(creature: Creature, left: list[str]) -> _Values:
    found: list[tuple[CreatureFeature, str, _Values, list[str]]] = []
    attacks = 1
    for action in creature.actions:
        text, lost = action.desc.lower(), list[str]()
        if action.name.lower() == "multiattack":
            attacks = next((count for word, count in _COUNTS.items() if f"makes {word}" in text), 2)
        elif abilities := _read_action(text, lost):
            found += [(action, slot, ability, lost) for slot, ability in abilities.items()]
        else:
            left.append(action.name + " (legendary)" * (action.action_type != "ACTION"))

    # The lightest blow is its ordinary attack, and the heaviest its special one.
    found.sort(key=lambda entry: -entry[2].get("damage", 0))
    blows = [place for place, entry in enumerate(found) if entry[1] == "melee"]
    slots: _Values = {}
    for place, (action, slot, ability, lost) in enumerate(found):
        if slot == "melee" and place != blows[-1]:
            slot, ability = "special", ability | {"damage": 2 * ability["damage"]}
        elif slot == "melee":
            ability = ability | {"cooldown": round(1.2 / math.sqrt(attacks), 1)}
        if slot in slots:
            left.append(f"{action.name} (its {slot} slot is taken)")
        else:
            slots[slot] = {"name": action.name.lower()[:80], **ability}
            left += [note for part in lost if (note := f"{action.name}'s {part}") not in left]
    return slots


def _read_action(text: str, lost: list[str]) -> dict[str, _Values]:
    """Return an action's abilities by slot. A spear has two, since it is thrust and thrown."""
    if re.search(r"magically calls|summon", text):
        lost.append("kinds of creature")
        return {"summon": {"count": 2}}
    hit = _read_damage(text, lost)
    stun = _STUN.search(text.partition("saving throw")[2])
    lost += dict.fromkeys(
        f"effect: {rider}" for rider in _RIDERS.findall(text.partition("hit:")[2])
    )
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
    found = _DAMAGE.findall(text)
    parts = found[:1] + [part for part in found[1:] if part[0]]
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


def _traits(creature: Creature, left: list[str]) -> _Values:
    values = {}
    for trait in creature.traits:
        text = trait.desc.lower()
        if regained := re.search(r"regains (\d{1,4}) hit points at the start", text):
            values["regeneration"] = int(regained[1]) / 10
        elif burned := re.search(r"takes (\d{1,4}) radiant damage[^.]{0,80}sunlight", text):
            values["sunlight_damage"] = int(burned[1]) / 10
            left.append(f"{trait.name}, but for sunlight")
        else:
            left.append(trait.name)
    return values


def _resistances(creature: Creature, left: list[str]) -> _Values:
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
            left.append(f"{what} to {', '.join(others)}")
    return {kind: round(min(share, 1), 2) for kind, share in shares.items()}
