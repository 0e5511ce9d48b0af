"""A player's skill, the level that suits it, and what a lower level does to a monster.

    P(the player wins) = sigmoid(skill - strength(level))

The strengths were measured at export. The skill is updated as in Elo, so it keeps moving until the
player wins as often as was aimed for, even where that model is wrong.
"""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array

FULL = 1000  # Levels are whole thousandths, so that every runtime agrees.
DIFFICULTY_FIELDS = [("level", np.int64), ("wait", np.int64), ("ticks", np.int64)]
_FIRST_STEP, _LEAST_STEP, _SETTLING = 1.2, 0.25, 8  # in logits, logits and fights
_SLACK = 1.0  # A skill may go this far beyond those that some level suits.


@dataclass
class Player:
    """A player's skill, to be saved with the game. `setting` is a name, or a share of wins."""

    id: str
    setting: str | float = "normal"
    skill: float = 0.0
    fights: int = 0


class Difficulty:
    """Matches a monster's level to a player, and weakens the monster at lower levels."""

    def __init__(self, described: Mapping[str, Any], actions: int) -> None:
        table = described["difficulty"]
        self.targets: dict[str, float] = table["targets"]
        self._strengths, self._slowest = table["strengths"], table["slowest_ticks"]
        self._levels, self._turn = np.linspace(0, FULL, len(self._strengths)), table["turn"]
        self._aggressive, self._risky = (
            np.isin(np.arange(actions), table[kind]) for kind in ("aggressive", "risky")
        )

    def target(self, player: Player) -> float:
        """Return the share of fights that the player should win. An unknown setting means half."""
        setting = player.setting
        if isinstance(setting, str) and setting.lower() not in self.targets:
            known = ", ".join(self.targets)
            warnings.warn(f"The difficulty {setting!r} is none of {known}.", stacklevel=1)
        share = self.targets.get(setting.lower(), 0.5) if isinstance(setting, str) else setting
        return min(max(share, 0.01), 0.99) if math.isfinite(share) else 0.5

    def level(self, player: Player) -> int:
        """Return the level, from 0 to `FULL`, at which the player should win that share."""
        wanted = _skill(player) - _logit(self.target(player))
        return int(np.interp(wanted, self._strengths, self._levels) + 0.5)

    def record(self, player: Player, won: bool) -> None:
        """Update the player's skill with the result of a fight."""
        strength = float(np.interp(self.level(player), self._levels, self._strengths))
        skill, odds = _skill(player), _logit(self.target(player))
        expected = (1 + math.tanh((skill - strength) / 2)) / 2
        step = max(_LEAST_STEP, _FIRST_STEP * _SETTLING / (_SETTLING + max(player.fights, 0)))
        least, most = self._strengths[0] + odds - _SLACK, self._strengths[-1] + odds + _SLACK
        player.skill = min(max(skill + step * (won - expected), least), most)
        player.fights += 1

    def restrict(self, npcs: Array, allowed: Array) -> Array:
        """Mask aggressive actions on some ticks, and risky ones on more, as the level falls."""
        levels = npcs["level"]
        if (levels == FULL).all():
            return allowed
        phase = npcs["ticks"] * self._turn % FULL
        is_calm, is_careful = phase >= levels, phase >= levels * levels // FULL
        held = (is_calm[:, None] & self._aggressive) | (is_careful[:, None] & self._risky)
        return narrow_masks(allowed, ~held)

    def reacts(self, npcs: Array) -> Array:
        """Advance the reaction delay, and return which NPCs run the network on this tick."""
        rates = FULL * FULL // (FULL + (FULL - npcs["level"]) * self._slowest)
        waits = np.maximum(npcs["wait"], rates * (npcs["wait"] == 0)) - rates
        npcs["wait"] = waits + FULL * (waits <= 0)
        return np.asarray(waits <= 0)


def narrow_masks(masks: Array, wanted: Array) -> Array:
    """Narrow each row's mask to the wanted actions, unless that would leave none."""
    left = masks & wanted
    return np.asarray(left | (masks & ~left.any(1, keepdims=True)))


def _skill(player: Player) -> float:
    return player.skill if math.isfinite(player.skill) else 0.0


def _logit(share: float) -> float:
    return math.log(share / (1 - share))
