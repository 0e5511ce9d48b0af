"""The user's callbacks: their base class, the run that they steer, and how the driver calls them.

A callback never interrupts the driver. What it asks for, and what it raises, is noted here, and the
driver acts on that at a point where it can still save.
"""

import copy
import reprlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiltyard.core.errors import BadInput, Cancelled, RunFailed, wrap_user_errors
from tiltyard.core.references import resolve
from tiltyard.runs.disk import describe_changes

if TYPE_CHECKING:  # A script can define its callbacks before torch is loaded.
    from tiltyard.loop.recorder import Recorder

# This checks the argument of `Run.set`, and returns the values by the names of the settings.
ChangeReader = Callable[[Mapping[str, Any]], Mapping[str, object]]

MAX_LOGGED_CHANGES = 20  # A callback may well change a setting at every update.


class Callback:
    """The base class of code that watches and steers a run. Override the methods that you need."""

    def on_update(self, run: "Run", metrics: dict[str, Any]) -> None:
        """Take an update's row of `metrics.jsonl`, once it has been written."""

    def on_evaluation(self, run: "Run", metrics: dict[str, Any]) -> None:
        """Take a row that has the result of an evaluation, after `on_update` has had it."""

    def on_checkpoint(self, run: "Run", path: Path) -> None:
        """Take the folder of a checkpoint from which the run can resume, once it is complete."""

    def on_end(self, run: "Run") -> None:
        """Clean up after the run has finished, stopped or failed."""


class Run:
    """A live run, as its callbacks see it. It stands for its folder wherever a path is taken."""

    def __init__(self, recorder: "Recorder", callbacks: "Callbacks") -> None:
        self._status, self._callbacks = recorder.status, callbacks
        self.path: Path | str = recorder.folder.location
        self.stage: str | None = recorder.folder.stage_name()
        self.config: dict[str, Any] = recorder.folder.read_config()

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def updates(self) -> int:
        """The number of updates so far."""
        return int(self._status["update"])

    @property
    def steps(self) -> int:
        """The number of steps so far."""
        return int(self._status["steps"])

    @property
    def best_return(self) -> float | None:
        """The highest mean return of an evaluation so far."""
        best = self._status["best"]
        return float(best["mean_return"]) if best else None

    @property
    def state(self) -> str:
        """The state in `status.json`: running, and then finished, stopped or failed."""
        return str(self._status["state"])

    def stop(self) -> None:
        """End the run at this update, as a limit would."""
        self._callbacks.request_stop(self.updates)

    def set(self, settings: Mapping[str, Any]) -> None:
        """Change settings, such as `{"policy.lr": 1e-4}`, from the next update on."""
        self._callbacks.request_changes(settings)


class Callbacks:
    """All the callbacks of one run, with what they have asked for and what they have raised."""

    def __init__(
        self, callbacks: Sequence[Callback], recorder: "Recorder", read_changes: ChangeReader
    ) -> None:
        self._working, self._unended = list(callbacks), list(callbacks)
        self._recorder = recorder
        self._read_changes = read_changes
        self._run = Run(recorder, self)
        self._stop_at: int | None = None
        self._changes: dict[str, object] = {}
        self._logged_changes = 0
        self._failures: list[Exception] = []  # The user has not been told of these.

    def on_update(self, row: Mapping[str, Any]) -> None:
        """Give each callback a new row, and then its evaluation if it has one."""
        self._call_all("on_update", row)
        if row["eval/update"] is not None:
            self.on_evaluation(row)

    def on_evaluation(self, row: Mapping[str, Any]) -> None:
        """Give each callback a row that has an evaluation."""
        self._call_all("on_evaluation", row)

    def on_checkpoint(self, path: Path) -> None:
        """Give each callback the folder of a new checkpoint."""
        self._call_all("on_checkpoint", path)

    def on_end(self) -> None:
        """Tell each callback once that the run has ended, even one that has raised."""
        while self._unended:
            self._call(self._unended.pop(0), "on_end")

    def _call_all(self, method: str, argument: object) -> None:
        if self._working:
            with self._recorder.stall_timer_paused():
                self._working = [
                    callback
                    for callback in self._working
                    if self._call(callback, method, copy.copy(argument))
                ]

    def _call(self, callback: Callback, method: str, *arguments: object) -> bool:
        """Call a method of the user's, and return whether it returned."""
        where = f"callback {type(callback).__name__}.{method}"
        try:
            with wrap_user_errors(where):
                getattr(callback, method)(self._run, *arguments)
        except BadInput as error:
            self._failures.append(_caused(BadInput(f"In the {where}: {error}"), error))
        except (RunFailed, Cancelled) as error:  # Their subclasses would pass for the loop's own.
            self._failures.append(_caused(RunFailed(str(error)), error.__cause__ or error))
        else:
            return True
        return False

    def request_stop(self, update: int) -> None:
        """Note that the run is to end at this update."""
        self._stop_at = min(update, self._stop_at or update)

    def is_stop_due(self, update: int) -> bool:
        """Return whether to end here. A run that has gone back first trains up to its stop."""
        return self._stop_at is not None and update >= self._stop_at

    def request_changes(self, settings: Mapping[str, Any]) -> None:
        """Note new values for settings, or raise `BadInput` if one cannot be used."""
        self._changes |= self._read_changes(settings)

    def take_changes(self) -> dict[str, object]:
        """Return the changes that were requested since the last call, and log the first few."""
        changes, self._changes = self._changes, {}
        if changes and self._logged_changes < MAX_LOGGED_CHANGES:
            self._logged_changes += 1
            is_last = self._logged_changes == MAX_LOGGED_CHANGES
            rest = ". Later changes by callbacks show only in the settings/* metrics." * is_last
            self._recorder.log_event("set", f"{describe_changes(changes)}, by a callback{rest}")
        return changes

    @property
    def has_failure(self) -> bool:
        """Whether a callback has raised an error that `check` will raise."""
        return bool(self._failures)

    def check(self) -> None:
        """Raise the first error of a callback, if there is one."""
        if self._failures:
            raise self._failures.pop(0)

    def close(self, warn: Callable[[str], None]) -> None:
        """End the callbacks, and warn of the errors that came after the one that ended the run."""
        self.on_end()
        while self._failures:
            warn(str(self._failures.pop(0)))


def _caused(error: Exception, cause: BaseException) -> Exception:
    error.__cause__ = cause
    return error


def find_callbacks(given: object) -> list[Callback | type[Callback]]:
    """Import the callbacks that are given as `module:Class`, and refuse what is no callback."""
    found: list[Callback | type[Callback]] = []
    for item in given if isinstance(given, list | tuple) else [given] * (given is not None):
        thing: Any = resolve(item, "callbacks") if isinstance(item, str) else item
        if not issubclass(thing if isinstance(thing, type) else type(thing), Callback):
            name = item if isinstance(item, str) else getattr(item, "__name__", reprlib.repr(item))
            raise BadInput(
                f"callbacks: {name} is not a tiltyard.Callback. Subclass that, and give it "
                "on_update, on_evaluation, on_checkpoint or on_end."
            )
        found.append(thing)
    return found


def build_callbacks(given: Sequence[object]) -> list[Callback]:
    """Return the callbacks for one run. Each class is called with no arguments."""
    built = []
    for thing in find_callbacks(given):
        with wrap_user_errors(f"callback {getattr(thing, '__name__', '')}"):
            built.append(thing() if isinstance(thing, type) else thing)
    return built
