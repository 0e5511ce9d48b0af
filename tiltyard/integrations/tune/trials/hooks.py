"""How a trial's run differs from any other: it tells Tune and not a terminal, and obeys Tune."""

import math
import signal
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tiltyard.core.errors import Stopped
from tiltyard.core.schedules import Counters
from tiltyard.integrations.tune.trials.stepper import Report
from tiltyard.loop.stopping import StopConfig, StopSignals
from tiltyard.runs.folder import RunFolder
from tiltyard.training.console import Console
from tiltyard.training.site import Site


def latest_values(rows: Iterable[Mapping[str, Any]], before: Report | None = None) -> Report:
    """Every name, with NaN until it has a value: Tune's schedulers pass that over, but not None."""
    latest = dict(before or {})
    for row in rows:
        for name, value in row.items():
            latest[name] = latest.get(name, math.nan) if value is None else value
    return latest


class Reporter(Console):
    """Reports each evaluation of the last stage, or each update where it has none on the way."""

    def __init__(self, report: Callable[[Report], None]) -> None:
        super().__init__(quiet=True)
        self._report = report
        self._is_last_stage = True

    def stage(self, names: Sequence[str], place: int) -> None:
        self._is_last_stage = place == len(names) - 1

    def opening(self, folder: RunFolder, status: Mapping[str, Any], local: bool) -> None:
        config = folder.read_config()
        self._stop = StopConfig.read(config["stop"], "stop")
        self._evaluates = config["eval"]["every"] is not None
        self._latest = latest_values(folder.metrics)

    def progress(self, row: Mapping[str, Any], seconds_left: float | None) -> None:
        self._latest = latest_values([row], self._latest)
        score = row["eval/mean_return"]
        counters = Counters(row["update"], row["steps"])
        # The last row waits until the run has ended, so that no scheduler stops a finished run.
        is_last = self._stop.reached(counters, row["seconds"], score)
        if self._is_last_stage and not is_last and (score is not None or not self._evaluates):
            self._report(self._latest)

    def tell(self, kind: str, message: str) -> None:
        pass  # it is in the run's events and report


class _StoppedByTune(Stopped):
    def __init__(self) -> None:
        super().__init__(signal.SIGTERM)
        self.args = ("stopped by Tune",)


class _HaltSignals(StopSignals):
    def __init__(self, halted: threading.Event) -> None:
        super().__init__()
        self._halted = halted

    def requested(self) -> bool:
        return self._halted.is_set()

    def stopped(self) -> Stopped:
        return _StoppedByTune()


class TrialSite(Site):
    is_trial = True

    def __init__(self, halted: threading.Event, *, local: bool, is_private: bool) -> None:
        super().__init__(local=local)
        # To a worker, a private Ray looks like the user's own.
        self.has_collectors_here = is_private and not local
        self._halted = halted

    def signals(self, acknowledge: Callable[[], None]) -> StopSignals:
        return _HaltSignals(self._halted)
