"""`report.html`: one page about one run, which opens offline."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jinja2

from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report import formats, panels, timing
from tiltyard.runs.report.history import History, read_history
from tiltyard.runs.report.route_map import RouteMap

MOST_EVENTS = 200


@dataclass
class EventLog:
    """The latest events of one sort, and how many there were in all."""

    latest: deque[Mapping[str, Any]] = field(default_factory=lambda: deque(maxlen=MOST_EVENTS))
    total: int = 0


def render_run(folder: RunFolder, status: Mapping[str, Any]) -> str:
    """Returns the page of the run in that folder."""
    return render_report(
        name=folder.path.name,
        config_text=folder.config_path.read_text("utf-8"),
        status=status,
        rows=folder.metrics,
        events=folder.events,
        answers=folder.read_answers(),
        route=folder.read_route(),
    )


def render_report(
    *,
    name: str,
    config_text: str,
    status: Mapping[str, Any],
    rows: Iterable[Mapping[str, Any]],
    events: Iterable[Mapping[str, Any]],
    answers: Mapping[str, Any] | None = None,
    route: Mapping[str, Any] | None = None,
) -> str:
    """The page as HTML. `rows` and `events` are read once, in bounded memory."""
    history = read_history(rows)
    warnings, changes = _sort_events(events)
    goal = _finite(status.get("goal"))
    best = status.get("best") or {}
    best_return = _finite(best.get("mean_return"))
    actors = status.get("actors") or []
    return template("report.html").render(
        name=name,
        config_text=config_text,
        status=status,
        goal=goal,
        best=None if best_return is None else best,
        best_is_undone=(best.get("update") or 0) > status.get("update", math.inf),
        history=history,
        speed=_speed(history),
        returns=panels.return_chart(history, include=[goal, best_return]),
        warnings=warnings,
        changes=changes,
        verdict=timing.verdict(history),
        wall_clock=timing.split(history, timing.WALL_CLOCK),
        collector=timing.split(
            history, timing.TEXT_COLLECTOR if history.is_text else timing.COLLECTOR
        ),
        throughput=panels.throughput_chart(history),
        groups=panels.metric_groups(history),
        actors=actors,
        answers=answers,
        route=route and RouteMap.of(route),
        is_text=history.is_text,
        roles=Counter(actor.get("role") for actor in actors),
    )


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tiltyard.runs.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=formats.number,
        whole=formats.whole,
        duration=formats.duration,
        percent=formats.percent,
    )
    return environment.get_template(name)


def _sort_events(events: Iterable[Mapping[str, Any]]) -> tuple[EventLog, EventLog]:
    """Warnings apart from the rest, so that a flood of either cannot push out the other."""
    warnings, changes = EventLog(), EventLog()
    for event in events:
        log = warnings if event.get("kind") == "warning" else changes
        log.latest.append(event)
        log.total += 1
    return warnings, changes


def _speed(history: History) -> float | None:
    steps, seconds = history.last("steps"), history.last("seconds")
    return steps / seconds if steps is not None and seconds else None


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
