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
from tiltyard.loop.config import RunConfig
from tiltyard.loop.plan import Plan
from tiltyard.loop.stopping import StopConfig, StopSignals
from tiltyard.policies.registry import register_policy, registered_policies
from tiltyard.runs import approvals
from tiltyard.runs.approval_gate import approve_own
from tiltyard.runs.checkpoints import CheckpointStore
from tiltyard.runs.files import atomic_folder, read_versioned, to_json, write_atomically
from tiltyard.runs.folder import RunFolder
from tiltyard.training.configure import configure
from tiltyard.training.console import Console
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
_LABEL = "trial.json"


@dataclass
class TrialRun:
    """The run of one trial, which can be stepped, stopped, saved and restored."""

    name: str
    folder: RunFolder
    recipe: Recipe
    overrides: Keys  # All trials share these.
    values: Keys  # These overrides are this trial's own.
    cpus: int
    on_private_ray: bool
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
            save_checkpoint(self.folder, self.name, self.values, checkpoint)

    def restore(self, checkpoint: Path) -> None:
        """Continue from what this trial or another one has saved."""
        self.stop()
        self._wait_for_folder()
        if any(checkpoint.iterdir()):
            self._changes = restore_checkpoint(self.folder, self.name, self.values, checkpoint)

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
            recipe = self._stored() if self.folder.has_begun() else self._new()
            is_local = _TrialResources.of(recipe).is_local
            site = _TrialSite(stepper.stopping, local=is_local, is_private=self.on_private_ray)
            start = make_pipeline(recipe).run if recipe.stage_names() else partial(launch, recipe)
            start(self.folder, _TrialReporter(stepper.report), site)

    def _new(self) -> Recipe:
        # Left to itself, each trial's learner would take every core of the machine.
        recipe = self.recipe.with_overrides(self.overrides | self.values)
        resources = _TrialResources.of(recipe)
        share = cap_threads(self.cpus // resources.learners or 1)
        return recipe.with_overrides({} if resources.threads else {"learner.threads": share})

    def _stored(self) -> Recipe:
        return Recipe.from_origin(self.folder.read_origin()).with_overrides(self._changes)


@dataclass(frozen=True)
class DriverContext:
    """The state of the user's program that a run relies on, carried to a trial's process."""

    folder: Path
    import_path: list[str]
    home: str | None  # This is the user's home folder, if a private Ray has hidden it.
    definitions: bytes  # They are pickled apart, since loading them needs the import path.
    approved: frozenset[str]

    @classmethod
    def capture(cls, keys: object, home: str | None) -> Self:
        """Record this process's state, with those registered objects that `keys` names."""
        named = {name: value for name, value in registered_objects().items() if name in repr(keys)}
        try:
            definitions = cloudpickle.dumps((named, registered_policies(), gymnasium.registry))
        except Exception as error:
            raise BadInput(
                "An environment, model or policy holds something that cannot be sent to a trial: "
                f"{error}. Create that inside its constructor."
            ) from None
        path = [str(Path(folder).absolute()) for folder in sys.path]
        return cls(Path.cwd(), path, home, definitions, approvals.approved_digests())

    def apply(self) -> None:
        """Give this process the recorded state."""
        if self.home is not None:
            os.environ["HOME"] = self.home
        with suppress(OSError):  # Another node may have no such folder.
            os.chdir(self.folder)
        approvals.adopt(self.approved)
        extend_import_path(self.import_path)
        named, policies, environments = cloudpickle.loads(self.definitions)
        registered_objects().update(named)
        for name, policy in policies.items():
            register_policy(name, policy)
        gymnasium.registry.update(environments)


@dataclass(frozen=True)
class TrialTemplate:
    """What all trials of a recipe share."""

    recipe: Recipe
    overrides: Keys
    context: DriverContext

    @classmethod
    def capture(cls, recipe: Recipe, overrides: Keys, home: str | None = None) -> Self:
        """Make a template with this process's `DriverContext`."""
        return cls(recipe, overrides, DriverContext.capture([recipe, overrides], home))

    def bundles(self, config: Mapping[str, Any], *, has_gpu: bool) -> list[dict[str, float]]:
        """Return the trial's placement group bundles: first its own, and then its actors'."""
        try:
            resources = _TrialResources.of(
                self.recipe.with_overrides(self.overrides | self._values(config))
            )
        except (BadInput, RunFailed):  # The trial will raise it. Here it would end all the others.
            return [{"CPU": 1}]
        return resources.bundles(has_gpu=has_gpu)

    def open(self, name: str, folder: Path, config: Mapping[str, Any], cpus: int) -> TrialRun:
        """Set this process up for a trial, and return its run."""
        self.context.apply()
        given = self.recipe, self.overrides, self._values(config)
        return TrialRun(name, RunFolder(folder), *given, cpus, self.context.home is not None)

    def _values(self, config: Mapping[str, Any]) -> Keys:
        return flatten(config, self.context.folder)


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
        self._stop = StopConfig.read(config["stop"], "stop")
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


class _StoppedByTune(Stopped):
    def __init__(self) -> None:
        super().__init__(signal.SIGTERM)
        self.args = ("stopped by Tune",)


class _TrialSignals(StopSignals):
    def __init__(self, stopping: threading.Event) -> None:
        super().__init__()
        self._stopping = stopping

    def requested(self) -> bool:
        return self._stopping.is_set()

    def stopped(self) -> Stopped:
        return _StoppedByTune()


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
        stages = [cls._read(workload.config) for workload in workloads_of(recipe)]
        return max(stages, key=lambda s: (len(s.collectors), s.learners, s.device, s.threads or 0))

    @classmethod
    def _read(cls, config: RunConfig) -> Self:
        learner = config.learner
        collect = config.collect
        collectors = [collect.reserved] * collect.actors if collect.reserved else []
        return cls(learner.threads, learner.count, learner.device, config.prefers_gpu, collectors)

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


def save_checkpoint(folder: RunFolder, name: str, values: Keys, checkpoint: Path) -> None:
    """Copy a run into `checkpoint`, labelled with its trial's name and values."""
    shutil.copytree(folder.path, checkpoint, ignore=_older_checkpoints, dirs_exist_ok=True)
    write_atomically(
        checkpoint / _LABEL,
        to_json({"format": _CHECKPOINT_FORMAT, "trial": name, "values": values}),
    )


def _older_checkpoints(place: str, _: list[str]) -> list[str]:
    return [path.name for path in CheckpointStore(Path(place)).paths("last")[:-1]]


def restore_checkpoint(folder: RunFolder, name: str, values: Keys, checkpoint: Path) -> Keys:
    """Continue a trial from `checkpoint`, and send its changed settings to the command actor.

    Return the changed values that are not settings, which the resume takes as overrides.
    """
    label = read_versioned(checkpoint / _LABEL, _CHECKPOINT_FORMAT)
    if label["trial"] != name:
        _keep_if_better(folder, RunFolder(checkpoint))
    if label["trial"] != name or not folder.has_begun():
        _replace(folder.path, checkpoint)
    run = RunFolder.existing(folder.path)
    stages = folder.stage_names()
    if label["trial"] != name:
        message = f"Took over the weights and the history of {label['trial']}."
        update = run.read_status()["checkpoint"]
        run.events.append({"update": update, "kind": "note", "message": message})

    changed = {key: value for key, value in values.items() if value != label["values"].get(key)}
    known = run.read_origin()["settings"]
    settings = {key: found for key in changed if (found := setting_name(key, stages)) in known}
    if settings:
        change_settings(run.path, {f"policy.{settings[key]}": changed[key] for key in settings})
    return {key: value for key, value in changed.items() if key not in settings}


def _keep_if_better(folder: RunFolder, source: RunFolder) -> None:
    """Keep a run that has fallen behind, if its best weights beat those that replace them."""
    if _best_return(folder) > max(_best_return(source), _best_return(replaced_run(folder))):
        _replace(replaced_run(folder).path, folder.path)


def _best_return(folder: RunFolder) -> float:
    best = last_stage(folder).read_status().get("best")
    return float(best["mean_return"]) if best else -math.inf


def _replace(path: Path, checkpoint: Path) -> None:
    """Replace a folder by renaming, so that a kill never leaves a mixture of two runs."""
    with atomic_folder(path) as partial:
        shutil.copytree(checkpoint, partial, ignore=shutil.ignore_patterns(_LABEL))
