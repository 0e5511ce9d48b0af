"""What a peer is asked to do, and the loop that records it in the form of Tiltyard's metrics."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.workloads import ReplayWorkload, Stop, TextWorkload, Workload

RETURN_WINDOW = 100


@dataclass(frozen=True)
class Job:
    work: Workload | ReplayWorkload | TextWorkload
    mode: str  # one of the ways in which the library can be set up
    threads: int
    seed: int
    evaluation: Path | None = None  # where to write the score of the final policy


@dataclass(frozen=True)
class Outcome:
    steps: int  # collected and trained on in this update
    returns: Sequence[float] = ()  # of the episodes that ended in it
    tokens: int = 0  # generated and trained on in it, end tokens included


Trainer = Callable[[], Outcome]


def recent_returns(earlier: Sequence[float], ended: Sequence[float]) -> list[float]:
    """The last 100 episodes, or all that ended in this update if those are more."""
    return [*earlier, *ended][-max(RETURN_WINDOW, len(ended)) :]


class Recorder:
    """Writes a row for each update, and says when a limit has been reached."""

    def __init__(self, metrics: Path, stop: Stop) -> None:
        self._metrics, self._stop = metrics, stop
        self._updates = self._steps = 0
        self._returns: list[float] = []
        self._began = self._first_ended = 0.0

    def begin(self) -> None:
        self._metrics.write_text("")
        self._began = time.perf_counter()

    def add(self, outcome: Outcome) -> None:
        now = time.perf_counter()
        self._updates += 1
        if self._updates == 1:
            self._first_ended = now
        self._steps += outcome.steps
        self._returns = recent_returns(self._returns, outcome.returns)
        row = {"update": self._updates, "steps": self._steps, "seconds": now - self._began}
        row["train/mean_return"] = fmean(self._returns) if self._returns else None
        row["train/tokens"] = outcome.tokens
        with self._metrics.open("a") as file:
            print(json.dumps(row), file=file)

    @property
    def done(self) -> bool:
        """Time counts from the end of the first update, so compiling uses none of it."""
        seconds = time.perf_counter() - self._first_ended if self._updates else 0.0
        return self._stop.reached(self._steps, self._updates, seconds)


def record(train: Trainer, recorder: Recorder) -> None:
    recorder.begin()
    while not recorder.done:
        recorder.add(train())
