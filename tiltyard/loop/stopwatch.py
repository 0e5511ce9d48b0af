"""Where the driver's wall clock goes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

PHASES = ("collect", "learn", "evaluate", "checkpoint")


class Stopwatch:
    def __init__(self, seconds_before: float) -> None:
        self._lap_began = time.perf_counter()
        self._origin = self._lap_began - seconds_before
        self._spent = dict.fromkeys(PHASES, 0.0)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._origin

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._spent[name] += time.perf_counter() - began

    def lap(self) -> dict[str, float]:
        """Each phase's seconds since the last lap, and as `loop` the rest."""
        began, self._lap_began = self._lap_began, time.perf_counter()
        spent, self._spent = self._spent, dict.fromkeys(PHASES, 0.0)
        return spent | {"loop": max(0.0, self._lap_began - began - sum(spent.values()))}
