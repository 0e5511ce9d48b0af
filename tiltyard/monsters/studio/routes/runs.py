"""The Runs view: the folder's listing, and each run's curves, warnings, actors and settings."""

import json
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

import psutil

from tiltyard.monsters.playtest.recordings import Tail
from tiltyard.monsters.studio.folder import StudioFolder, list_contents, state_of
from tiltyard.monsters.studio.routes import Json, draw_plot
from tiltyard.runs import approval_gate
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.history import Curve, History, read_history
from tiltyard.training.train import change_settings

_EVENTS = 20


class RunRoutes:
    """The routes that list the folder, and that follow, steer and approve a run."""

    def __init__(self, folder: StudioFolder) -> None:
        self._folder = folder
        self._monitor = lru_cache(32)(_RunMonitor)

    def contents(self) -> Json:
        """List everything in the folder that a view can show."""
        return {"name": self._folder.root.name, **asdict(list_contents(self._folder))}

    def run(self, path: str) -> Json:
        """Return a run's current state."""
        return self._monitor(self._folder.find(path)).poll()

    def plots(self, runs: list[tuple[int, str]], metrics: list[str]) -> Json:
        """Return a plot of each metric. Each run is given as its colour's index and its path."""
        curves = {colour: self._monitor(self._folder.find(path)).curves() for colour, path in runs}
        plots = {}
        for name in metrics:
            if points := {c: run[name].points() for c, run in curves.items() if name in run}:
                plots[name] = draw_plot(points)
        return plots

    def set(self, path: str, name: str, value: str) -> Json:
        """Ask a run to change the setting `policy.NAME`. An empty value is sent as null."""
        change = f"policy.{name}={value.strip() or 'null'}"
        return {"changes": change_settings(self._folder.find(path), [change])}

    def approve(self, source: str, code: str) -> Json:
        """Approve a run's or a bundle's programs, if they are still those that `code` names."""
        return {"programs": approval_gate.approve(self._folder.find(source), code)}


class _RunMonitor:
    """Follows one run. Each poll reads only the lines that have been added."""

    def __init__(self, path: Path) -> None:
        self._run, self._history = RunFolder(path), History()
        self._events: list[Json] = []
        # The metrics start over when the run goes back to a checkpoint.
        self._metric_lines = Tail(self._run.metrics.path, self._history.curves.clear)
        self._event_lines = Tail(self._run.events.path, self._events.clear)

    def curves(self) -> dict[str, Curve]:
        """Return each metric's curve, with any rows that are new."""
        return read_history(_json_lines(self._metric_lines), self._history).curves

    def poll(self) -> Json:
        status = self._run.read_status()
        state = state_of(status)
        curves = self.curves()
        self._events += list(_json_lines(self._event_lines))
        warnings = [event for event in self._events if event.get("kind") == "warning"]
        return {
            **{name: status.get(name) for name in ("reason", "update", "steps", "seconds")},
            "state": state,
            "curves": {name: _curve_json(curve) for name, curve in curves.items()},
            "warnings": warnings[-_EVENTS:],
            "earlier_warnings": len(warnings[:-_EVENTS]),
            "events": [e for e in self._events if e.get("kind") != "warning"][-_EVENTS:],
            "actors": [a | {"state": _activity(a, state)} for a in status.get("actors", ())],
            "settings": [
                {"name": name, "range": ends, "value": self._history.last(f"settings/{name}")}
                for name, ends in self._run.read_origin().get("settings", {}).items()
            ],
        }


def _curve_json(curve: Curve) -> Json:
    """Return a curve's points, each the mean of `width` values, and its last value as it came."""
    return {"points": curve.points().tolist(), "width": curve.width, "latest": curve.last}


def _json_lines(tail: Tail) -> Iterator[Json]:
    for line in tail.lines():
        with suppress(ValueError, TypeError, RecursionError):
            yield dict(json.loads(line))


def _activity(actor: Json, state: str) -> str:
    if state not in ("starting", "running"):
        return "ended"
    if actor.get("node") != socket.gethostname():
        return "placed"  # It is on another node, and the driver would replace it if it were lost.
    try:
        doing = psutil.Process(actor["pid"]).status()
    except (psutil.Error, LookupError, TypeError):
        return "lost"
    return {"running": "working", "zombie": "lost", "stopped": "paused"}.get(doing, "waiting")
