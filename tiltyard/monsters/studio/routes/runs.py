"""The routes that list the folder, and that follow, steer and approve a run."""

import json
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import psutil

from tiltyard.monsters.playtest.recordings import Tail
from tiltyard.monsters.studio.folder import StudioFolder, list_contents, state_of
from tiltyard.monsters.studio.plots import draw_plot
from tiltyard.monsters.studio.routes import JsonObject
from tiltyard.runs import approval_gate
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.history import Curve, History, read_history
from tiltyard.training.settings import change_settings


class RunRoutes:
    def __init__(self, folder: StudioFolder) -> None:
        self._folder = folder
        self._monitor = lru_cache(32)(_RunMonitor)

    def contents(self) -> JsonObject:
        return {"name": self._folder.root.name, **asdict(list_contents(self._folder))}

    def run(self, path: str) -> JsonObject:
        return self._monitor(self._folder.find(path)).look()

    def plots(self, runs: list[tuple[int, str]], metrics: list[str]) -> JsonObject:
        """Return a plot of each metric. A run is given as its place among the colours, and path."""
        curves = {place: self._monitor(self._folder.find(path)).curves() for place, path in runs}
        return {
            name: draw_plot(points)
            for name in metrics
            if (
                points := {
                    place: own[name].points() for place, own in curves.items() if name in own
                }
            )
        }

    def set(self, path: str, name: str, value: str) -> JsonObject:
        change = f"policy.{name}={value.strip() or 'null'}"
        return {"changes": change_settings(self._folder.find(path), [change])}

    def approve(self, source: str, code: str) -> JsonObject:
        """Approve a run's or a bundle's programs, if they are still those that `code` names."""
        return {"programs": approval_gate.approve(self._folder.find(source), code)}


_EVENTS = 20


class _RunMonitor:
    """Each look reads only the rows that have been added."""

    def __init__(self, path: Path) -> None:
        self._run, self._history = RunFolder(path), History()
        self._events: list[dict[str, Any]] = []
        self._rows = Tail(self._run.metrics.path, self._forget)
        self._told = Tail(self._run.events.path, self._events.clear)

    def curves(self) -> dict[str, Curve]:
        """Return each metric's curve, with any rows that are new."""
        return read_history(_objects(self._rows), self._history).curves

    def _forget(self) -> None:
        """It has gone back to a checkpoint."""
        self._history.curves.clear()

    def look(self) -> dict[str, Any]:
        run = self._run
        status = self._run.read_status()
        state = state_of(status)
        history = read_history(_objects(self._rows), self._history)
        self._events += list(_objects(self._told))
        warnings = [one for one in self._events if one.get("kind") == "warning"]
        return {
            **{name: status.get(name) for name in ("reason", "update", "steps", "seconds")},
            "state": state,
            "curves": {name: _drawn(one) for name, one in history.curves.items()},
            "warnings": warnings[-_EVENTS:],
            "earlier_warnings": len(warnings[:-_EVENTS]),
            "events": [one for one in self._events if one.get("kind") != "warning"][-_EVENTS:],
            "actors": [one | {"state": _activity(one, state)} for one in status.get("actors", ())],
            "settings": [
                {"name": name, "range": ends, "value": history.last(f"settings/{name}")}
                for name, ends in run.read_origin().get("settings", {}).items()
            ],
        }


def _drawn(curve: Curve) -> dict[str, Any]:
    """Return a curve's points, each the mean of `width` values, and its last value as it came."""
    return {"points": curve.points().tolist(), "width": curve.width, "latest": curve.last}


def _objects(tail: Tail) -> Iterator[dict[str, Any]]:
    for line in tail.lines():
        with suppress(ValueError, TypeError, RecursionError):
            yield dict(json.loads(line))


def _activity(actor: dict[str, Any], state: str) -> str:
    if state not in ("starting", "running"):
        return "ended"
    if actor.get("node") != socket.gethostname():
        return "placed"  # on another node, and the driver would replace it if it were lost
    try:
        doing = psutil.Process(actor["pid"]).status()
    except (psutil.Error, LookupError, TypeError):
        return "lost"
    return {"running": "working", "zombie": "lost", "stopped": "paused"}.get(doing, "waiting")
