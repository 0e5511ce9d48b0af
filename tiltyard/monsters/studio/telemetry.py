"""What players' machines report of each bundle, and how the arms of each release compare."""

import shlex
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tiltyard.monsters.releases import wording
from tiltyard.monsters.releases.evidence import OBJECTIVES, PlayerMeans, fallback_share
from tiltyard.monsters.releases.fights import Logged, read_fights
from tiltyard.monsters.releases.registry import Registry
from tiltyard.monsters.releases.release import ROLLED_BACK, Release
from tiltyard.monsters.runtime.monster import CAUSES

_BINS = 24
MOST_FOLDERS = 200


def folders_of(changed: Mapping[str, int]) -> list[str]:
    """Return the folders to choose from, given each file of telemetry and when it last changed.

    A folder stands for all below it, as `--telemetry` does. The first is the outermost one that
    has the newest file, short of the studio's own folder, which would mix unrelated sets.
    """
    below: dict[PurePosixPath, list[int]] = defaultdict(list)
    for file, time in changed.items():
        for folder in PurePosixPath(file).parents:
            below[folder].append(time)
    # One that holds nothing but a single folder of telemetry is only a vaguer name for that.
    vague = {one.parent for one in below if one.parts and below[one] == below[one.parent]}
    named = sorted(below.keys() - vague, key=lambda one: (not one.parts, len(one.parts), one))
    outermost = [one for one in named if not any(up.parts and up in named for up in one.parents)]
    first = max(outermost, key=lambda one: (max(below[one]), bool(one.parts)), default=None)
    return [str(one) for one in dict.fromkeys([first, *named]) if one][:MOST_FOLDERS]


def summarise(folder: Path, files: Sequence[str], histories: Sequence[Path]) -> dict[str, Any]:
    """Return what the `files` of one folder say. Releases are weighed as `release status` does."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fights = [one.model_copy(update={"state": None}) for one in read_fights(folder, files)]
    by_bundle = defaultdict(list)
    for fight in fights:
        by_bundle[fight.bundle].append(fight)
    releases, notes = [], [str(one.message) for one in caught]
    for history in histories:
        try:
            options = ["--registry", str(history.parents[1]), "--telemetry", str(folder)]
            command = shlex.join(["tiltyard", "release", "status", history.stem, *options])
            releases.append(_weighed(history, fights) | {"command": command if files else None})
        except (ValueError, LookupError, TypeError):
            notes.append(f"The release of {history.stem} is damaged, or needs a newer Tiltyard.")
    measures: dict[str, Callable[[Logged], float | None]] = {
        "time_to_kill": lambda one: one.seconds if one.outcome == "won" else None,
        "latency_ms": lambda one: one.latency_ms if one.decisions else None,
        "drift": lambda one: one.drift,
    }
    bundles: list[dict[str, Any]] = [{"id": name} | _counts(own) for name, own in by_bundle.items()]
    for name, measure in measures.items():
        values = [
            [v for one in own if (v := measure(one)) is not None] for own in by_bundle.values()
        ]
        for bundle, spread in zip(bundles, _spreads(values), strict=True):
            bundle[name] = spread
    bundles.sort(key=lambda one: -one["fights"])
    return {"bundles": bundles, "releases": releases, "notes": notes}


def _weighed(history: Path, fights: Sequence[Logged]) -> dict[str, Any]:
    release = Release(Registry(history.parents[1]), history.stem)
    found = (state := release.state()) | release.weigh(state, fights)
    reports = [
        {
            "sentence": wording.invariant_sentence(name, one),
            "verdict": one["verdict"],
            "lines": list(map(wording.report, one["lines"])),
        }
        for name, one in found["invariants"].items()
    ]
    problems = [] if release.is_published(state) else [wording.UNPUBLISHED]
    if found["causes"] and state["state"] != ROLLED_BACK:
        problems.append(wording.would_roll_back(found["causes"]))
    return found | {"reports": reports, "problems": problems}


def _counts(fights: Sequence[Logged]) -> dict[str, Any]:
    """Every share is a mean over players, as a release's are. With no player, it is over fights."""
    named = [one for one in fights if one.player]

    def share(of: Callable[[Logged], float | None]) -> float | None:
        means = PlayerMeans()
        for fight in named or fights:
            means.add(fight.player, of(fight))
        return float(values.mean()) if len(values := means.values()) else None

    def falls_back(cause: str, fight: Logged) -> float:
        return fallback_share(fight, fight.fallbacks.get(cause, 0))

    causes = [cause for cause in CAUSES if any(one.fallbacks.get(cause) for one in fights)]
    return {
        "species": Counter(one.species for one in fights).most_common(1)[0][0],
        "fights": len(fights),
        "players": len({one.player for one in named}),
        "death_rate": share(lambda one: None if one.outcome == "left" else one.outcome == "died"),
        "win_rate": share(OBJECTIVES["wins"].of),
        "drifted": share(lambda one: (one.drift or 0) > 1),
        "fallbacks": {cause: share(partial(falls_back, cause)) for cause in causes},
    }


def _spreads(values: Sequence[Sequence[float]]) -> list[dict[str, Any] | None]:
    """On one scale, so that they can be laid over each other. The last bin has all beyond it."""
    ends = (np.quantile(one, 0.99, method="lower") for one in values if one)
    most = float(max(ends, default=0))
    most = most if most > 0 else 1.0
    return [_spread(one, most) if one else None for one in values]


def _spread(values: Sequence[float], most: float) -> dict[str, Any]:
    counts, _ = np.histogram(np.clip(values, 0, most), _BINS, (0, most))
    return {
        "median": float(np.median(values)),
        "p99": float(np.quantile(values, 0.99, method="lower")),
        "most": most,
        "shares": (counts / len(values)).tolist(),
    }
