"""The Telemetry view: what players' machines report of each bundle, and each release's evidence."""

import shlex
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tiltyard.monsters.releases import evidence
from tiltyard.monsters.releases.evidence import PlayerMeans, TelemetryRecord
from tiltyard.monsters.releases.registry import ModelRegistry
from tiltyard.monsters.releases.release import ROLLED_BACK, Release
from tiltyard.monsters.runtime.monster import CAUSES
from tiltyard.monsters.studio.folder import StudioFolder, file_stamp, list_contents
from tiltyard.monsters.studio.routes import Json, draw_plot

_BINS = 24
_MOST_PLOTTED = 6  # bundles in one histogram
_MAX_FOLDERS = 200


class TelemetryRoutes:
    """The route that summarises telemetry. It reads the files again only when one has changed."""

    def __init__(self, folder: StudioFolder) -> None:
        self._folder = folder
        self._summary = lru_cache(1)(lambda _stamps, *sources: _summarise_telemetry(*sources))

    def telemetry(self, folder: str | None = None) -> Json:
        """Return one folder's telemetry, from the very files that `--telemetry` would read."""
        contents, root = list_contents(self._folder), self._folder.root
        folders = _telemetry_folders({n: file_stamp(root / n)[0] for n in contents.telemetry})
        chosen = next(iter(folders), None) if folder is None else folder
        path = root if chosen is None else self._folder.find(chosen)
        is_there = chosen is not None and path.is_dir()
        files = tuple(evidence.telemetry_files(path)) if is_there else ()
        histories = tuple(map(self._folder.find, contents.releases))
        channels = (file.parents[1] / f"releases/{file.stem}/release.json" for file in histories)
        stamps = tuple(map(file_stamp, (*(path / name for name in files), *histories, *channels)))
        summary = self._summary(stamps, path if is_there else root, files, histories)
        missing = [] if is_there or chosen is None else [f"There is no folder {chosen}."]
        where = {"folder": chosen, "folders": folders, "path": str(path), "files": len(files)}
        return summary | where | {"notes": [*missing, *summary["notes"]]}


def _telemetry_folders(changed: Mapping[str, int]) -> list[str]:
    """Return the folders to choose from, given each file of telemetry and when it last changed.

    A folder stands for all below it, as `--telemetry` does. The first is the outermost one that
    has the newest file, short of the studio's own folder, which would mix unrelated sets.
    """
    below: dict[PurePosixPath, list[int]] = defaultdict(list)
    for file, time in changed.items():
        for folder in PurePosixPath(file).parents:
            below[folder].append(time)
    # A folder that holds nothing but one folder of telemetry is only a vaguer name for that.
    vague = {path.parent for path in below if path.parts and below[path] == below[path.parent]}
    named = sorted(below.keys() - vague, key=lambda path: (not path.parts, len(path.parts), path))
    outermost = [path for path in named if not any(up.parts and up in named for up in path.parents)]
    first = max(outermost, key=lambda path: (max(below[path]), bool(path.parts)), default=None)
    return [str(path) for path in dict.fromkeys([first, *named]) if path][:_MAX_FOLDERS]


def _summarise_telemetry(folder: Path, files: Sequence[str], histories: Sequence[Path]) -> Json:
    """Return what the `files` of one folder say. Releases are weighed as `release status` does."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fights = [f.model_copy(update={"state": None}) for f in evidence.read_fights(folder, files)]
    by_bundle = defaultdict(list)
    for fight in fights:
        by_bundle[fight.bundle].append(fight)
    releases, notes = [], [str(warning.message) for warning in caught]
    for history in histories:
        try:
            options = ["--registry", str(history.parents[1]), "--telemetry", str(folder)]
            command = shlex.join(["tiltyard", "release", "status", history.stem, *options])
            status = _release_status(history, fights)
            releases.append(status | {"command": command if files else None})
        except (ValueError, LookupError, TypeError):
            notes.append(f"The release of {history.stem} is damaged, or needs a newer Tiltyard.")
    measures: dict[str, Callable[[TelemetryRecord], float | None]] = {
        "time_to_kill": lambda fight: fight.seconds if fight.outcome == "won" else None,
        "latency_ms": lambda fight: fight.latency_ms if fight.decisions else None,
        "drift": lambda fight: fight.drift,
    }
    bundles = [_bundle_stats(group) for group in by_bundle.values()]
    for name, measure in measures.items():
        values = [[v for v in map(measure, group) if v is not None] for group in by_bundle.values()]
        for bundle, spread in zip(bundles, _histograms(values), strict=True):
            bundle[name] = spread
    bundles.sort(key=lambda bundle: -bundle["fights"])
    plots = {name: _plot_histograms(bundles[:_MOST_PLOTTED], name) for name in measures}
    return {"bundles": bundles, "plots": plots, "releases": releases, "notes": notes}


def _release_status(history: Path, fights: Sequence[TelemetryRecord]) -> Json:
    release = Release(ModelRegistry(history.parents[1]), history.stem)
    status = (state := release.state()) | release.weigh(state, fights)
    reports = [
        {
            "sentence": evidence.describe_invariant(name, invariant),
            "verdict": invariant["verdict"],
            "lines": list(map(evidence.describe_record, invariant["lines"])),
        }
        for name, invariant in status["invariants"].items()
    ]
    problems = [] if release.is_published(state) else [evidence.UNPUBLISHED]
    if status["causes"] and state["state"] != ROLLED_BACK:
        problems.append(evidence.describe_pending_rollback(status["causes"]))
    return status | {"reports": reports, "problems": problems}


def _bundle_stats(fights: Sequence[TelemetryRecord]) -> Json:
    """Return a bundle's rates as means over players, or over fights if none names a player."""
    named = [f for f in fights if f.player]

    def share(of: Callable[[TelemetryRecord], float | None]) -> float | None:
        means = PlayerMeans()
        for fight in named or fights:
            means.add(fight.player, of(fight))
        return float(values.mean()) if len(values := means.values()) else None

    def falls_back(cause: str, fight: TelemetryRecord) -> float:
        return evidence.fallback_share(fight, fight.fallbacks.get(cause, 0))

    causes = [cause for cause in CAUSES if any(f.fallbacks.get(cause) for f in fights)]
    return {
        "id": fights[0].bundle,
        "species": Counter(f.species for f in fights).most_common(1)[0][0],
        "fights": len(fights),
        "players": len({f.player for f in named}),
        "death_rate": share(lambda f: None if f.outcome == "left" else f.outcome == "died"),
        "win_rate": share(evidence.OBJECTIVES["wins"].of),
        "drifted": share(lambda f: (f.drift or 0) > 1),
        "fallbacks": {cause: share(partial(falls_back, cause)) for cause in causes},
    }


def _histograms(values: Sequence[Sequence[float]]) -> list[Json | None]:
    """Return histograms on one scale, so that they can be overlaid. The last bin is open."""
    ends = (np.quantile(group, 0.99, method="lower") for group in values if group)
    most = float(max(ends, default=0))
    most = most if most > 0 else 1.0
    return [_histogram(group, most) if group else None for group in values]


def _histogram(values: Sequence[float], most: float) -> Json:
    counts, _ = np.histogram(np.clip(values, 0, most), _BINS, (0, most))
    return {
        "median": float(np.median(values)),
        "p99": float(np.quantile(values, 0.99, method="lower")),
        "most": most,
        "shares": (counts / len(values)).tolist(),
    }


def _plot_histograms(bundles: Sequence[Mapping[str, Any]], measure: str) -> Json | None:
    """Return the plot of each bundle's bins as one outline, or None if none has that measure."""
    outlines = {}
    for colour, bundle in enumerate(bundles):
        if spread := bundle[measure]:
            edges = np.linspace(0, spread["most"], _BINS + 1).repeat(2)
            percents = np.pad(100 * np.repeat(spread["shares"], 2), 1)
            outlines[colour] = np.column_stack([edges, percents])
    return draw_plot(outlines, is_histogram=True) if outlines else None
