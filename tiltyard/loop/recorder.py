"""Everything that the driver writes into the run folder, and shows to the user."""

import math
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from tiltyard.actors.evaluator import Evaluation
from tiltyard.actors.text_evaluator import TextEvaluation
from tiltyard.core.errors import ActorLost
from tiltyard.core.payloads import Weights
from tiltyard.core.schedules import Counters
from tiltyard.learner.health import Health
from tiltyard.loop.plan import Plan
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.files import write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.report.page import render_run
from tiltyard.runs.report.tensorboard import TensorBoardLog

REFRESH_SECONDS = 1.0  # of status.json and TensorBoard
STALL_SECONDS = 120.0  # without an update, before the user is told


class Display(Protocol):
    def starting(self, doing: str) -> None: ...

    def progress(self, row: Mapping[str, Any], seconds_left: float | None) -> None: ...

    def tell(self, kind: str, message: str) -> None: ...


class Recorder:
    def __init__(
        self, folder: RunFolder, plan: Plan, best: Checkpoint | None, display: Display
    ) -> None:
        self._folder = folder
        self._display = display
        self._created = self._refreshed = time.monotonic()
        self._stalled_at, self._has_stalled = math.inf, False
        self._unwritten: list[Mapping[str, Any]] = []  # rows that the disk has refused
        self._undigested: list[Mapping[str, Any]] = []
        self.unscored_best: Checkpoint | None = None  # whose score was for another task
        if best and not plan.scores_as(best):
            self.unscored_best, best = best, None
        self.status: dict[str, Any] = {
            "state": "starting",
            "reason": "Starting the roles",
            "pid": os.getpid(),
            "actors": [],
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
        """Cuts the logs back to its checkpoint. A recovery has happened all the same, and stays."""
        self._plan, self._health = plan, Health(plan.goal, plan.signs)
        folder, first = self._folder, plan.first_update
        kept = [one for one in folder.events if one["update"] > first and one["kind"] == "recovery"]
        folder.metrics.cut_after(first)
        folder.events.cut_after(first)
        for event in kept:
            message = f"At update {event['update']:,}, since undone: {event['message']}"
            folder.events.append(event | {"update": first, "message": message})
        self.status |= {"update": 0, "steps": 0, "actors": []}
        self._tensorboard = TensorBoardLog(folder.tensorboard_path)
        for row in folder.metrics:
            self._note_position(row)
            self._tensorboard.add(row)
            self._health.observe(row)  # so that no warning is given again
        self._refresh()

    def go_back(self, lost: ActorLost) -> Plan:
        """Returns the plan from the last checkpoint."""
        reached = self.status["update"]
        self._undigested.clear()
        self._tensorboard.close()
        saved = self._folder.checkpoints.newest("last", with_state=True)
        self._start_from(self._plan.resumed(saved) if saved else self._plan)
        back = f"Going back from update {reached:,} to the checkpoint at {self.status['update']:,}."
        self.tell("recovery", f"{lost} {back if saved else 'Starting again.'}")
        self.tell_of_replay()
        return self._plan

    def tell_of_replay(self) -> None:
        replay = self._plan.state.get("learner", {}).get("replay")
        over = "The replay was over checkpoint.replay_mb"
        if replay == {}:
            self.tell("note", f"{over}, so it warms up again.")
        elif replay and (left_out := replay.get("left_out")):
            self.tell("note", f"{over}, so it goes on without its oldest {left_out:,} steps.")

    @property
    def counters(self) -> Counters:
        return Counters(self.status["update"], self.status["steps"])

    def list_actors(self, actors: Sequence[Mapping[str, Any]]) -> None:
        self.status["actors"] = actors
        self._refresh()

    def show_start(self, doing: str) -> None:
        if self.status["state"] == "starting":
            self._display.starting(doing)

    def begin(self) -> None:
        startup = self.status["startup_seconds"] or round(time.monotonic() - self._created, 2)
        self.status |= {"state": "running", "reason": None, "startup_seconds": startup}
        self._expect_an_update()
        self._refresh()

    def append(self, row: Mapping[str, Any]) -> None:
        self._unwritten.append(row)
        self._write_rows()
        self._expect_an_update()

    def _write_rows(self) -> None:
        while self._unwritten:
            self._folder.metrics.append(row := self._unwritten[0])
            self._note_position(row)
            self._undigested.append(self._unwritten.pop(0))

    def make_room(self) -> None:
        """Frees room on the disk for a last checkpoint, and keeps some for the report."""
        self._folder.status_file.make_room(0.75)

    def _expect_an_update(self) -> None:
        self._stalled_at = math.inf if self._has_stalled else time.monotonic() + STALL_SECONDS

    def amend_last(self, values: Mapping[str, Any]) -> None:
        self._folder.metrics.amend(self.status["update"], values)

    def _note_position(self, row: Mapping[str, Any]) -> None:
        self.status |= {name: row[name] for name in ("update", "steps", "seconds")}

    def digest(self) -> None:
        """The slower work on new rows, for when the collectors are busy again."""
        while self._undigested:
            row = self._undigested.pop(0)
            self._tensorboard.add(row)
            counters = Counters(row["update"], row["steps"])
            self._display.progress(
                row, self._plan.config.stop.seconds_left(counters, row["seconds"])
            )
            for warning in self._health.observe(row):
                self.tell("warning", warning)
        for warning in self._folder.warnings():
            self.tell("warning", warning)
        if time.monotonic() > self._stalled_at:
            self._stalled_at, self._has_stalled = math.inf, True
            self.tell("note", f"No update for {STALL_SECONDS:.0f} s. {self._plan.stall_advice}")
        if time.monotonic() - self._refreshed > REFRESH_SECONDS:
            self._refresh()

    def tell(self, kind: str, message: str) -> None:
        self._folder.events.append(
            {"update": self.status["update"], "kind": kind, "message": message}
        )
        self._display.tell(kind, message)

    def keep_answers(self, counters: Counters, evaluation: Evaluation) -> None:
        if isinstance(evaluation, TextEvaluation) and evaluation.answers:
            self._folder.write_answers(counters.updates, evaluation.answers)

    def is_best(self, mean_return: float) -> bool:
        """A tie goes to the later weights, which have had more training."""
        return self.status["best"] is None or mean_return >= self.status["best"]["mean_return"]

    def save_best(self, counters: Counters, weights: Weights, evaluation: Evaluation) -> None:
        checkpoint = self._checkpoint(counters, weights, mean_return=evaluation.mean_return)
        self._folder.checkpoints.save("best", checkpoint, keep=1)
        self.status["best"], self.unscored_best = _summary(checkpoint), None
        if evaluation.route:
            self._folder.write_route(counters.updates, evaluation.route)

    def save_last(self, counters: Counters, weights: Weights, state: Mapping[str, Any]) -> None:
        self._write_rows()
        self._folder.metrics.sync()  # no checkpoint may be ahead of the rows on the disk
        checkpoint = self._checkpoint(counters, weights, state=state)
        self._folder.checkpoints.save("last", checkpoint, self._plan.config.checkpoint.keep)
        self.status["checkpoint"] = counters.updates

    def _checkpoint(self, counters: Counters, weights: Weights, **rest: Any) -> Checkpoint:
        config = self._plan.config.to_values()
        spaces = self._plan.spaces
        return Checkpoint(counters.updates, counters.steps, config, spaces, weights, **rest)

    def end(self, state: str, reason: str) -> None:
        self._folder.status_file.make_room()
        self.digest()
        self.status |= {"state": state, "reason": reason}
        self._refresh()
        self._tensorboard.close()
        write_atomically(self._folder.report_path, render_run(self._folder, self.status))

    def end_somehow(self, state: str, reason: str) -> None:
        """Ends a run after an error, with as much as the disk still takes."""
        try:
            self.end(state, reason)
        except OSError:
            self.status |= {"state": state, "reason": reason}
            for step in (self._write_status, self._tensorboard.close, self._write_report_anywhere):
                with suppress(OSError):
                    step()

    def _write_report_anywhere(self) -> None:
        page = render_run(self._folder, self.status)
        try:
            write_atomically(self._folder.report_path, page)
        except OSError:
            descriptor, path = tempfile.mkstemp(".html", "tiltyard-report-")
            os.close(descriptor)
            try:
                Path(path).write_text(page, "utf-8")  # A replaced file would be open to all users.
            except OSError:
                Path(path).unlink()
                raise
            self._display.tell("warning", f"The run's folder refused the report. It is in {path}.")

    def _write_status(self) -> None:
        self._folder.write_status(self.status)

    def _refresh(self) -> None:
        self._refreshed = time.monotonic()
        self._tensorboard.flush()
        self._write_status()


def _summary(best: Checkpoint) -> dict[str, Any]:
    return {"update": best.update, "steps": best.steps, "mean_return": best.mean_return}
