"""What one run has scored in a metric, and which end of that metric is the better one."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tiltyard.core.plugins import declared
from tiltyard.runs.report.history import CHUNK_ROWS, Curve, Floats

RETURN = "eval/mean_return"
COUNTERS = ("steps", "update", "seconds")
CURVE_POINTS = 200
_BEST_WHEN_LOW = {
    *COUNTERS,
    *declared("best_when_low"),
    *("mean_lap_time", "mean_off_track", "std_return", "reward_variance"),
    *("td_error", "kl", "start_kl", "clip_fraction", "sequence_clip_fraction", "log_prob_gap"),
    *("capped_episodes", "cut_off", "unscored", "dropped_groups", "tied_groups", "echoed_thoughts"),
}
_LARGEST = sys.float_info.max / 2**20  # Sums over seeds stay finite below this.


def default_mode(metric: str) -> str:
    """Return `min` for a metric that is best when low, and otherwise `max`."""
    name = metric.removeprefix("eval/").removeprefix("train/")
    return "min" if name in _BEST_WHEN_LOW or "loss" in name else "max"


@dataclass(frozen=True)
class Progress:
    """A run's final score, with its steps so far and the curve that led there."""

    score: float | None
    steps: int
    curve: Floats  # rows of (steps, metric)


def read_progress(rows: Iterable[Mapping[str, Any]], metric: str) -> Progress:
    """Read a metric from a run's rows, in bounded memory.

    The score is the last value, since the best of many noisy evaluations is partly luck. An `eval/`
    metric that the last evaluation lacks, such as the time of a lap never driven, gives no score.
    """
    curve, chunk = Curve(CURVE_POINTS), []
    steps, score, last = 0.0, None, None
    for row in rows:
        steps, value = _number(row.get("steps")) or steps, _number(row.get(metric))
        scored_at = _number(row.get("eval/steps")) if metric.startswith("eval/") else None
        if value is not None or scored_at is not None:
            score = value
        if value is not None:
            chunk.append(last := (steps if scored_at is None else scored_at, value))
        if len(chunk) == CHUNK_ROWS:
            curve.extend(*np.transpose(chunk))
            chunk.clear()
    curve.extend(*np.reshape(chunk, (-1, 2)).T)
    points = curve.points()
    if last:  # A thinned curve would otherwise end on a mean, and not on the score.
        points[-1] = last
    return Progress(score, int(steps), points)


def _number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and abs(value) < _LARGEST else None
