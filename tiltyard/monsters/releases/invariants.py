"""Whether more of the candidate's players meet what should never happen than the stable's do."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import logsumexp

from tiltyard.monsters.releases.fights import Logged

# What a fight says of each invariant, or something false where it was kept.
INVARIANTS: dict[str, Callable[[Logged], object]] = {
    "a hard rule was broken": lambda one: one.violations,
    "the validator refused the policy's action": lambda one: one.fallbacks.get("invalid"),
    "the game reported a broken invariant": lambda one: one.broken,
}
ARMS = ("stable", "candidate")
# Likelihood ratios. Between equal versions, the chance that one ever reaches R is at most 1 / R.
TO_ROLL_BACK, TO_HOLD = 100, 3
_RISKS = np.geomspace(1.5, 1000, 24)  # how many times as often the candidate may break one
_NEGLIGIBLE = 1e-4  # of the players. Without it, two false reports could hold a release for ever.
_MOST_FIGHTS = 20  # of a player, that count as chances to meet one
_PRIOR_PLAYERS = 30  # are taken to be split as planned, since the first to report may not be
_LINES_SHOWN = 5


@dataclass
class Breaches:
    """Those of one invariant, over all steps of a release."""

    fights: int = 0  # of the candidate
    # By arm and player: the first step in which they met it.
    steps: dict[str, dict[str | None, int]] = field(default_factory=lambda: defaultdict(dict))
    lines: list[dict[str, Any]] = field(default_factory=list)  # one for each of the first players

    def add(self, fight: Logged, arm: str, step: int) -> None:
        met = self.steps[arm]
        if arm == "candidate":
            self.fights += 1
            if fight.player not in met and len(self.lines) < _LINES_SHOWN:
                self.lines.append(fight.model_dump(exclude={"state"}))
        met[fight.player] = min(step, met.get(fight.player, step))


class Invariants:
    """A player counts once, however many lines they send. A line with no player is only shown."""

    def __init__(self) -> None:
        self._breaches = {name: Breaches() for name in INVARIANTS}
        self._fights: dict[tuple[str, int], Counter[str | None]] = defaultdict(Counter)
        self._planned: dict[int, int] = {}

    def add(self, fight: Logged, arm: str, percent: int) -> None:
        # Nobody has the stable version at 100%, so those fights are set against the step before.
        step = min(percent, 50)
        if fight.player:
            self._fights[arm, step][fight.player] += 1
        if arm == "candidate":
            self._planned[step] = max(percent, self._planned.get(step, 0))
        for name, is_broken in INVARIANTS.items():
            if is_broken(fight):
                self._breaches[name].add(fight, arm, step)

    def compare(self) -> dict[str, dict[str, Any]]:
        """Return each one that the candidate has broken. Its verdict is kept, missed or open."""
        players = {
            arm: len(set().union(*(own for key, own in self._fights.items() if key[0] == arm)))
            for arm in ARMS
        }
        shares = {step: self._candidates_share(step) for _, step in list(self._fights)}
        found = {}
        for name, one in self._breaches.items():
            if not one.fights:
                continue
            met = (one.steps[arm].items() for arm in ARMS)
            old, new = ([shares[step] for player, step in own if player] for own in met)
            others = sorted(new)[1:]  # without the player who weighs most against it
            ratio = log_likelihood_ratio(old, others)
            holds = ratio >= np.log(TO_HOLD) and len(others) > _NEGLIGIBLE * players["candidate"]
            verdict = "missed" if ratio >= np.log(TO_ROLL_BACK) else "open" if holds else "kept"
            found[name] = {
                "stable": {"met": len(old), "players": players["stable"]},
                "candidate": {"met": len(new), "players": players["candidate"]},
                "fights": one.fights,
                "lines": one.lines,
                "verdict": verdict,
            }
        return found

    def _candidates_share(self, step: int) -> float:
        """Return the chance that a breach in this step is the candidate's, if both are alike.

        It is the larger of its shares of the players and of their fights.
        """
        planned = _PRIOR_PLAYERS * self._planned.get(step, step) / 100
        counts = [np.array(list(self._fights[arm, step].values())) for arm in ARMS]
        sizes = ([np.minimum(one, most).sum() for one in counts] for most in (1, _MOST_FIGHTS))
        return float(max((new + planned) / (old + new + _PRIOR_PLAYERS) for old, new in sizes))


def log_likelihood_ratio(stable: list[float], candidate: list[float]) -> float:
    """Return the evidence that the candidate breaks an invariant more often than the stable does.

    Each player who met it is given as the candidate's share p of their step. At r times the risk,
    such a player is the candidate's with chance r p / (1 - p + r p). The ratio to r = 1 is
    averaged over `_RISKS`, and by Ville's inequality it may be looked at any number of times.
    """
    shares, counts = np.unique([*stable, *candidate], return_counts=True)
    logs = len(candidate) * np.log(_RISKS) - np.log1p(np.outer(_RISKS - 1, shares)) @ counts
    return float(logsumexp(logs) - np.log(len(_RISKS)))
