"""One trial: an ordinary run in an ordinary folder, which trains only when Tune asks for a step.

Importing this does not import Ray, since a sweep captures its template before it starts one.
"""

import gc
import math
import os
import queue
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import cloudpickle
import gymnasium

from tiltyard.core.errors import BadInput, RunFailed, Stopped
from tiltyard.core.machine import cap_threads
from tiltyard.core.references import extend_import_path, registered_objects
from tiltyard.core.schedules import Counters
from tiltyard.integrations.tune.results import last_stage, replaced_run, setting_name
from tiltyard.loop.plan import Plan
from tiltyard.loop.stopping import StopSignals
from tiltyard.policies.registry import register_policy, registered_policies
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import approve_own
from tiltyard.runs.checkpoints import CheckpointStore
from tiltyard.runs.files import atomic_folder, read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.trackers.tracking import own_links_kept
from tiltyard.training.configure import configure
from tiltyard.training.console import Console
from tiltyard.training.data_sources import settled_data
from tiltyard.training.keys import Keys, flatten
from tiltyard.training.launch import Site, launch
from tiltyard.training.pipeline import make_pipeline
from tiltyard.training.recipe import Recipe
from tiltyard.training.train import change_settings
from tiltyard.workloads.base import Workload

_RELEASE_SECONDS = 600  # for the trial's previous process to save and release its folder
_POLL_SECONDS = 0.2
_Result = dict[str, Any]
_CHECKPOINT_FORMAT = 1
_LABEL = "trial.json"  # This says whose checkpoint it is, and with which values.


@dataclass
class TrialRun:
    """The run of one trial, which can be stepped, stopped, saved and restored."""

    name: str
    folder: RunFolder
    template: "TrialTemplate"
    values: Keys  # These overrides are this trial's own.
    cpus: int
    _changes: Keys = field(default_factory=dict)  # overrides that changed since its checkpoint
    _stepper: "_Stepper | None" = None

    def step(self, cancelled: Callable[[], bool] = lambda: False) -> _Result:
        """Train up to the next result, and return it. Its `state` is `running` until the last."""
        where = {"run": str(self.folder.path)}
        if self._stepper is None and not self._is_finished() and not cancelled():
            self._stepper = _Stepper(self._train)
        if self._stepper and (report := self._stepper.next(cancelled)):
            return report | where | {"state": "running", "done": False}
        self.stop()
        last = _latest_values(last_stage(self.folder).metrics)
        state = "finished" if self._is_finished() else "stopped"
        return last | where | {"state": state, "done": True}

    def stop(self) -> None:
        """Save the run and release its folder. A later `step` resumes it."""
        if self._stepper:
            self._stepper.stop()
            self._stepper = None
            gc.collect()  # The next run in this process needs the memory of this one's model.

    def save(self, checkpoint: Path) -> None:
        """Stop, and copy the run into a checkpoint of Tune's."""
        self.stop()
        if self.folder.has_begun():
            shutil.copytree(
                self.folder.path, checkpoint, ignore=_older_checkpoints, dirs_exist_ok=True
            )
            label = {"format": _CHECKPOINT_FORMAT, "trial": self.name, "values": self.values}
            write_atomically(checkpoint / _LABEL, to_json(label))

    def restore(self, checkpoint: Path) -> None:
        """Continue from what this trial or, under PBT, another one has saved."""
        self.stop()
        self._wait_for_folder()
        if not any(checkpoint.iterdir()):
            return
        label = read_versioned(checkpoint / _LABEL, _CHECKPOINT_FORMAT)
        if label["trial"] != self.name:
            self._take_over(checkpoint, label["trial"])
        elif not self.folder.has_begun():
            _replace_folder(self.folder.path, checkpoint)
        self._change_values(label["values"])

    def _take_over(self, checkpoint: Path, source: str) -> None:
        # A run that has fallen behind is kept, if its best weights beat those that replace them.
        kept = replaced_run(self.folder)
        if _best_return(self.folder) > max(_best_return(RunFolder(checkpoint)), _best_return(kept)):
            _replace_folder(kept.path, self.folder.path)
        with own_links_kept(self.folder):
            _replace_folder(self.folder.path, checkpoint)
        run = RunFolder.existing(self.folder.path)
        message = f"Took over the weights and the history of {source}."
        update = run.read_status()["checkpoint"]
        run.events.append({"update": update, "kind": "note", "message": message})

    def _change_values(self, saved: Keys) -> None:
        """Send changed settings to the command actor. The resume takes the other changes."""
        run, stages = RunFolder.existing(self.folder.path), self.folder.stage_names()
        changed = {key: value for key, value in self.values.items() if value != saved.get(key)}
        known = run.read_origin()["settings"]
        settings = {key: name for key in changed if (name := setting_name(key, stages)) in known}
        if settings:
            change_settings(run.path, {f"policy.{settings[key]}": changed[key] for key in settings})
        self._changes = {key: value for key, value in changed.items() if key not in settings}

    def _is_finished(self) -> bool:
        return self.folder.read_status().get("state") == "finished"

    def _wait_for_folder(self) -> None:
        deadline = time.monotonic() + _RELEASE_SECONDS
        while self.folder.is_live() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _train(self, stepper: "_Stepper") -> None:
        self._wait_for_folder()
        with self.folder.claim(resume=self.folder.has_begun()), suppress(Stopped):
            approve_own(self.folder)  # Another node may have begun it.
            recipe = self._recipe()
            is_local = _TrialResources.of(recipe).is_local
            is_private = self.template.home is not None
            site = _TrialSite(stepper.stopping, local=is_local, is_private=is_private)
            with settled_data(recipe, self.folder) as recipe:
                is_staged = recipe.stage_names()
                start = make_pipeline(recipe).run if is_staged else partial(launch, recipe)
                start(self.folder, _TrialReporter(stepper.report), site)

    def _recipe(self) -> Recipe:
        if self.folder.has_begun():
            return Recipe.from_origin(self.folder.read_origin()).with_overrides(self._changes)
        # Left to itself, each trial's learner would take every core of the machine.
        recipe = self.template.recipe_with(self.values)
        resources = _TrialResources.of(recipe)
        share = cap_threads(self.cpus // resources.learners or 1)
        return recipe.with_overrides({} if resources.threads else {"learner.threads": share})


def _older_checkpoints(folder: str, _: list[str]) -> list[str]:
    return [path.name for path in CheckpointStore(Path(folder)).paths("last")[:-1]]


def _best_return(folder: RunFolder) -> float:
    best = last_stage(folder).read_status().get("best")
    return float(best["mean_return"]) if best else -math.inf


def _replace_folder(path: Path, source: Path) -> None:
    """Replace a folder by renaming, so that a kill never leaves a mixture of two runs."""
    with atomic_folder(path) as copy:
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns(_LABEL))


@dataclass(frozen=True)
class TrialTemplate:
    """What all trials share: a recipe, and the state of the user's program that it relies on."""

    recipe: Recipe
    overrides: Keys
    home: str | None  # This is the user's home folder, if a private Ray has hidden it.
    cwd: Path
    import_path: list[str]
    definitions: bytes  # They are pickled apart, since loading them needs the import path.
    approved: frozenset[str]

    @classmethod
    def capture(cls, recipe: Recipe, overrides: Keys, home: str | None = None) -> Self:
        """Record this process's state, with those registered objects that the keys name."""
        keys = repr([recipe, overrides])
        named = {name: value for name, value in registered_objects().items() if name in keys}
        try:
            definitions = cloudpickle.dumps((named, registered_policies(), gymnasium.registry))
        except Exception as error:
            raise BadInput(
                "An environment, model or policy holds something that cannot be sent to a trial: "
                f"{error}. Create that inside its constructor."
            ) from None
        path = [str(Path(folder).absolute()) for folder in sys.path]
        approved = approvals.approved_digests()
        return cls(recipe, overrides, home, Path.cwd(), path, definitions, approved)

    def recipe_with(self, values: Keys) -> Recipe:
        """Return the recipe of a new trial with these values."""
        return self.recipe.with_overrides(self.overrides | values)

    def bundles(self, config: Mapping[str, Any], *, has_gpu: bool) -> list[dict[str, float]]:
        """Return the trial's placement group bundles: first its own, and then its actors'."""
        try:
            resources = _TrialResources.of(self.recipe_with(flatten(config, self.cwd)))
        except (BadInput, RunFailed):  # The trial will raise it. Here it would end all the others.
            return [{"CPU": 1}]
        return resources.bundles(has_gpu=has_gpu)

    def open(self, name: str, folder: Path, config: Mapping[str, Any], cpus: int) -> TrialRun:
        """Give this process the recorded state, and return the trial's run."""
        if self.home is not None:
            os.environ["HOME"] = self.home
        with suppress(OSError):  # Another node may have no such folder.
            os.chdir(self.cwd)
        approvals.adopt(self.approved)
        extend_import_path(self.import_path)
        named, policies, environments = cloudpickle.loads(self.definitions)
        registered_objects().update(named)
        for policy_name, policy in policies.items():
            register_policy(policy_name, policy)
        gymnasium.registry.update(environments)
        return TrialRun(name, RunFolder(folder), self, flatten(config, self.cwd), cpus)


class _Stepper:
    """Runs `work` in a thread, which pauses at each `report` until the next one is asked for.

    The training loop runs to its end, whereas Tune wants one step at a time.
    """

    def __init__(self, work: Callable[["_Stepper"], None]) -> None:
        self.stopping = threading.Event()
        self._turn = threading.Semaphore(0)
        self._outcomes: queue.SimpleQueue[_Result | BaseException | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=[work], daemon=True)
        self._thread.start()

    def _run(self, work: Callable[["_Stepper"], None]) -> None:
        self._turn.acquire()
        try:
            work(self)
        except BaseException as error:
            self._outcomes.put(error)
        else:
            self._outcomes.put(None)

    def report(self, values: _Result) -> None:
        if not self.stopping.is_set():
            self._outcomes.put(values)
            self._turn.acquire()

    def next(self, cancelled: Callable[[], bool]) -> _Result | None:
        """Return the next report, or None once the work has ended. Raise what the work raised."""
        self._turn.release()
        while True:
            if cancelled():
                self.stopping.set()
            with suppress(queue.Empty):
                outcome = self._outcomes.get(timeout=_POLL_SECONDS)
                break
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def stop(self) -> None:
        """Set `stopping`, which the work must watch, and wait for the work to end."""
        self.stopping.set()
        self._turn.release()
        self._thread.join()


def _latest_values(rows: Iterable[Mapping[str, Any]], before: _Result | None = None) -> _Result:
    """Return each metric's last value, or NaN: Tune's schedulers skip that, but not None."""
    latest = dict(before or {})
    for row in rows:
        for name, value in row.items():
            latest[name] = latest.get(name, math.nan) if value is None else value
    return latest


class _TrialReporter(Console):
    """Reports each evaluation of the last stage, or each update where it has none on the way."""

    def __init__(self, report: Callable[[_Result], None]) -> None:
        super().__init__(quiet=True)
        self._report = report
        self._is_last_stage = True

    def show_stage(self, names: Sequence[str], place: int) -> None:
        self._is_last_stage = place == len(names) - 1

    def show_training(self, folder: RunFolder, plan: Plan, local: bool) -> None:
        config = folder.read_config()
        self._stop = plan.stop
        self._evaluates = config["eval"]["every"] is not None
        self._latest = _latest_values(folder.metrics)

    def show_update(self, row: Mapping[str, Any], seconds_left: float | None) -> None:
        self._latest = _latest_values([row], self._latest)
        score = row["eval/mean_return"]
        counters = Counters(row["update"], row["steps"])
        # The last row waits until the run has ended, so that no scheduler stops a finished run.
        is_last = self._stop.reached(counters, row["seconds"], score)
        if self._is_last_stage and not is_last and (score is not None or not self._evaluates):
            self._report(self._latest)

    def log_event(self, kind: str, message: str) -> None:
        pass  # The message is in the run's events and report.


class _TrialSignals(StopSignals):
    def __init__(self, stopping: threading.Event) -> None:
        super().__init__()
        self._stopping = stopping

    def requested(self) -> bool:
        return self._stopping.is_set()

    def stopped(self) -> Stopped:
        stopped = Stopped(signal.SIGTERM)
        stopped.args = ("stopped by Tune",)
        return stopped


class _TrialSite(Site):
    is_trial = True

    def __init__(self, stopping: threading.Event, *, local: bool, is_private: bool) -> None:
        super().__init__(local=local)
        # To a worker, a private Ray looks like the user's own.
        self.has_collectors_here = is_private and not local
        self._stopping = stopping

    def signals(self, acknowledge: Callable[[], None]) -> StopSignals:
        return _TrialSignals(self._stopping)


def workloads_of(recipe: Recipe) -> list[Workload[Any]]:
    """Return the workload of each stage, as a new run would have it."""
    if recipe.stage_names():
        return make_pipeline(recipe).workloads()
    return [configure(recipe, RunFolder(os.devnull))[0]]


@dataclass(frozen=True)
class _TrialResources:
    """What a trial reserves, and whether its roles need processes of their own."""

    threads: int | None  # of each learner, if the user has said
    learners: int
    device: str
    prefers_gpu: bool
    collectors: list[dict[str, float]]  # a bundle for each one that is placed

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        """Return the resources of the recipe's most demanding stage."""
        stages = []
        for config in (workload.config for workload in workloads_of(recipe)):
            learner, collect = config.learner, config.collect
            placed = [collect.reserved] * collect.actors if collect.reserved else []
            stage = cls(learner.threads, learner.count, learner.device, config.prefers_gpu, placed)
            stages.append(stage)
        return max(stages, key=lambda s: (len(s.collectors), s.learners, s.device, s.threads or 0))

    @property
    def is_local(self) -> bool:
        """Whether one process will do. It imports torch once, and has no actor to wait for."""
        return self.learners == 1 and not self.collectors

    def bundles(self, *, has_gpu: bool) -> list[dict[str, float]]:
        """Return the placement group's bundles."""
        on_gpu = self.device == "cuda" or (self.device == "auto" and self.prefers_gpu and has_gpu)
        gpu: dict[str, float] = {"GPU": 1} if on_gpu else {}
        cpus: dict[str, float] = {"CPU": (self.threads or 1) * self.learners}
        if self.is_local:
            return [cpus | gpu]
        # With no more than `train` would reserve, a trial fits wherever its run would.
        own = {} if any("CPU" in bundle for bundle in self.collectors) else cpus
        return [own, *([gpu] * self.learners if gpu else []), *self.collectors]
