"""The route of the Telemetry view."""

import shlex
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tiltyard.monsters.releases import evidence
from tiltyard.monsters.releases.evidence import OBJECTIVES, PlayerMeans, fallback_share
from tiltyard.monsters.releases.registry import Registry
from tiltyard.monsters.releases.release import ROLLED_BACK, Release
from tiltyard.monsters.releases.telemetry import TelemetryRecord, read_fights, telemetry_files
from tiltyard.monsters.runtime.monster import CAUSES
from tiltyard.monsters.studio.folder import StudioFolder, list_contents
from tiltyard.monsters.studio.plots import draw_plot
from tiltyard.monsters.studio.routes import JsonObject


class TelemetryRoutes:
    """The files are read again only once one of them has changed."""

    def __init__(self, folder: StudioFolder) -> None:
        self._folder = folder
        self._summary = lru_cache(1)(self._summarise)

    def telemetry(self, folder: str | None = None) -> JsonObject:
        """Return one folder's telemetry, from the very files that `--telemetry` would read."""
        found, root = list_contents(self._folder), self._folder.root
        folders = _telemetry_folders({one: _stamp(root / one)[0] for one in found.telemetry})
        chosen = next(iter(folders), None) if folder is None else folder
        path = root if chosen is None else self._folder.find(chosen)
        is_there = chosen is not None and path.is_dir()
        files = tuple(telemetry_files(path)) if is_there else ()
        histories = tuple(map(self._folder.find, found.releases))
        channels = (one.parents[1] / f"releases/{one.stem}/release.json" for one in histories)
        stamps = tuple(map(_stamp, (*(path / one for one in files), *histories, *channels)))
        summary = self._summary(path if is_there else root, files, histories, stamps)
        missing = [] if is_there or chosen is None else [f"There is no folder {chosen}."]
        where = {"folder": chosen, "folders": folders, "path": str(path), "files": len(files)}
        return summary | where | {"notes": [*missing, *summary["notes"]]}

    def _summarise(
        self, path: Path, files: Sequence[str], histories: Sequence[Path], _: object
    ) -> JsonObject:
        return _summarise_telemetry(path, files, histories)


def _stamp(path: Path) -> tuple[int, int]:
    """A file may go at any moment, as old telemetry is cleared away."""
    try:
        found = path.stat()
    except OSError:
        return 0, 0
    return found.st_mtime_ns, found.st_size


_BINS = 24
_MOST_PLOTTED = 6  # bundles in one histogram
MOST_FOLDERS = 200


def _telemetry_folders(changed: Mapping[str, int]) -> list[str]:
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


def _summarise_telemetry(
    folder: Path, files: Sequence[str], histories: Sequence[Path]
) -> dict[str, Any]:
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
    measures: dict[str, Callable[[TelemetryRecord], float | None]] = {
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
    plots = {name: _histogram(bundles[:_MOST_PLOTTED], name) for name in measures}
    return {"bundles": bundles, "plots": plots, "releases": releases, "notes": notes}


def _weighed(history: Path, fights: Sequence[TelemetryRecord]) -> dict[str, Any]:
    release = Release(Registry(history.parents[1]), history.stem)
    found = (state := release.state()) | release.weigh(state, fights)
    reports = [
        {
            "sentence": evidence.describe_invariant(name, one),
            "verdict": one["verdict"],
            "lines": list(map(evidence.describe_record, one["lines"])),
        }
        for name, one in found["invariants"].items()
    ]
    problems = [] if release.is_published(state) else [evidence.UNPUBLISHED]
    if found["causes"] and state["state"] != ROLLED_BACK:
        problems.append(evidence.describe_pending_rollback(found["causes"]))
    return found | {"reports": reports, "problems": problems}


def _counts(fights: Sequence[TelemetryRecord]) -> dict[str, Any]:
    """Every share is a mean over players, as a release's are. With no player, it is over fights."""
    named = [one for one in fights if one.player]

    def share(of: Callable[[TelemetryRecord], float | None]) -> float | None:
        means = PlayerMeans()
        for fight in named or fights:
            means.add(fight.player, of(fight))
        return float(values.mean()) if len(values := means.values()) else None

    def falls_back(cause: str, fight: TelemetryRecord) -> float:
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


def _histogram(bundles: Sequence[Mapping[str, Any]], measure: str) -> JsonObject | None:
    """Return the plot of each bundle's bins as one outline, or None if none has that measure."""
    outlines = {}
    for place, bundle in enumerate(bundles):
        if spread := bundle[measure]:
            edges = np.linspace(0, spread["most"], _BINS + 1).repeat(2)
            percents = np.pad(100 * np.repeat(spread["shares"], 2), 1)
            outlines[place] = np.column_stack([edges, percents])
    return draw_plot(outlines, is_histogram=True) if outlines else None
