"""The means and sums, over an episode's steps, of numbers in `info`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiltyard.core.payloads import Array, Metrics

_LARGEST = 1e300  # Larger numbers could overflow in a sum.


def info_metric_names(means: Sequence[str], sums: Sequence[str]) -> list[str]:
    """Return the metrics that `env.info_mean` and `env.info_sum` ask for."""
    return [*(f"info/{name}/mean" for name in means), *(f"info/{name}/sum" for name in sums)]


class EpisodeInfos:
    """The totals of each row's episode so far. A step that lacks a number is not counted."""

    def __init__(self, means: Sequence[str], sums: Sequence[str], rows: int) -> None:
        self._names, self._mean_count = [*means, *sums], len(means)
        self._metrics = info_metric_names(means, sums)
        self._totals, self._counts = np.zeros((2, rows, len(self._names)))
        self.awaited = np.zeros(rows, bool)  # These rows' present step has not been added yet.

    def clear(self, rows: list[int] | slice = slice(None)) -> None:
        """Forget the episodes of these rows, which begin anew."""
        self._totals[rows] = self._counts[rows] = self.awaited[rows] = False

    def add_awaited(self, row: int, info: Any) -> None:
        """Add one row's step, unless it has been added already."""
        if not self.awaited[row]:
            return
        self.awaited[row] = False
        for column, name in enumerate(self._names):
            if (number := finite_number(_find(info, name)[0])) is not None:
                self._totals[row, column] += number
                self._counts[row, column] += 1

    def add_vector(self, rows: Array, info: Any) -> None:
        """Add the step of the rows that are flagged, from a vector environment's info."""
        for column, name in enumerate(self._names):
            values, is_given = _find(info, name)
            if not (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
                listed = values if isinstance(values, list | tuple | np.ndarray) else [values]
                values = np.array([finite_number(value) for value in listed], float)
            if values.size in (1, len(rows)):
                numbers = values.reshape(-1).astype(float)
                counted = rows & np.asarray(is_given, bool) & (np.abs(numbers) < _LARGEST)
                self._totals[:, column] += np.where(counted, numbers, 0)
                self._counts[:, column] += counted

    def finish(self, row: int) -> Metrics:
        """Return the metrics of a row's episode, and begin its next."""
        values: list[float | None] = self._totals[row].tolist()
        for column, count in enumerate(self._counts[row, : self._mean_count].tolist()):
            values[column] = self._totals[row, column] / count if count else None
        self._totals[row] = self._counts[row] = 0
        return dict(zip(self._metrics, values, strict=True))


def finite_number(value: Any) -> float | None:
    """Return a number, a bool or an array of one as a float, and anything else as None."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return float(value) if isinstance(value, int | float) and abs(value) < _LARGEST else None


def _find(info: Any, name: str) -> tuple[Any, Any]:
    """Return the value at `OUTER/INNER`, and the flags of the vector's members that gave it."""
    if not isinstance(info, Mapping):
        return None, False
    if name in info:
        return info[name], info.get(f"_{name}", True)
    outer, _, inner = name.partition("/")
    return _find(info.get(outer), inner)
