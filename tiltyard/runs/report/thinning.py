"""Curves of any length, kept in a fixed amount of memory."""

import math

import numpy as np
from numpy.typing import NDArray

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
        # Sums of point / width, which stay finite where plain sums would not.
        self._buckets = np.zeros((limit, 2))

    def extend(self, xs: Floats, ys: Floats) -> None:
        """Add the points whose two coordinates are finite."""
        points = np.column_stack([xs, ys])[np.isfinite(xs) & np.isfinite(ys)]
        if not len(points):
            return
        while self.count + len(points) > self.width * len(self._buckets):
            self._merge_pairs()
        places = (self.count + np.arange(len(points))) // self.width
        np.add.at(self._buckets, places, points / self.width)
        self.count += len(points)
        self.low = min(self.low, float(points[:, 1].min()))
        self.high = max(self.high, float(points[:, 1].max()))
        self.last = float(points[-1, 1])

    def points(self) -> Floats:
        """The bucket means, as rows of (x, y).

        An unfilled bucket joins the one before it: alone, it would be noisier than the rest and
        end a smooth curve with a spike.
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
        return math.isclose(self.low, self.high)

    def _merge_pairs(self) -> None:
        merged = np.zeros_like(self._buckets)
        np.add.at(merged, np.arange(len(merged)) // 2, self._buckets / 2)
        self._buckets = merged
        self.width *= 2
