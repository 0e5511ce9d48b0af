"""A run's metrics as curves, gathered in one pass and kept in a fixed amount of memory."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Row = Mapping[str, Any]

CURVE_POINTS = 400
EVALUATION_POINTS = 2000
CHUNK_ROWS = 1024
Floats = NDArray[np.float64]


class Curve:
    """A stream of points, held as at most `limit` means of consecutive points.

    Each bucket takes `width` points, and the width doubles whenever the buckets run out. Buckets
    count this curve's own points, not the run's updates, so a sparse series keeps all of them.
    `low`, `high` and `last` describe the values as they came, before any averaging.
    """

    def __init__(self, limit: int) -> None:
        self.count = 0
        self.width = 1
        self.low = math.inf
        self.high = -math.inf
        self.last = math.nan
        # These hold sums of point / width, which stay finite where plain sums would not.
        self._buckets = np.zeros((limit, 2))

    def extend(self, xs: Floats, ys: Floats) -> None:
        """Add the points whose two coordinates are finite."""
        points = np.column_stack([xs, ys])[np.isfinite(xs) & np.isfinite(ys)]
        if not len(points):
            return
        while self.count + len(points) > self.width * len(self._buckets):
            self._merge_pairs()
        buckets = (self.count + np.arange(len(points))) // self.width
        np.add.at(self._buckets, buckets, points / self.width)
        self.count += len(points)
        self.low = min(self.low, float(points[:, 1].min()))
        self.high = max(self.high, float(points[:, 1].max()))
        self.last = float(points[-1, 1])

    def points(self) -> Floats:
        """Return the means of the buckets, as rows of (x, y).

        An unfilled bucket joins the one before it: alone, it would be noisier than the rest and end
        a smooth curve with a spike.
        """
        full, rest = divmod(self.count, self.width)
        means = self._buckets[:full].copy()
        if rest:
            share = self.width / (self.width + rest)
            means[-1] = means[-1] * share + self._buckets[full] * share
        # Rounding must not lift a mean past the values that it came from.
        means[:, 1] = means[:, 1].clip(self.low, self.high)
        return means

    @property
    def constant(self) -> bool:
        """Whether all its values were the same."""
        return math.isclose(self.low, self.high)

    def _merge_pairs(self) -> None:
        merged = np.zeros_like(self._buckets)
        np.add.at(merged, np.arange(len(merged)) // 2, self._buckets / 2)
        self._buckets = merged
        self.width *= 2


@dataclass
class History:
    """Each metric as a curve against steps. A metric that was always null has no curve."""

    curves: dict[str, Curve] = field(default_factory=dict)
    seconds_spent: dict[str, float] = field(default_factory=dict)  # `time/*`, summed
    words: dict[str, str] = field(default_factory=dict)  # the latest value, where it is text

    @property
    def is_text(self) -> bool:
        """Whether the run trained a language model."""
        return "train/tokens" in self.curves

    @property
    def steps(self) -> float:
        """The steps at the latest row, or 0 before the first."""
        return self.last("steps") or 0

    def last(self, key: str) -> float | None:
        """Return a metric's latest value, or None if it has had none."""
        return self.curves[key].last if key in self.curves else None

    def points(self, key: str) -> Floats:
        """Return a metric's curve as rows of (steps, value), which may be none."""
        return self.curves[key].points() if key in self.curves else np.empty((0, 2))

    def throughput(self) -> Floats:
        """Return rows of (steps, steps per second).

        This is the slope of the thinned clock. A mean of each update's own rate would overweight
        the quick updates and hide the pauses.
        """
        clock = self.points("seconds")
        steps, seconds = np.diff(clock, axis=0, prepend=0).T
        forward = (steps >= 0) & (seconds > 0)
        return np.column_stack([clock[forward, 0], steps[forward] / seconds[forward]])


def read_history(rows: Iterable[_Row], so_far: History | None = None) -> History:
    """Return the history of these rows, added to the history `so_far` if there is one."""
    history = so_far or History()
    stream = iter(rows)
    while chunk := list(islice(stream, CHUNK_ROWS)):
        _add_rows(history, chunk)
    return history


def _add_rows(history: History, chunk: Sequence[_Row]) -> None:
    keys = dict.fromkeys(chain.from_iterable(chunk))
    columns = {key: _numbers([row.get(key) for row in chunk]) for key in keys}
    missing = np.full(len(chunk), np.nan)
    steps = columns.get("steps", missing)
    scored = columns.get("eval/steps", missing)
    scored = np.where(np.isnan(scored), steps, scored)
    if "eval/mean_return" in columns:
        # Every score gets a spread, so that the two curves are thinned into the same buckets.
        spread = np.nan_to_num(columns.get("eval/std_return", missing), posinf=0, neginf=0)
        has_score = np.isfinite(columns["eval/mean_return"])
        columns["eval/std_return"] = np.where(has_score, spread, np.nan)
    for key, values in columns.items():
        if key.startswith("time/") and not key.endswith("_share"):
            spent = float(values[np.isfinite(values)].sum())
            history.seconds_spent[key] = history.seconds_spent.get(key, 0) + spent
            continue
        is_score = key.startswith("eval/")
        curve = history.curves.get(key) or Curve(EVALUATION_POINTS if is_score else CURVE_POINTS)
        curve.extend(scored if is_score else steps, values)
        if curve.count:
            history.curves[key] = curve
    history.words |= {key: value for key, value in chunk[-1].items() if isinstance(value, str)}


def _numbers(values: list[Any]) -> Floats:
    """Return the values as floats, with NaN for null and for whatever is not a number."""
    try:
        return np.fromiter(values, np.float64)
    except (TypeError, ValueError):
        return np.array([v if isinstance(v, int | float) else np.nan for v in values], np.float64)
