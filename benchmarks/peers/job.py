"""What a peer is asked to do, and the loop that records it in the form of Tiltyard's metrics."""

import itertools
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.workloads import Workload

RETURN_WINDOW = 100


@dataclass(frozen=True)
class Job:
    work: Workload
    vector_mode: str
    threads: int
    seed: int


@dataclass(frozen=True)
class Outcome:
    steps: int  # collected and trained on in this update
    returns: Sequence[float] = ()  # of the episodes that ended in it


Trainer = Callable[[], Outcome]


def recent_returns(earlier: Sequence[float], ended: Sequence[float]) -> list[float]:
    """The last 100 episodes, or all that ended in this update if those are more."""
    return [*earlier, *ended][-max(RETURN_WINDOW, len(ended)) :]


def record(train: Trainer, metrics: Path, max_steps: float, max_seconds: float) -> None:
    """Trains to either limit. Time counts from the first update, so compiling uses none of it."""
    began = time.perf_counter()
    steps, returns = 0, []
    with metrics.open("w") as file:
        for update in itertools.count(1):
            outcome = train()
            seconds = time.perf_counter() - began
            steps += outcome.steps
            returns = recent_returns(returns, outcome.returns)
            row = {"update": update, "steps": steps, "seconds": seconds}
            row["train/mean_return"] = fmean(returns) if returns else None
            print(json.dumps(row), file=file, flush=True)
            if update == 1:
                deadline = seconds + max_seconds
            if steps >= max_steps or seconds >= deadline:
                return
