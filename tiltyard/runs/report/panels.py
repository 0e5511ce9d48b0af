"""Which metric goes into which chart or table."""

from collections.abc import Iterable
from dataclasses import dataclass

from tiltyard.runs.report.charts import Chart, Series, large_chart, small_chart
from tiltyard.runs.report.formats import number
from tiltyard.runs.report.history import History

_IN_THE_RETURN_CHART = ("eval/mean_return", "eval/std_return", "eval/update", "eval/steps")
_OF_THE_LOOP = ("policy_lag", "collectors", "time/learner_idle_share")


@dataclass(frozen=True)
class Panel:
    key: str
    last: float
    chart: Chart


@dataclass(frozen=True)
class Group:
    title: str
    panels: list[Panel]
    constants: dict[str, str]


def return_chart(history: History, include: Iterable[float | None]) -> Chart | None:
    spread = history.points("eval/std_return")[:, 1]
    scores = history.points("eval/mean_return")
    series = [
        Series("train", "Training", history.points("train/mean_return")),
        Series("eval", "Evaluation", scores, spread if spread.any() else None),
    ]
    return large_chart(series, _last_step(history), [v for v in include if v is not None])


def throughput_chart(history: History) -> Chart | None:
    series = Series("train", "Steps per second", history.throughput())
    return small_chart(series, _last_step(history), from_zero=True) if len(series.points) else None


def metric_groups(history: History) -> list[Group]:
    """Every metric that the return chart leaves out, in the order that the run reported them."""
    keys = [*history.curves, *history.words]
    training = [key for key in keys if key.startswith("train/") and key != "train/mean_return"]
    evaluation = [
        key for key in keys if key.startswith("eval/") and key not in _IN_THE_RETURN_CHART
    ]
    groups = [
        _group(history, "Training", "train", [*training, *_OF_THE_LOOP]),
        _group(history, "Evaluation", "eval", evaluation),
        _group(history, "Settings", "setting", [k for k in keys if k.startswith("settings/")]),
    ]
    return [group for group in groups if group.panels or group.constants]


def _group(history: History, title: str, style: str, keys: Iterable[str]) -> Group:
    group = Group(title, [], {})
    for key in keys:
        if key in history.words:
            group.constants[key] = f"{history.words[key]} (latest)"
        elif curve := history.curves.get(key):
            if curve.constant:
                group.constants[key] = number(curve.last, 6)
            else:
                chart = small_chart(Series(style, "", curve.points()), _last_step(history))
                group.panels.append(Panel(key, curve.last, chart))
    return group


def _last_step(history: History) -> float:
    return history.last("steps") or 0
