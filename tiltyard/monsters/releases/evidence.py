"""Reads players' telemetry, and compares a release's stable and candidate arms by it.

Objectives are compared by confidence sequences, and invariants by a likelihood ratio, so the tests
hold however often they are run. The `describe_*` functions put the results into words.
"""

import math
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from scipy.special import logsumexp

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.monsters.runtime.bundle import is_player_id
from tiltyard.monsters.runtime.telemetry import FORMAT
from tiltyard.runs.store import open_store

_MAX_LINE_BYTES = 2**16
_Count = Annotated[int, Field(ge=0, le=2**40)]
_Measure = Annotated[float, Field(ge=-1e9, le=1e9)]
_Duration = Annotated[float, Field(ge=0, le=1e9)]


class TelemetryRecord(BaseModel):
    """One line of telemetry, which reports one fight."""

    model_config = ConfigDict(allow_inf_nan=False)

    telemetry: int
    bundle: str
    species: str = ""
    release: str = ""
    player: str | None = None  # A fight without one is shown, but is no evidence.
    level: float = Field(ge=0, le=1)
    outcome: Literal["won", "died", "lost", "draw", "left"]
    seconds: _Duration
    decisions: _Count
    latency_ms: _Duration
    fallbacks: dict[str, _Count]
    violations: _Count
    broken: str | None = None
    rating: _Measure | None = None
    drift: float | None = None
    state: dict[str, _Measure] | None = None
    place: str = ""  # `read_fights` fills in the file and the line.

    @field_validator("player")
    @classmethod
    def _drop_placeholder(cls, player: str | None) -> str | None:
        return player if is_player_id(player) else None


def telemetry_files(folder: str | os.PathLike[str]) -> list[str]:
    """Return the names of the files of telemetry in a folder and below it."""
    return [name for name in open_store(folder).names() if name.lower().endswith(".jsonl")]


def read_fights(
    folder: str | os.PathLike[str], names: Sequence[str] | None = None
) -> Iterator[TelemetryRecord]:
    """Yield each fight once, from the named files or else from every .jsonl file in `folder`.

    Invalid lines are skipped, with one warning for all of them.
    """
    store, seen, skipped, first = open_store(folder), set[int](), 0, ""
    names = telemetry_files(folder) if names is None else names
    if not (names or os.path.isdir(store.location) or "://" in str(folder)):  # noqa: PTH112
        raise BadInput(f"There is no folder {folder}.")
    for name in names:
        content = (store.read(name) or b"").removeprefix(b"\xef\xbb\xbf")
        file = store.place_of(name)
        for number, line in enumerate(map(bytes.strip, content.splitlines()), 1):
            if not line or hash(line) in seen:
                continue
            seen.add(hash(line))
            if isinstance(fight := _parse_line(line), TelemetryRecord):
                fight.place = f"{file}, line {number}"
                yield fight
            else:
                skipped += 1
                first = first or f"{file}, line {number} ({fight})"
    if skipped:
        warnings.warn(
            f"Invalid telemetry lines were skipped: {skipped:,}, from {first}.", stacklevel=1
        )


def _parse_line(line: bytes) -> TelemetryRecord | str:
    """Return the fight, or what is wrong with the line."""
    if len(line) > _MAX_LINE_BYTES:
        return f"it has over {_MAX_LINE_BYTES:,} bytes"
    try:
        fight = TelemetryRecord.model_validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "it is not a JSON object"
    return fight if fight.telemetry <= FORMAT else "its format needs a newer Tiltyard"


_ERROR_RATE = 0.05  # This is the chance that an interval ever misses the truth.
LEAST_PLAYERS = 30  # in each arm
_TAIL, _MARGINS_BEYOND = 0.05, 50  # So 2% of players who are far worse still miss a margin.


class Margins(Section):
    """How much worse than the stable version the candidate may be, for each objective."""

    wins: float = Field(0.05, gt=0, le=1)
    level: float = Field(0.05, gt=0, le=1)
    fallbacks: float = Field(0.02, gt=0, le=1)
    violations: float = Field(0.01, gt=0, le=1)
    rating: float = Field(0.25, gt=0)
    latency_ms: float = Field(2, gt=0)


class _Objective(NamedTuple):
    of: Callable[[TelemetryRecord], float | None]
    better: int  # This is 1 if more is better, and -1 if less is.
    is_needed: bool  # The others hold a release only while their estimate is beyond the margin.
    is_a_share: bool = True  # A share lies from 0 to 1, so it needs no clipping.


def fallback_share(fight: TelemetryRecord, count: int) -> float:
    """Return `count` as a share of the fight's decisions."""
    return min(count / max(fight.decisions, 1), 1)


OBJECTIVES = {
    "wins": _Objective(lambda f: None if f.outcome == "left" else f.outcome == "won", 1, True),
    # Difficulty hides a weaker monster's losses, by raising its level.
    "level": _Objective(lambda fight: fight.level, -1, True),
    "fallbacks": _Objective(lambda f: fallback_share(f, sum(f.fallbacks.values())), -1, True),
    "violations": _Objective(lambda fight: fight.violations > 0, -1, False),
    "rating": _Objective(lambda fight: fight.rating, 1, False, is_a_share=False),
    "latency_ms": _Objective(lambda fight: fight.latency_ms, -1, False, is_a_share=False),
}


class PlayerMeans:
    """One measure, averaged for each player, so that no single machine can outvote the rest."""

    def __init__(self) -> None:
        self._sums: dict[str | None, tuple[float, int]] = {}

    def add(self, player: str | None, value: float | None) -> None:
        """Count one of a player's values. None is ignored."""
        if value is not None:
            total, count = self._sums.get(player, (0.0, 0))
            self._sums[player] = total + value, count + 1

    def values(self) -> Array:
        """Return each player's mean."""
        return np.array([total / count for total, count in self._sums.values()])


@dataclass
class ArmStats:
    """The fights of one arm in one step of a release."""

    fights: int = 0
    unnamed: int = 0  # fights that name no player
    deaths: int = 0
    drifted: int = 0
    means: dict[str, PlayerMeans] = field(default_factory=lambda: defaultdict(PlayerMeans))

    def add(self, fight: TelemetryRecord) -> None:
        """Count a fight. It counts towards the objectives only if it names its player."""
        self.fights += 1
        self.unnamed += fight.player is None
        self.deaths += fight.outcome == "died"
        self.drifted += (fight.drift or 0) > 1
        if fight.player is None:  # Any player could send these as well, and so count twice.
            return
        for name, objective in OBJECTIVES.items():
            self.means[name].add(fight.player, objective.of(fight))

    def summary(self) -> dict[str, int]:
        """Count the fights, players and deaths, and the fights that drifted or name no player."""
        counts = {"fights": self.fights, "players": len(self.means["level"].values())}
        return counts | {"deaths": self.deaths, "drifted": self.drifted, "unnamed": self.unnamed}


def compare_objectives(
    stable: ArmStats, candidate: ArmStats, margins: Margins
) -> dict[str, dict[str, Any]]:
    """Compare each objective that both arms have fights for.

    An objective's `verdict` is kept, missed or open. It `holds` the release if the release cannot
    advance because of it.
    """
    results = {}
    for name, objective in OBJECTIVES.items():
        old, new = stable.means[name].values(), candidate.means[name].values()
        if len(old) and len(new):
            results[name] = _compare_objective(old, new, objective, getattr(margins, name))
    return results


def _compare_objective(
    old: Array, new: Array, objective: _Objective, margin: float
) -> dict[str, Any]:
    if not objective.is_a_share:
        old, new = _clip_outliers(old, new, margin)
    change = float(new.mean() - old.mean())
    reach = confidence_radius(_variance_of_mean(old) + _variance_of_mean(new), margin)
    lead, fewest = objective.better * change + margin, min(len(old), len(new))
    is_open = fewest < LEAST_PLAYERS or abs(lead) <= reach
    verdict = "open" if is_open else "kept" if lead > 0 else "missed"
    sign = objective.better
    is_beyond = fewest > 1 and _robust_gain(sign * old, sign * new) < -margin
    return {
        "stable": float(old.mean()),
        "candidate": float(new.mean()),
        "players": [len(old), len(new)],
        "interval": [change - reach, change + reach],
        "margin": margin,
        "verdict": verdict,
        "holds": verdict != "kept" and (objective.is_needed or is_beyond),
    }


def _robust_gain(old: Array, new: Array) -> float:
    """Return the candidate's lead with no single player's influence. Of two, the kinder counts."""
    before = _winsorise(old).mean() if len(old) > 2 else old.min()
    after = _winsorise(new).mean() if len(new) > 2 else new.max()
    return float(after - before)


def _clip_outliers(old: Array, new: Array, margin: float) -> tuple[Array, Array]:
    """Clip both arms to one range, which reaches well beyond what most players of either have."""
    old, new = _winsorise(old), _winsorise(new)
    low = min(np.quantile(arm, _TAIL, method="higher") for arm in (old, new))
    high = max(np.quantile(arm, 1 - _TAIL, method="lower") for arm in (old, new))
    ends = low - _MARGINS_BEYOND * margin, high + _MARGINS_BEYOND * margin
    return np.clip(old, *ends), np.clip(new, *ends)


def _winsorise(values: Array) -> Array:
    """Give the highest player the value of the next, and the lowest player likewise."""
    ordered = np.sort(values)
    return np.clip(values, ordered[1], ordered[-2]) if len(values) > 2 else values


def _variance_of_mean(values: Array) -> float:
    unseen = 1 / len(values) ** 2  # Equal values so far must not be taken for certainty.
    return float(values.var() / max(len(values) - 1, 1) + unseen)


def confidence_radius(variance: float, scale: float) -> float:
    """Return the half-width of Robbins's normal-mixture confidence sequence.

    It is tightest for effects near `scale` (Johari et al. 2015, arXiv:1512.04922).
    """
    widened = variance + scale**2
    return math.sqrt(variance * widened / scale**2 * math.log(widened / variance / _ERROR_RATE**2))


# Each function returns something true if the fight broke that invariant.
_INVARIANTS: dict[str, Callable[[TelemetryRecord], object]] = {
    "a hard rule was broken": lambda fight: fight.violations,
    "the validator refused the policy's action": lambda fight: fight.fallbacks.get("invalid"),
    "the game reported a broken invariant": lambda fight: fight.broken,
}
ARMS = ("stable", "candidate")
# Between equal versions, a likelihood ratio ever reaches R with a chance of at most 1 / R.
_LOG_TO_ROLL_BACK, _LOG_TO_HOLD = np.log(100), np.log(3)
_RISKS = np.geomspace(1.5, 1000, 24)  # The candidate may break one this many times as often.
_NEGLIGIBLE = 1e-4  # This share of players is ignored, or two false reports could hold a release.
_MOST_FIGHTS = 20  # At most this many of a player's fights count as exposure.
_PRIOR_PLAYERS = 30  # A prior of players split as planned steadies the first reports.
_LINES_SHOWN = 5


@dataclass
class _Breaches:
    """The breaches of one invariant, over all steps of a release."""

    fights: int = 0  # Only the candidate's fights are counted.
    # This has the first step in which each player met a breach, by arm.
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
    """Counts the players of each arm who met a breach of each invariant.

    A player counts once, however many lines they send. A line with no player is only shown.
    """

    def __init__(self) -> None:
        self._breaches = {name: _Breaches() for name in _INVARIANTS}
        self._fights: dict[tuple[str, int], Counter[str | None]] = defaultdict(Counter)
        self._planned: dict[int, int] = {}

    def add(self, fight: TelemetryRecord, arm: str, percent: int) -> None:
        """Count a fight that an arm played while the release was at `percent`."""
        # Nobody has the stable version at 100%, so those fights are set against the step before.
        step = min(percent, 50)
        if fight.player:
            self._fights[arm, step][fight.player] += 1
        if arm == "candidate":
            self._planned[step] = max(percent, self._planned.get(step, 0))
        for name, is_broken in _INVARIANTS.items():
            if is_broken(fight):
                self._breaches[name].add(fight, arm, step)

    def compare(self) -> dict[str, dict[str, Any]]:
        """Return each invariant that the candidate broke, with a verdict: kept, missed or open."""
        players = {
            arm: len(set().union(*(who for key, who in self._fights.items() if key[0] == arm)))
            for arm in ARMS
        }
        shares = {step: self._candidates_share(step) for _, step in list(self._fights)}
        results = {}
        for name, breaches in self._breaches.items():
            if not breaches.fights:
                continue
            met = (breaches.steps[arm].items() for arm in ARMS)
            old, new = ([shares[step] for player, step in steps if player] for steps in met)
            others = sorted(new)[1:]  # The player who counts most against it is left out.
            ratio = log_likelihood_ratio(old, others)
            holds = ratio >= _LOG_TO_HOLD and len(others) > _NEGLIGIBLE * players["candidate"]
            verdict = "missed" if ratio >= _LOG_TO_ROLL_BACK else "open" if holds else "kept"
            results[name] = {
                "stable": {"met": len(old), "players": players["stable"]},
                "candidate": {"met": len(new), "players": players["candidate"]},
                "fights": breaches.fights,
                "lines": breaches.lines,
                "verdict": verdict,
            }
        return results

    def _candidates_share(self, step: int) -> float:
        """Return the chance that a breach in this step is the candidate's, if both are alike.

        It is the larger of its shares of the players and of their fights.
        """
        planned = _PRIOR_PLAYERS * self._planned.get(step, step) / 100
        counts = [np.array(list(self._fights[arm, step].values())) for arm in ARMS]
        sizes = ([np.minimum(arm, most).sum() for arm in counts] for most in (1, _MOST_FIGHTS))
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


_Comparison = Mapping[str, Any]

UNPUBLISHED = (
    "The channel's release.json is out of date, because a command was interrupted or the file "
    "was edited. The next `release step` or `release rollback` rewrites it."
)
_VERDICTS = {
    "kept": "That is too few to count against the candidate.",
    "open": "The release waits until more players have reported.",
    "missed": "That is more than chance explains.",
}


def describe_missed_objective(name: str, result: _Comparison, percent: int) -> str:
    """Return a missed objective as a clause that can follow "because"."""
    old, new = result["players"]
    return (
        f"it missed {name} at {percent}%: the candidate's mean is {result['candidate']:.4g} over "
        f"{new:,} players, the stable version's is {result['stable']:.4g} over {old:,}, and the "
        f"margin is {result['margin']:g}"
    )


def describe_missed_invariant(name: str, result: _Comparison) -> str:
    """Return a missed invariant, with one example, as a clause that can follow "because"."""
    first = next(line for line in result["lines"] if line["player"])
    return f"{_describe_counts(name, result)}, as in {describe_record(first)}"


def describe_pending_rollback(causes: list[str]) -> str:
    """Say that the next step would roll the release back, and why."""
    return f"The next step would roll the candidate back, because {'; '.join(causes)}."


def describe_invariant(name: str, result: _Comparison) -> str:
    """Say how many players of each arm met a breach, and what follows for the release."""
    if not result["candidate"]["met"]:
        return f"{name.capitalize()} only in fights that name no player, which do not count."
    return f"{_describe_counts(name, result).capitalize()}. {_VERDICTS[result['verdict']]}"


def _describe_counts(name: str, result: _Comparison) -> str:
    old, new = ("{met:,} of {players:,}".format(**result[arm]) for arm in ARMS)
    return f"{name} for {new} candidate players, and for {old} stable ones"


def describe_record(line: _Comparison) -> str:
    """Return where a line of telemetry is, who sent it, and what it says was broken."""
    who = f"player {line['player']:.40}" if line["player"] else "no player"
    reported = {
        "violations": line["violations"],
        "invalid": line["fallbacks"].get("invalid"),
        "broken": line["broken"] and f"{line['broken']:.200}",
    }
    facts = ", ".join([who, *(f"{key}: {value}" for key, value in reported.items() if value)])
    return f"{line['place'] or 'a fight'} ({' '.join(facts.split())})"
