"""A run as it stands: its curves, its warnings, its actors and its settings."""

import json
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tiltyard.monsters.studio.tail import Tail
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.history import History, read_history
from tiltyard.runs.report.thinning import Curve

_EVENTS = 20


def state_of(status: Mapping[str, Any]) -> str:
    return "lost" if status.get("lost") else str(status.get("state") or "unknown")


class Watch:
    """Each look reads only the rows that have been added."""

    def __init__(self, path: Path) -> None:
        self._run, self._history = RunFolder(path), History()
        self._events: list[dict[str, Any]] = []
        self._rows = Tail(self._run.metrics.path, self._forget)
        self._told = Tail(self._run.events.path, self._events.clear)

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
