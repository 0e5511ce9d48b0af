"""What the page needs of a run's metrics, gathered in one pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from tiltyard.runs.report.thinning import Curve, Floats

Row = Mapping[str, Any]

CURVE_POINTS = 400
EVALUATION_POINTS = 2000
CHUNK_ROWS = 1024


@dataclass
class History:
    """Each metric as a curve against steps. One that was always null has no curve."""

    curves: dict[str, Curve] = field(default_factory=dict)
    seconds_spent: dict[str, float] = field(default_factory=dict)  # `time/*`, summed
    words: dict[str, str] = field(default_factory=dict)  # the latest value, where it is text

    @property
    def is_text(self) -> bool:
        return "train/tokens" in self.curves

    def last(self, key: str) -> float | None:
        return self.curves[key].last if key in self.curves else None

    def points(self, key: str) -> Floats:
        return self.curves[key].points() if key in self.curves else np.empty((0, 2))

    def throughput(self) -> Floats:
        """Rows of (steps, steps per second).

        This is the slope of the thinned clock. A mean of each update's own rate would
        overweight the quick updates and hide the pauses.
        """
        clock = self.points("seconds")
        steps, seconds = np.diff(clock, axis=0, prepend=0).T
        forward = (steps >= 0) & (seconds > 0)
        return np.column_stack([clock[forward, 0], steps[forward] / seconds[forward]])


def read_history(rows: Iterable[Row], so_far: History | None = None) -> History:
    history = so_far or History()
    stream = iter(rows)
    while chunk := list(islice(stream, CHUNK_ROWS)):
        _absorb(history, chunk)
    return history


def _absorb(history: History, chunk: Sequence[Row]) -> None:
    keys = dict.fromkeys(chain.from_iterable(chunk))
    columns = {key: _numbers([row.get(key) for row in chunk]) for key in keys}
    missing = np.full(len(chunk), np.nan)
    steps = columns.get("steps", missing)
    scored = columns.get("eval/steps", missing)
    scored = np.where(np.isnan(scored), steps, scored)
    if "eval/mean_return" in columns:
        # A spread for every score, so that the two curves are thinned into the same buckets.
        spread = np.nan_to_num(columns.get("eval/std_return", missing), posinf=0, neginf=0)
        columns["eval/std_return"] = np.where(
            np.isfinite(columns["eval/mean_return"]), spread, np.nan
        )
    for key, values in columns.items():
        if key.startswith("time/") and not key.endswith("_share"):
            spent = float(values[np.isfinite(values)].sum())
            history.seconds_spent[key] = history.seconds_spent.get(key, 0) + spent
        elif key.startswith("eval/"):
            _extend(history, key, scored, values, EVALUATION_POINTS)
        else:
            _extend(history, key, steps, values, CURVE_POINTS)
    history.words |= {key: value for key, value in chunk[-1].items() if isinstance(value, str)}


def _extend(history: History, key: str, steps: Floats, values: Floats, limit: int) -> None:
    curve = history.curves.get(key) or Curve(limit)
    curve.extend(steps, values)
    if curve.count:
        history.curves[key] = curve


def _numbers(values: list[Any]) -> Floats:
    """The values as floats, with NaN for null and for whatever is not a number."""
    try:
        return np.fromiter(values, np.float64)
    except (TypeError, ValueError):
        return np.array([v if isinstance(v, int | float) else np.nan for v in values], np.float64)
