"""Everyone who may be in a fight, as tables for the kernels."""

from functools import cache
from pathlib import Path

import numpy as np

from tiltyard.core.payloads import Array
from tiltyard.core.yaml_text import read_yaml
from tiltyard.monsters.arena.layout import ABILITY, DAMAGE_TYPES, KIND, KINDS, SLOTS, TICK
from tiltyard.monsters.arena.species import Ability, Fighter, Species, Summon

_MINION_SPEED = 5.0


def tabulate(species: Species) -> tuple[Array, Array]:
    """The `kinds` and `abilities` of a `Scene`."""
    kinds = np.zeros(len(KINDS), KIND)
    abilities = np.zeros((len(KINDS), len(SLOTS)), ABILITY)
    fighters = species, *_players(), _minion(species.abilities.summon or Summon())
    for kind, row, fighter in zip(kinds, abilities, fighters, strict=True):
        for name in ("health", "speed", "regeneration", "sunlight_damage"):
            kind[name] = getattr(fighter, name)
        kind["resistances"] = [getattr(fighter.resistances, name) for name in DAMAGE_TYPES]
        for record, slot in zip(row, SLOTS, strict=True):
            if ability := getattr(fighter.abilities, slot):
                _fill(record, ability)
        kind["threat"] = (row["damage"] / np.maximum(row["cooldown"], 1)).sum() / TICK
    return kinds, abilities


@cache
def _players() -> list[Fighter]:
    styles = read_yaml(Path(__file__).with_name("players.yaml"))
    return [Fighter.model_validate(styles[name]) for name in KINDS[1:-1]]


def _minion(summon: Summon) -> Fighter:
    bite = {"melee": {"damage": summon.damage, "type": summon.type}} if summon.damage else {}
    return Fighter.model_validate(
        {"health": summon.health, "speed": _MINION_SPEED, "abilities": bite}
    )


def _fill(record: np.void, ability: Ability) -> None:
    for name, value in ability:
        if name in ("windup", "cooldown"):
            record[name] = max(round(value / TICK), 1)
        elif name in ("stun", "lasts"):
            record[name] = round(value / TICK)
        elif name == "type":
            record[name] = DAMAGE_TYPES.index(value)
        elif name not in ("name", "health"):
            record[name] = value
