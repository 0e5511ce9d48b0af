"""Means that can be merged across collectors."""

from collections.abc import Iterable, Mapping


class Tally:
    """Every name is there from the start, so a run's metrics have stable names."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._sums = dict.fromkeys(names, (0.0, 0))

    def add(self, values: Mapping[str, float | None]) -> None:
        for name, value in values.items():
            if value is not None:
                self._add(name, value, 1)

    def _add(self, name: str, total: float, count: int) -> None:
        before = self._sums.get(name, (0.0, 0))
        self._sums[name] = before[0] + total, before[1] + count

    @classmethod
    def merged(cls, tallies: Iterable["Tally"]) -> "Tally":
        merged = cls()
        for tally in tallies:
            for name, (total, count) in tally._sums.items():
                merged._add(name, total, count)
        return merged

    def total(self, name: str) -> tuple[float, int]:
        """And how many values went into it."""
        return self._sums.get(name, (0.0, 0))

    def means(self) -> dict[str, float | None]:
        return {
            name: total / count if count else None for name, (total, count) in self._sums.items()
        }
