"""`report.html`: one page about one run, which opens offline."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jinja2

from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report import formats, timing
from tiltyard.runs.report.charts import Chart, Series, large_chart, small_chart
from tiltyard.runs.report.formats import number
from tiltyard.runs.report.history import History, read_history
from tiltyard.runs.report.route_map import RouteMap

MOST_EVENTS = 200
_IN_THE_RETURN_CHART = ("eval/mean_return", "eval/std_return", "eval/update", "eval/steps")
_LOOP_METRICS = ("policy_lag", "collectors", "time/learner_idle_share")


@dataclass
class _EventLog:
    """The latest events of one sort, and how many there were in all."""

    latest: deque[Mapping[str, Any]] = field(default_factory=lambda: deque(maxlen=MOST_EVENTS))
    total: int = 0


@dataclass(frozen=True)
class _Panel:
    key: str
    last: float
    chart: Chart


@dataclass(frozen=True)
class _MetricGroup:
    title: str
    panels: list[_Panel]
    constants: dict[str, str]


def render_run(folder: RunFolder, status: Mapping[str, Any]) -> str:
    """Return the page of the run in that folder."""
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
    """Return the page as HTML. `rows` and `events` are read once, in bounded memory."""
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
        returns=_return_chart(history, include=[goal, best_return]),
        warnings=warnings,
        changes=changes,
        verdict=timing.describe_bottleneck(history),
        wall_clock=timing.time_shares(history, timing.WALL_CLOCK),
        collector=timing.time_shares(
            history, timing.TEXT_COLLECTOR if history.is_text else timing.COLLECTOR
        ),
        throughput=_throughput_chart(history),
        groups=_metric_groups(history),
        actors=actors,
        answers=answers,
        route=route and RouteMap.of(route),
        is_text=history.is_text,
        roles=Counter(actor.get("role") for actor in actors),
    )


@cache
def template(name: str, package: str | None = None) -> jinja2.Template:
    """Return a template from the `templates/` of `package`, or else from the report's own."""
    packages = filter(None, [package, __package__])
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, packages))),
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


def _sort_events(events: Iterable[Mapping[str, Any]]) -> tuple[_EventLog, _EventLog]:
    """Keep warnings apart from the rest, so that a flood of either cannot push out the other."""
    warnings, changes = _EventLog(), _EventLog()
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


def _return_chart(history: History, include: Iterable[float | None]) -> Chart | None:
    spread = history.points("eval/std_return")[:, 1]
    scores = history.points("eval/mean_return")
    series = [
        Series("train", "Training", history.points("train/mean_return")),
        Series("eval", "Evaluation", scores, spread if spread.any() else None),
    ]
    return large_chart(series, _last_step(history), [v for v in include if v is not None])


def _throughput_chart(history: History) -> Chart | None:
    series = Series("train", "Steps per second", history.throughput())
    return small_chart(series, _last_step(history), from_zero=True) if len(series.points) else None


def _metric_groups(history: History) -> list[_MetricGroup]:
    """Return every metric that the return chart leaves out, in the order of the run's rows."""
    keys = [*history.curves, *history.words]
    training = [key for key in keys if key.startswith("train/") and key != "train/mean_return"]
    evaluation = [
        key for key in keys if key.startswith("eval/") and key not in _IN_THE_RETURN_CHART
    ]
    groups = [
        _group(history, "Training", "train", [*training, *_LOOP_METRICS]),
        _group(history, "Evaluation", "eval", evaluation),
        _group(history, "Settings", "setting", [k for k in keys if k.startswith("settings/")]),
    ]
    return [group for group in groups if group.panels or group.constants]


def _group(history: History, title: str, style: str, keys: Iterable[str]) -> _MetricGroup:
    group = _MetricGroup(title, [], {})
    for key in keys:
        if key in history.words:
            group.constants[key] = f"{history.words[key]} (latest)"
        elif curve := history.curves.get(key):
            if curve.constant:
                group.constants[key] = number(curve.last, 6)
            else:
                chart = small_chart(Series(style, "", curve.points()), _last_step(history))
                group.panels.append(_Panel(key, curve.last, chart))
    return group


def _last_step(history: History) -> float:
    return history.last("steps") or 0
