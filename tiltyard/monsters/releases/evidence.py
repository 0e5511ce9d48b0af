"""Two arms' fights, compared with intervals that hold however often they are looked at."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import logsumexp

from tiltyard.core.config import Section
from tiltyard.core.payloads import Array
from tiltyard.monsters.releases.telemetry import TelemetryRecord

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


class _Objective(NamedTuple):
    of: Callable[[TelemetryRecord], float | None]
    better: int  # 1 if more is
    is_needed: bool  # The others hold a release only while their estimate is beyond the margin.
    is_a_share: bool = True  # from 0 to 1, so that it needs no other bounds


def fallback_share(fight: TelemetryRecord, count: int) -> float:
    return min(count / max(fight.decisions, 1), 1)


OBJECTIVES = {
    "wins": _Objective(
        lambda one: None if one.outcome == "left" else one.outcome == "won", 1, True
    ),
    # Difficulty hides a weaker monster's losses, by raising its level.
    "level": _Objective(lambda one: one.level, -1, True),
    "fallbacks": _Objective(lambda one: fallback_share(one, sum(one.fallbacks.values())), -1, True),
    "violations": _Objective(lambda one: one.violations > 0, -1, False),
    "rating": _Objective(lambda one: one.rating, 1, False, is_a_share=False),
    "latency_ms": _Objective(lambda one: one.latency_ms, -1, False, is_a_share=False),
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
class ArmStats:
    fights: int = 0
    unnamed: int = 0  # fights that name no player
    deaths: int = 0
    drifted: int = 0
    means: dict[str, PlayerMeans] = field(default_factory=lambda: defaultdict(PlayerMeans))

    def add(self, fight: TelemetryRecord) -> None:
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


def compare_objectives(
    stable: ArmStats, candidate: ArmStats, margins: Margins
) -> dict[str, dict[str, Any]]:
    """Return each objective that both have fights for. Its `verdict` is kept, missed or open.

    It `holds` the release if that cannot move on because of it.
    """
    found = {}
    for name, objective in OBJECTIVES.items():
        old, new = stable.means[name].values(), candidate.means[name].values()
        if len(old) and len(new):
            found[name] = _compared(old, new, objective, getattr(margins, name))
    return found


def _compared(old: Array, new: Array, objective: _Objective, margin: float) -> dict[str, Any]:
    if not objective.is_a_share:
        old, new = _bounded(old, new, margin)
    change = float(new.mean() - old.mean())
    reach = confidence_radius(_variance_of_mean(old) + _variance_of_mean(new), margin)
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


def confidence_radius(variance: float, scale: float) -> float:
    """Of Robbins's normal-mixture confidence sequence, which is tightest for effects near `scale`.

    Johari et al. 2015, arXiv:1512.04922.
    """
    widened = variance + scale**2
    return math.sqrt(variance * widened / scale**2 * math.log(widened / variance / ERROR**2))


# What a fight says of each invariant, or something false where it was kept.
INVARIANTS: dict[str, Callable[[TelemetryRecord], object]] = {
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
class _Breaches:
    """Those of one invariant, over all steps of a release."""

    fights: int = 0  # of the candidate
    # By arm and player: the first step in which they met it.
    steps: dict[str, dict[str | None, int]] = field(default_factory=lambda: defaultdict(dict))
    lines: list[dict[str, Any]] = field(default_factory=list)  # one for each of the first players

    def add(self, fight: TelemetryRecord, arm: str, step: int) -> None:
        met = self.steps[arm]
        if arm == "candidate":
            self.fights += 1
            if fight.player not in met and len(self.lines) < _LINES_SHOWN:
                self.lines.append(fight.model_dump(exclude={"state"}))
        met[fight.player] = min(step, met.get(fight.player, step))


class InvariantStats:
    """A player counts once, however many lines they send. A line with no player is only shown."""

    def __init__(self) -> None:
        self._breaches = {name: _Breaches() for name in INVARIANTS}
        self._fights: dict[tuple[str, int], Counter[str | None]] = defaultdict(Counter)
        self._planned: dict[int, int] = {}

    def add(self, fight: TelemetryRecord, arm: str, percent: int) -> None:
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


_Found = Mapping[str, Any]

UNPUBLISHED = (
    "The channel's release.json does not say so, since a command was cut off or the file was "
    "changed. The next `release step` or `release rollback` writes it."
)
_VERDICTS = {
    "kept": "That is not enough to count against it.",
    "open": "That holds it until more players have reported.",
    "missed": "That is too many to be chance.",
}


def describe_missed_objective(name: str, found: _Found, percent: int) -> str:
    old, new = found["players"]
    return (
        f"it missed {name} at {percent}%, with {found['candidate']:.4g} for {new:,} players "
        f"against {found['stable']:.4g} for {old:,}, and a margin of {found['margin']:g}"
    )


def describe_missed_invariant(name: str, found: _Found) -> str:
    first = next(line for line in found["lines"] if line["player"])
    return f"{_counts(name, found)}, as in {describe_record(first)}"


def describe_pending_rollback(causes: list[str]) -> str:
    return f"A step would roll it back, because {'; '.join(causes)}."


def describe_invariant(name: str, found: _Found) -> str:
    if not found["candidate"]["met"]:
        return f"{name.capitalize()} in fights that name no player, which are no evidence."
    return f"{_counts(name, found).capitalize()}. {_VERDICTS[found['verdict']]}"


def _counts(name: str, found: _Found) -> str:
    old, new = ("{met:,} of {players:,}".format(**found[arm]) for arm in ("stable", "candidate"))
    return f"{name} for {new} candidate players, and for {old} stable ones"


def describe_record(line: _Found) -> str:
    """Return where a line of telemetry is, who sent it, and what it says was broken."""
    who = f"player {line['player']:.40}" if line["player"] else "no player"
    said = {
        "violations": line["violations"],
        "invalid": line["fallbacks"].get("invalid"),
        "broken": line["broken"] and f"{line['broken']:.200}",
    }
    facts = ", ".join([who, *(f"{key}: {value}" for key, value in said.items() if value)])
    return f"{line['place'] or 'a fight'} ({' '.join(facts.split())})"
