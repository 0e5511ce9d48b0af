"""Two arms' fights, compared with intervals that hold however often they are looked at."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from tiltyard.core.config import Section
from tiltyard.core.payloads import Array
from tiltyard.monsters.releases.fights import Logged

ERROR = 0.05  # the chance that an interval ever misses the truth
LEAST_PLAYERS = 30  # in each arm
_TAIL, _MARGINS_BEYOND = 0.05, 50  # So 2% of players who are far worse still miss a margin.


class Margins(Section):
    """How much worse the candidate may be."""

    wins: float = Field(0.05, gt=0, le=1)
    level: float = Field(0.05, gt=0, le=1)
    fallbacks: float = Field(0.02, gt=0, le=1)
    violations: float = Field(0.01, gt=0, le=1)
    rating: float = Field(0.25, gt=0)
    latency_ms: float = Field(2, gt=0)


class Objective(NamedTuple):
    of: Callable[[Logged], float | None]
    better: int  # 1 if more is
    is_needed: bool  # The others hold a release only while their estimate is beyond the margin.
    is_a_share: bool = True  # from 0 to 1, so that it needs no other bounds


def fallback_share(fight: Logged, count: int) -> float:
    return min(count / max(fight.decisions, 1), 1)


OBJECTIVES = {
    "wins": Objective(lambda one: None if one.outcome == "left" else one.outcome == "won", 1, True),
    # Difficulty hides a weaker monster's losses, by raising its level.
    "level": Objective(lambda one: one.level, -1, True),
    "fallbacks": Objective(lambda one: fallback_share(one, sum(one.fallbacks.values())), -1, True),
    "violations": Objective(lambda one: one.violations > 0, -1, False),
    "rating": Objective(lambda one: one.rating, 1, False, is_a_share=False),
    "latency_ms": Objective(lambda one: one.latency_ms, -1, False, is_a_share=False),
}


class PlayerMeans:
    """One measure, as a mean for each player. So no one machine can outvote the rest."""

    def __init__(self) -> None:
        self._sums: dict[str | None, list[float]] = {}

    def add(self, player: str | None, value: float | None) -> None:
        if value is not None:
            own = self._sums.setdefault(player, [0.0, 0.0])
            own[0], own[1] = own[0] + value, own[1] + 1

    def values(self) -> Array:
        return np.array([total / count for total, count in self._sums.values()])


@dataclass
class Arm:
    fights: int = 0
    unnamed: int = 0  # fights that name no player
    deaths: int = 0
    drifted: int = 0
    means: dict[str, PlayerMeans] = field(default_factory=lambda: defaultdict(PlayerMeans))

    def add(self, fight: Logged) -> None:
        self.fights += 1
        self.unnamed += fight.player is None
        self.deaths += fight.outcome == "died"
        self.drifted += (fight.drift or 0) > 1
        if fight.player is None:  # Any player could send these as well, and so count twice.
            return
        for name, objective in OBJECTIVES.items():
            self.means[name].add(fight.player, objective.of(fight))

    def summary(self) -> dict[str, int]:
        counts = {"fights": self.fights, "players": len(self.means["level"].values())}
        return counts | {"deaths": self.deaths, "drifted": self.drifted, "unnamed": self.unnamed}


def compare(stable: Arm, candidate: Arm, margins: Margins) -> dict[str, dict[str, Any]]:
    """Return each objective that both have fights for. Its `verdict` is kept, missed or open.

    It `holds` the release if that cannot move on because of it.
    """
    found = {}
    for name, objective in OBJECTIVES.items():
        old, new = stable.means[name].values(), candidate.means[name].values()
        if len(old) and len(new):
            found[name] = _compared(old, new, objective, getattr(margins, name))
    return found


def _compared(old: Array, new: Array, objective: Objective, margin: float) -> dict[str, Any]:
    if not objective.is_a_share:
        old, new = _bounded(old, new, margin)
    change = float(new.mean() - old.mean())
    reach = radius(_variance_of_mean(old) + _variance_of_mean(new), margin)
    lead, fewest = objective.better * change + margin, min(len(old), len(new))
    is_open = fewest < LEAST_PLAYERS or abs(lead) <= reach
    verdict = "open" if is_open else "kept" if lead > 0 else "missed"
    is_beyond = fewest > 1 and _gain(objective.better * old, objective.better * new) < -margin
    return {
        "stable": float(old.mean()),
        "candidate": float(new.mean()),
        "players": [len(old), len(new)],
        "interval": [change - reach, change + reach],
        "margin": margin,
        "verdict": verdict,
        "holds": verdict != "kept" and (objective.is_needed or is_beyond),
    }


def _gain(old: Array, new: Array) -> float:
    """Return the candidate's lead without any one player's weight. Of two, the kinder counts."""
    before = _without_extremes(old).mean() if len(old) > 2 else old.min()
    after = _without_extremes(new).mean() if len(new) > 2 else new.max()
    return float(after - before)


def _bounded(old: Array, new: Array, margin: float) -> tuple[Array, Array]:
    """Clip both arms to one range, which reaches well beyond what most players of either have."""
    old, new = _without_extremes(old), _without_extremes(new)
    low = min(np.quantile(one, _TAIL, method="higher") for one in (old, new))
    high = max(np.quantile(one, 1 - _TAIL, method="lower") for one in (old, new))
    ends = low - _MARGINS_BEYOND * margin, high + _MARGINS_BEYOND * margin
    return np.clip(old, *ends), np.clip(new, *ends)


def _without_extremes(values: Array) -> Array:
    """Give the highest player the value of the next, and the lowest likewise (winsorising)."""
    ordered = np.sort(values)
    return np.clip(values, ordered[1], ordered[-2]) if len(values) > 2 else values


def _variance_of_mean(values: Array) -> float:
    unseen = 1 / len(values) ** 2  # so that all alike so far is not taken for certainty
    return float(values.var() / max(len(values) - 1, 1) + unseen)


def radius(variance: float, scale: float) -> float:
    """Of Robbins's normal-mixture confidence sequence, which is tightest for effects near `scale`.

    Johari et al. 2015, arXiv:1512.04922.
    """
    widened = variance + scale**2
    return math.sqrt(variance * widened / scale**2 * math.log(widened / variance / ERROR**2))
