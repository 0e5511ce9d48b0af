"""`report.html`: one page about one run, which opens offline."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from typing import Any

import jinja2
import numpy as np

from tiltyard.core.payloads import Array, speed_colour
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report import charts
from tiltyard.runs.report.charts import Chart, Series, duration, number, percent, whole
from tiltyard.runs.report.completions import read_excerpt
from tiltyard.runs.report.history import History, read_history

MOST_EVENTS = 200
_IN_THE_RETURN_CHART = ("eval/mean_return", "eval/std_return", "eval/update", "eval/steps")
_THOUGHT = "train/thought_length"
_ELO = "train/elo"
_CHARTED_APART = ("train/mean_return", _THOUGHT, _ELO)
_LOOP_METRICS = ("policy_lag", "collectors", "time/learner_idle_share")

WALL_CLOCK = {
    "collect": "Waiting for rollouts",
    "learn": "Waiting for the learner",
    "evaluate": "Waiting for the evaluator",
    "checkpoint": "Saving checkpoints",
    "loop": "The rest of the loop",
}
COLLECTOR = {"environment": "Stepping environments", "inference": "Choosing actions"}
TEXT_COLLECTOR = {"environment": "Scoring", "inference": "Sampling, or reading data"}

# Overlap saves at most the shorter of collecting and learning; below this share it is not worth
# the stale data.
WORTH_OVERLAPPING = 0.2

_MAP_WIDTH, _MAP_HEIGHT, _MARGIN, _LEGEND = 1000, 620, 14, 44  # pixels of a route's map, at most
_SHADES = [speed_colour(shade / 23) for shade in range(24)]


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


def render_run(folder: RunFolder, status: Mapping[str, Any], config_text: str = "") -> str:
    """Return the page of the run in that folder. Its logs are read once, in bounded memory.

    `config_text` is shown in place of the run's own `config.yaml`.
    """
    history, route = read_history(folder.metrics), folder.read_route()
    warnings, changes = _sort_events(folder.events)
    goal = _finite(status.get("goal"))
    best = status.get("best") or {}
    best_return = _finite(best.get("mean_return"))
    actors = status.get("actors") or []
    steps, seconds = history.last("steps"), history.last("seconds")
    return template("report.html").render(
        name=folder.path.name,
        config_text=config_text or folder.config_path.read_text("utf-8"),
        status=status,
        goal=goal,
        best=None if best_return is None else best,
        best_is_undone=(best.get("update") or 0) > status.get("update", math.inf),
        history=history,
        speed=steps / seconds if steps is not None and seconds else None,
        returns=_return_chart(history, include=[goal, best_return]),
        elo=charts.large_chart([Series("train", "Elo", history.points(_ELO))], history.steps, [0]),
        warnings=warnings,
        changes=changes,
        verdict=describe_bottleneck(history),
        wall_clock=time_shares(history, WALL_CLOCK),
        collector=time_shares(history, TEXT_COLLECTOR if history.is_text else COLLECTOR),
        throughput=_throughput_chart(history),
        groups=_metric_groups(history),
        actors=actors,
        thought=_thought_chart(history),
        excerpt=read_excerpt({"": folder}),
        answers=folder.read_answers(),
        route=route and _route_map(route),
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
    environment.filters.update(number=number, whole=whole, duration=duration, percent=percent)
    return environment.get_template(name)


def _sort_events(events: Iterable[Mapping[str, Any]]) -> tuple[_EventLog, _EventLog]:
    """Keep warnings apart from the rest, so that a flood of either cannot push out the other."""
    warnings, changes = _EventLog(), _EventLog()
    for event in events:
        log = warnings if event.get("kind") == "warning" else changes
        log.latest.append(event)
        log.total += 1
    return warnings, changes


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _return_chart(history: History, include: Iterable[float | None]) -> Chart | None:
    spread = history.points("eval/std_return")[:, 1]
    scores = history.points("eval/mean_return")
    series = [
        Series("train", "Training", history.points("train/mean_return")),
        Series("eval", "Evaluation", scores, spread if spread.any() else None),
    ]
    return charts.large_chart(series, history.steps, [mark for mark in include if mark is not None])


def _throughput_chart(history: History) -> Chart | None:
    series = Series("train", "Steps per second", history.throughput())
    return charts.small_chart(series, history.steps, from_zero=True) if len(series.points) else None


def _thought_chart(history: History) -> Chart | None:
    series = Series("train", "", history.points(_THOUGHT))
    return charts.small_chart(series, history.steps, from_zero=True) if len(series.points) else None


def _metric_groups(history: History) -> list[_MetricGroup]:
    """Return every metric that has no chart of its own, in the order of the run's rows."""
    keys = [*history.curves, *history.words]
    training = [key for key in keys if key.startswith("train/") and key not in _CHARTED_APART]
    scores = [key for key in keys if key.startswith("eval/") and key not in _IN_THE_RETURN_CHART]
    groups = [
        _group(history, "Training", "train", [*training, *_LOOP_METRICS]),
        _group(history, "Evaluation", "eval", scores),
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
                chart = charts.small_chart(Series(style, "", curve.points()), history.steps)
                group.panels.append(_Panel(key, curve.last, chart))
    return group


@dataclass(frozen=True)
class _TimeShare:
    """The time that one part of a run took, and its fraction of the whole."""

    part: str
    label: str
    seconds: float
    fraction: float


def time_shares(history: History, labels: Mapping[str, str]) -> list[_TimeShare]:
    """Return how the labelled parts divide their total, or nothing if no time was recorded."""
    spent = {part: max(history.seconds_spent.get(f"time/{part}", 0), 0) for part in labels}
    total = sum(spent.values())
    if not total:
        return []
    return [_TimeShare(part, labels[part], spent[part], spent[part] / total) for part in labels]


def describe_bottleneck(history: History) -> str | None:
    """Return one sentence on what bounds the run, with settings between backticks."""
    shares = {share.part: share for share in time_shares(history, WALL_CLOCK)}
    if not shares:
        return None
    largest = max(shares.values(), key=lambda share: share.seconds)
    subject, remedy = _diagnose(history, shares, largest.part)
    return f"{subject} bounds this run, at {percent(largest.fraction)} of the wall clock: {remedy}."


def _diagnose(history: History, shares: Mapping[str, _TimeShare], part: str) -> tuple[str, str]:
    match part:
        case "collect" if history.is_text:
            return "Collecting", "try a smaller `policy.max_new_tokens` or `policy.refills`"
        case "learn" if history.is_text:
            remedy = "a GPU is the remedy"
            if "train/kl" in history.curves:
                remedy += ", and `policy.kl_coef=0` saves the reference pass"
            return "Learning", remedy
        case "collect":
            return "Collecting", _overlap(history, shares) or _collect_faster(history, shares)
        case "learn":
            return "Learning", _overlap(history, shares) or _learn_faster(history)
        case "evaluate":
            return "Evaluation", "try a larger `eval.every` or fewer `eval.episodes`"
        case "checkpoint":
            return "Checkpointing", "try a larger `checkpoint.every`"
        case _:
            return "The loop's own work", "try a larger `collect.steps`, for fewer, longer updates"


def _overlap(history: History, shares: Mapping[str, _TimeShare]) -> str | None:
    lag = history.curves.get("policy_lag")
    synchronous = lag is not None and lag.high == 0
    saving = min(shares["collect"].fraction, shares["learn"].fraction)
    if synchronous and saving >= WORTH_OVERLAPPING:
        return "collecting and learning take turns, so try `collect.max_lag=1` to overlap them"
    return None


def _collect_faster(history: History, shares: Mapping[str, _TimeShare]) -> str:
    busy = sum(share.seconds for share in time_shares(history, COLLECTOR))
    if 0 < busy < shares["collect"].seconds / 2:
        return (
            "collectors are busy for under half of that wait, "
            "so try a larger `collect.steps` to spread the cost of each call"
        )
    return "try more `collect.actors`, if there are cores to spare"


def _learn_faster(history: History) -> str:
    if "train/epochs" in history.curves:
        return "try fewer `policy.epochs` or a larger `policy.minibatch`"
    return "try fewer gradient steps for each update, or a faster `learner.device`"


def _route_map(route: Mapping[str, Any]) -> dict[str, Any]:
    """Lay out a stored route for `route.svg`: the road, and the driven line in shades of speed."""
    line = np.array(route["line"], float)
    (*edges, way), height = _fit_to_map([*map(np.array, route["edges"]), line[:, :2]])
    speeds = line[:, 2] * 3.6  # km/h
    shades = np.rint((speeds - speeds.min()) / max(np.ptp(speeds), 1e-9) * (len(_SHADES) - 1))
    strokes = []
    for shade, stretch in groupby(range(1, len(way)), key=lambda step: int(shades[step])):
        steps = list(stretch)
        strokes.append((_SHADES[shade], _svg_path(way[steps[0] - 1 : steps[-1] + 1])))
    return {
        **route,
        "width": _MAP_WIDTH,
        "height": height,
        "road": "".join(f"{_svg_path(edge)}Z" for edge in edges),
        "strokes": strokes,
        "end": way[-1].round(1).tolist(),
        "shades": _SHADES,
        "slowest": speeds.min(),
        "fastest": speeds.max(),
    }


def _fit_to_map(lines: list[Array]) -> tuple[list[Array], int]:
    """Return the lines in pixels, with the circuit's long side across the page, and the height."""
    complexes = [line @ [1, -1j] for line in lines]
    spread = complexes[0] - complexes[0].mean()
    complexes = [points * np.exp(-0.5j * np.angle((spread**2).sum())) for points in complexes]
    lines = [np.column_stack([points.real, points.imag]) for points in complexes]
    low = np.vstack(lines).min(0)
    size = np.ptp(np.vstack(lines), axis=0)
    scale = min((_MAP_WIDTH - 2 * _MARGIN) / size[0], _MAP_HEIGHT / size[1])
    corner = (_MAP_WIDTH - size[0] * scale) / 2, _MARGIN
    height = round(size[1] * scale) + 2 * _MARGIN + _LEGEND
    return [(line - low) * scale + corner for line in lines], height


def _svg_path(points: Array) -> str:
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
