"""Everything that the driver writes into the run folder, and shows to the user."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

from tiltyard.actors.command import CommandOutput
from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.errors import ActorLost
from tiltyard.core.payloads import Alert, Envelope, Metrics, UpdateReport, Weights
from tiltyard.core.samples import SampleGroup
from tiltyard.core.schedules import Counters
from tiltyard.learner.health import HealthMonitor
from tiltyard.loop.config import OBSERVER_KEYS
from tiltyard.loop.plan import Plan
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.page import render_run
from tiltyard.runs.report.tensorboard import TensorBoardLog
from tiltyard.runs.status import new_status
from tiltyard.runs.trackers.tracking import Tracking

REFRESH_SECONDS = 1.0  # status.json and TensorBoard are written this often.
STALL_SECONDS = 120.0  # The user is told when no update has come for this long.


class Display(Protocol):
    """The console, as the recorder sees it."""

    def show_starting(self, doing: str) -> None:
        """Show what the run is doing before its first update."""

    def show_update(self, row: Mapping[str, Any], seconds_left: float | None) -> None:
        """Show the latest row of metrics."""

    def show_samples(self, update: int, groups: Sequence[SampleGroup]) -> None:
        """Show one of an update's completions, if it is time for one."""

    def log_event(self, kind: str, message: str) -> None:
        """Show an event, such as a warning or a recovery."""


class Recorder:
    """The only writer of a run's metrics, events, samples, status, checkpoints and report."""

    def __init__(
        self,
        folder: RunFolder,
        plan: Plan,
        best: Checkpoint | None,
        display: Display,
        tracking: Tracking,
    ) -> None:
        self.folder = folder
        self._display = display
        self._tracking = tracking
        self._created = self._refreshed = time.monotonic()
        self._stalled_at, self._has_stalled = math.inf, False
        self._unwritten: list[Mapping[str, Any]] = []  # The disk has refused these rows.
        self._unprocessed: list[Mapping[str, Any]] = []
        self._has_refused_samples = False
        self.unscored_best: Checkpoint | None = None  # Its score was for another task.
        if best and not plan.scores_as(best):
            self.unscored_best, best = best, None
        self._best_shortfall = best.shortfall if best else 0.0
        self.status: dict[str, Any] = new_status("starting", "Starting the roles") | {
            "policy": plan.config.policy.name,
            "env": plan.subject,
            "goal": plan.goal,
            "startup_seconds": None,
            "update": 0,
            "steps": 0,
            "seconds": 0.0,
            "checkpoint": plan.first_update if plan.state else None,
            "best": best and _summary(best),
        }
        self._start_from(plan)

    def _start_from(self, plan: Plan) -> None:
        """Cut the logs back to the plan's checkpoint, but keep the record of every recovery."""
        self._plan, self._health = plan, HealthMonitor(plan.goal, plan.health_checks)
        folder, first = self.folder, plan.first_update
        kept = [
            event
            for event in folder.events
            if event["update"] > first and event["kind"] == "recovery"
        ]
        with self._tracking.rewriting():
            folder.metrics.cut_after(first)
            folder.events.cut_after(first)
        for event in kept:
            message = f"At update {event['update']:,}, since undone: {event['message']}"
            folder.events.append(event | {"update": first, "message": message})
        self._samples = folder.sample_writer(plan.samples_mb, first) if plan.samples_mb else None
        for event in folder.events:
            self._health.silence(event.get("explains", ()))
        self.status |= {"update": 0, "steps": 0, "actors": []}
        self._tensorboard = TensorBoardLog(folder.tensorboard_path)
        for row in folder.metrics:
            self._note_position(row)
            self._tensorboard.add(row)
            self._health.observe(row)  # No warning is then given twice.
        self._refresh()

    def roll_back(self, lost: ActorLost) -> Plan:
        """Cut the logs back to the last checkpoint, and return the plan that resumes from it."""
        reached = self.status["update"]
        self._unprocessed.clear()
        self._tensorboard.close()
        saved = self.folder.checkpoints.newest("last", with_state=True)
        self._start_from(self._plan.resumed(saved) if saved else self._plan)
        back = f"Going back from update {reached:,} to the checkpoint at {self.status['update']:,}."
        self.log_event("recovery", f"{lost} {back if saved else 'Starting again.'}")
        self.log_replay_loss()
        return self._plan

    def log_replay_loss(self) -> None:
        """Log a note if the checkpoint being resumed could not hold the whole replay."""
        replay = self._plan.state.get("learner", {}).get("replay")
        over = "The replay was over checkpoint.replay_mb"
        if replay == {}:
            self.log_event("note", f"{over}, so it warms up again.")
        elif replay and (left_out := replay.get("left_out")):
            self.log_event("note", f"{over}, so it goes on without its oldest {left_out:,} steps.")

    @property
    def counters(self) -> Counters:
        """The updates and steps of the last row that was written."""
        return Counters(self.status["update"], self.status["steps"])

    def list_actors(self, actors: Sequence[Mapping[str, Any]]) -> None:
        """Put the running actors' roles and locations in the status."""
        self.status["actors"] = actors
        self._refresh()

    def show_start(self, doing: str) -> None:
        """Show the progress of start-up, unless training has begun."""
        if self.status["state"] == "starting":
            self._display.show_starting(doing)

    def begin(self) -> None:
        """Mark the run as running, and note how long its start-up took."""
        startup = self.status["startup_seconds"] or round(time.monotonic() - self._created, 2)
        self.status |= {"state": "running", "reason": None, "startup_seconds": startup}
        self._tracking.start(self.status)  # Any sooner, a private Ray would hide the home folder.
        self._reset_stall_timer()
        self._refresh()

    def append(self, row: Mapping[str, Any]) -> None:
        """Write an update's row of metrics, and leave the slower work to `process_rows`."""
        self._unwritten.append(row)
        self._write_rows()
        self._reset_stall_timer()

    def _write_rows(self) -> None:
        while self._unwritten:
            self.folder.metrics.append(row := self._unwritten[0])
            self._note_position(row)
            self._unprocessed.append(self._unwritten.pop(0))

    def add_samples(self, groups: Sequence[SampleGroup]) -> None:
        """Take the groups of the last row's update, and leave the writing to `process_rows`."""
        if self._samples and groups:
            self._samples.add(self.status["update"], groups)
            self._display.show_samples(self.status["update"], groups)

    def _write_samples(self) -> None:
        """A disk that is too full for these may still take a checkpoint, which matters more."""
        try:
            if self._samples:
                self._samples.write()
        except OSError as error:
            if not self._has_refused_samples:
                self._has_refused_samples = True
                message = f"The samples were not saved, and will be tried again: {error.strerror}."
                self._display.log_event("warning", message)

    def make_room(self) -> None:
        """Free room on the disk for a last checkpoint, and keep some for the report."""
        self.folder.status_file.make_room(0.75)

    def _reset_stall_timer(self) -> None:
        self._stalled_at = math.inf if self._has_stalled else time.monotonic() + STALL_SECONDS

    @contextmanager
    def stall_timer_paused(self) -> Iterator[None]:
        """Keep the block's time from counting as a wait for the next update."""
        began = time.monotonic()
        yield
        self._stalled_at += time.monotonic() - began

    def amend_last(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Add values to the last row of metrics, and return that row."""
        amendment = {"steps": self.status["steps"], **values}
        with self._tracking.rewriting(amendment):
            self.folder.metrics.amend(self.status["update"], values)
        row = deque(self.folder.metrics, maxlen=1)[0]
        if self._unprocessed:
            self._unprocessed[-1] = row
        else:
            self._tensorboard.add(amendment)
        return row

    def _note_position(self, row: Mapping[str, Any]) -> None:
        self.status |= {name: row[name] for name in ("update", "steps", "seconds")}

    def process_rows(self) -> None:
        """Show, chart and check the new rows. The driver calls this while the roles are busy."""
        while self._unprocessed:
            row = self._unprocessed.pop(0)
            self._tensorboard.add(row)
            counters = Counters(row["update"], row["steps"])
            seconds_left = self._plan.stop.seconds_left(counters, row["seconds"])
            self._display.show_update(row, seconds_left)
            for warning in self._health.observe(row):
                self.log_event("warning", warning)
        if self._samples and self._samples.is_due:
            self._write_samples()
        for warning in self.folder.storage.warnings():
            self.log_event("warning", warning)
        for kind, message in self._tracking.poll():
            self.log_event(kind, message)
        port = self._plan.port
        for message in port.take_messages() if port else ():
            self._write_event("note", message)  # The port has shown it already.
        if time.monotonic() > self._stalled_at:
            self._stalled_at, self._has_stalled = math.inf, True
            advice = (port or self._plan).stall_advice
            self.log_event("note", f"No update for {STALL_SECONDS:.0f} s. {advice}")
        if time.monotonic() - self._refreshed > REFRESH_SECONDS:
            self._refresh()

    def log_event(self, kind: str, message: str, **more: object) -> None:
        """Write an event to the run's log, and show it."""
        self._write_event(kind, message, **more)
        self._display.log_event(kind, message)

    def _write_event(self, kind: str, message: str, **more: object) -> None:
        event = {"update": self.status["update"], "kind": kind, "message": message}
        self.folder.events.append(event | more)

    def log_alert(self, alert: Alert) -> None:
        """Log a policy's own warning, in place of those for the metrics that it explains."""
        explained = [f"train/{name}" for name in alert.explains]
        self._health.silence(explained)
        self.log_event("warning", alert.message, explains=explained)

    def save_answers(self, counters: Counters, evaluation: Evaluation) -> None:
        """Write the answers that a language model gave in its evaluation, if there are any."""
        if answers := getattr(evaluation, "answers", None):
            self.folder.write_answers(counters.updates, answers)

    def is_best(self, evaluation: Evaluation) -> bool:
        """Return whether these scores are the best. A tie goes to the later weights."""
        best, rank = self.status["best"], (-evaluation.shortfall, evaluation.mean_return)
        return best is None or rank >= (-self._best_shortfall, best["mean_return"])

    def save_best(self, counters: Counters, weights: Weights, evaluation: Evaluation) -> None:
        """Save the weights as the `best` checkpoint."""
        scores = {"mean_return": evaluation.mean_return, "shortfall": evaluation.shortfall}
        checkpoint = self._checkpoint(counters, weights, **scores)
        self.folder.checkpoints.save("best", checkpoint, keep=1)
        self.status["best"], self.unscored_best = _summary(checkpoint), None
        self._best_shortfall = evaluation.shortfall
        if evaluation.route:
            self.folder.write_route(counters.updates, evaluation.route)

    def save_last(self, counters: Counters, weights: Weights, state: Mapping[str, Any]) -> Path:
        """Save a `last` checkpoint with all that a resume needs, and return its folder."""
        self._write_rows()
        self.folder.metrics.sync()  # No checkpoint may be ahead of the rows on the disk.
        self._write_samples()
        checkpoint = self._checkpoint(counters, weights, state=state)
        self.folder.checkpoints.save("last", checkpoint, self._plan.config.checkpoint.keep)
        self.status["checkpoint"] = counters.updates
        return self.folder.checkpoints.path_of("last", counters.updates)

    def _checkpoint(self, counters: Counters, weights: Weights, **rest: Any) -> Checkpoint:
        # Whoever opens the weights runs none of these, and so should not be asked to approve them.
        config = self._plan.config.to_values()
        config.update((key, []) for key in OBSERVER_KEYS)
        spaces, weights = self._plan.spaces, {**weights, **self._plan.kept_weights}
        return Checkpoint(counters.updates, counters.steps, config, spaces, weights, **rest)

    def end(self, state: str, reason: str) -> None:
        """Write the final status and the report."""
        self.folder.status_file.make_room()
        self.process_rows()
        self._write_samples()
        self.status |= {"state": state, "reason": reason}
        self._tensorboard.close()
        self.folder.write_status(self.status, lambda: render_run(self.folder, self.status))

    def end_after_error(self, state: str, reason: str) -> None:
        """End the run like `end`, but write only as much as the disk still takes."""
        try:
            self.end(state, reason)
        except OSError:
            self.status |= {"state": state, "reason": reason}
            for step in (self._write_status, self._tensorboard.close, self._write_report_anywhere):
                with suppress(OSError):
                    step()

    def end_tracking(self, is_hurried: Callable[[], bool]) -> None:
        """Give the trackers a bounded time to get the last rows and the report."""
        for kind, message in self._tracking.close(self.status["state"], is_hurried):
            with suppress(OSError):  # The run may have ended for a full disk.
                self.log_event(kind, message)

    def _write_report_anywhere(self) -> None:
        path = self.folder.status_file.write_report_anywhere(render_run(self.folder, self.status))
        if path != self.folder.report_path:
            self._display.log_event(
                "warning", f"The run's folder refused the report. It is in {path}."
            )

    def _write_status(self) -> None:
        self.folder.write_status(self.status)

    def _refresh(self) -> None:
        self._refreshed = time.monotonic()
        self._tensorboard.flush()
        self._write_status()


def _summary(best: Checkpoint) -> dict[str, Any]:
    return {"update": best.update, "steps": best.steps, "mean_return": best.mean_return}


def make_row(
    command: CommandOutput,
    envelopes: Sequence[Envelope],
    report: UpdateReport,
    evaluation: Metrics,
    seconds: float,
    lap: dict[str, float],
) -> dict[str, Any]:
    """Return one update's row of `metrics.jsonl`."""
    # When collectors run ahead, they may have acted under different settings: the oldest counts.
    oldest = min(envelopes, key=lambda envelope: envelope.version)
    busy = {
        name: fmean(envelope.seconds[name] for envelope in envelopes) for name in oldest.seconds
    }
    return {
        "update": command.counters.updates,
        "steps": command.counters.steps,
        "seconds": round(seconds, 6),
        "policy_lag": command.counters.updates - 1 - oldest.version,
        "collectors": len(envelopes),
        **prefix_metrics("train", command.metrics | report.metrics),
        **prefix_metrics("settings", {**oldest.settings, **report.settings}),
        **prefix_metrics("eval", evaluation),
        **prefix_metrics("time", {name: round(spent, 6) for name, spent in (lap | busy).items()}),
        "time/learner_idle_share": report.idle_share,
    }


def prefix_metrics(group: str, values: Mapping[str, float | None]) -> Metrics:
    """Return the values under `group/name`, with None for any that is not finite."""
    return {
        f"{group}/{name}": value if value is not None and math.isfinite(value) else None
        for name, value in values.items()
    }
