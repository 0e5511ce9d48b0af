"""One trial: an ordinary run in an ordinary folder, which goes on only when it is asked to."""

import gc
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tiltyard.core.errors import Stopped
from tiltyard.core.threads import cap_threads
from tiltyard.integrations.tune.trials import lineage
from tiltyard.integrations.tune.trials.hooks import Reporter, TrialSite, latest_values
from tiltyard.integrations.tune.trials.needs import Needs
from tiltyard.integrations.tune.trials.stepper import POLL_SECONDS, Report, Stepper
from tiltyard.runs.approval_gate import approve_own
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys
from tiltyard.training.launch import launch
from tiltyard.training.recipe import Recipe
from tiltyard.training.stages import stage_names
from tiltyard.training.staging import launch_stages

HANDOVER_SECONDS = 600  # for the process that had this trial before to save and let go


@dataclass
class TrialRun:
    name: str
    folder: RunFolder
    recipe: Recipe
    overrides: Keys  # those that all trials share
    values: Keys  # its own
    cpus: int
    is_private: bool  # the Ray that it runs on
    _changes: Keys = field(default_factory=dict)  # since its checkpoint, and not settings
    _stepper: Stepper | None = None

    def advance(self, cancelled: Callable[[], bool] = lambda: False) -> Report:
        where = {"run": str(self.folder.path)}
        if self._stepper is None and not self._is_finished() and not cancelled():
            self._stepper = Stepper(self._train)
        if self._stepper and (report := self._stepper.next(cancelled)):
            return report | where | {"state": "running"}
        self.halt()
        last = latest_values(lineage.last_stage(self.folder).metrics)
        return last | where | {"state": "finished" if self._is_finished() else "stopped"}

    def halt(self) -> None:
        if self._stepper:
            self._stepper.halt()
            self._stepper = None
            gc.collect()  # the next run in this process needs the memory of this one's model

    def copy_to(self, checkpoint: Path) -> None:
        self.halt()
        if self.folder.has_begun():
            lineage.copy_out(self.folder, self.name, self.values, checkpoint)

    def take_over(self, checkpoint: Path) -> None:
        self.halt()
        self._wait_for_folder()
        if any(checkpoint.iterdir()):
            self._changes = lineage.take_over(self.folder, self.name, self.values, checkpoint)

    def _is_finished(self) -> bool:
        return self.folder.read_status().get("state") == "finished"

    def _wait_for_folder(self) -> None:
        deadline = time.monotonic() + HANDOVER_SECONDS
        while self.folder.is_live() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def _train(self, stepper: Stepper) -> None:
        self._wait_for_folder()
        with self.folder.claim(resume=self.folder.has_begun()), suppress(Stopped):
            approve_own(self.folder)  # Another node may have begun it.
            recipe, overrides = self._stored() if self.folder.has_begun() else self._new()
            is_local = Needs.of(recipe, overrides).is_local
            site = TrialSite(stepper.halted, local=is_local, is_private=self.is_private)
            start = launch_stages if stage_names(recipe, overrides) else launch
            start(recipe, overrides, self.folder, Reporter(stepper.report), site)

    def _new(self) -> tuple[Recipe, Keys]:
        """Left to itself, each trial's learner would take every core of the machine."""
        overrides = self.overrides | self.values
        needs = Needs.of(self.recipe, overrides)
        share = cap_threads(self.cpus // needs.learners or 1)
        threads = {} if needs.threads else {"learner.threads": share}
        return self.recipe, overrides | threads

    def _stored(self) -> tuple[Recipe, Keys]:
        origin = self.folder.read_origin()
        return Recipe(**origin["recipe"]), origin["overrides"] | self._changes
