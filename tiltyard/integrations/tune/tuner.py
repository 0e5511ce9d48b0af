"""A run as a `Trainable` of Ray Tune, and the experiment that runs a sweep's trials.

The experiment's schedulers read results of `steps` and `score`, and nothing of Tune's outlasts it.
A resume is a new experiment over the trials that are left, since Tune's own snapshots are pickles,
trail a kill, and lack the scheduler's state.
"""

import logging
import math
import os
import random
import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

from tiltyard.cluster.health import POLL_SECONDS, RayMonitor, WorkerMonitor, WorkerProcess
from tiltyard.cluster.private_ray import environment_variables
from tiltyard.cluster.ray_internals import job_actors, trial_storage_path
from tiltyard.cluster.worker import limit_log_files
from tiltyard.core.errors import BadInput, RayDied, RunFailed
from tiltyard.envs.watchdog import watchdog
from tiltyard.integrations.tune.results import SweepProgress, metric_history
from tiltyard.integrations.tune.seeds import Round
from tiltyard.integrations.tune.sweep import (
    LISTS,
    REDUCTION_FACTOR,
    SearchSpace,
    Sweep,
    SweepFolder,
)
from tiltyard.integrations.tune.trial import TrialTemplate
from tiltyard.loop.stopping import StopSignals
from tiltyard.training.keys import Keys, Overrides, read_overrides
from tiltyard.training.post_mortem import leave_cause
from tiltyard.training.recipe import read_recipe_source

_RESTARTS = 2  # This is for a trial whose process died. One that raised would raise again.
_NUM_TO_KEEP = 4  # Under PBT, a paused trial must still find the one that it is to load.
_SCRATCH, _STOP = ".tune", "stop"
_DIED = "Its process died {} times: it crashed, hung, was killed or ran out of memory."
_QUIET = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The new one prints its banner at any verbosity.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}
_NO_LAST_RUNG = 2**62  # A run ends at its own limits.


def trainable(
    recipe: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides = None
) -> type[Any]:
    """Return a `tune.Trainable` that trains the recipe, with each trial's config as overrides.

    It reports the metrics at each evaluation, and `run`, the path of the trial's run folder.
    """
    name, parsed = read_recipe_source(recipe)
    template = TrialTemplate.capture(parsed, read_overrides(overrides))
    return type(name, (_RunTrainable,), {"template": template})


class _RunTrainable(tune.Trainable):
    """One run as a trial. It is not a function, since Tune waits only for a class to save."""

    template: ClassVar[TrialTemplate]

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        has_gpu = "GPU" in ray.cluster_resources()
        own, *actors = cls.template.bundles(cls.values(config), has_gpu=has_gpu)
        # More threads than any node has cores is no reason to wait for ever.
        cores = max(node["Resources"].get("CPU", 0) for node in ray.nodes())
        if own.get("CPU", 0) > cores > 0:
            own["CPU"] = cores
        return tune.PlacementGroupFactory([own, *actors])

    @staticmethod
    def values(config: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the overrides that a trial's config holds."""
        return config

    def folder(self) -> Path:
        """Return the path of this trial's run folder."""
        return Path(trial_storage_path(self) or self.logdir, "run")

    def setup(self, config: dict[str, Any]) -> None:
        # Nothing else gets out of a hung environment.
        watchdog.may_end_process = self.is_actor()  # type: ignore[no-untyped-call]
        if watchdog.may_end_process:  # Only a worker prints into files.
            limit_log_files()
        cpus = int(self.trial_resources.head_cpus) if self.trial_resources else 1
        self.run = self.template.open(self.trial_name, self.folder(), self.values(config), cpus)

    def step(self) -> dict[str, Any]:
        return self.run.step()

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.run.save(Path(checkpoint_dir))

    def load_checkpoint(self, checkpoint: Any) -> None:
        self.run.restore(Path(checkpoint))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self.run.stop()


class _SweepTrainable(_RunTrainable):
    """A trial whose config is `{trial: {name, values}}`.

    PBT copies all of that between trials, so only `trial_name` says which trial this is.
    """

    home: ClassVar[Path]
    metric: ClassVar[str]
    uses_checkpoints: ClassVar[bool]  # Only PBT reads Tune's checkpoints.
    until: ClassVar[int | None]  # At its first result from so many steps, a trial saves and ends.

    @staticmethod
    def values(config: Mapping[str, Any]) -> Keys:
        return dict(config["trial"]["values"])

    def folder(self) -> Path:
        return self.home / str(self.trial_name)

    def setup(self, config: dict[str, Any]) -> None:
        _silence_tune()
        super().setup(config)

    def step(self) -> dict[str, Any]:
        try:
            if not (self.home / "sweep.json").exists():  # Its result would be out of reach.
                raise RunFailed(
                    f"Its node cannot see {self.home}. Give --out on a disk that all nodes share."
                )
            # Tune's own stop would wait behind this call, and then kill it unsaved.
            report = self.run.step((self.home / _SCRATCH / _STOP).exists)
            if self.until and not report["done"] and report["steps"] >= self.until:
                self.run.stop()
                report = self.run.step(lambda: True)  # It may have finished as it stopped.
        except Exception as error:
            report = {"state": "failed", "reason": str(error), "done": True}
        return {"steps": 0, "score": report.get(self.metric, math.nan)} | report

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        # Tune calls this as a trial ends, and waits. So a stopped trial leaves a whole run.
        self.run.stop()
        if self.uses_checkpoints:
            super().save_checkpoint(checkpoint_dir)


class _SweepCallback(tune.Callback):
    def __init__(self, progress: SweepProgress, stop: Path, stopping: Callable[[], bool]) -> None:
        self._progress, self._stop, self._stopping = progress, stop, stopping
        self._running: list[Trial] = []

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        if not self._stopping():
            self._progress.on_trial_start(str(trial))

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        state = trial.last_result["state"]
        if state == "running":
            self._progress.on_trial_end(str(trial), "stopped", "it had fallen behind the others")
        elif state != "stopped":  # Otherwise it has paused, or the whole sweep is stopping.
            self._progress.on_trial_end(str(trial), state, trial.last_result.get("reason"))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        cause = getattr(trial.get_pickled_error(), "cause", None)
        self._progress.on_trial_end(str(trial), "failed", str(cause or _DIED.format(_RESTARTS + 1)))

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        if self._stopping():
            self._stop.touch()
            trials = self._running
        self._running = [trial for trial in trials if trial.status == Trial.RUNNING]

    def is_done(self) -> bool:
        return self._stopping() and not self._running

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # Tune pickles its callbacks, but never restores these.


class _Stopper(tune.Stopper):
    def __init__(self, callback: _SweepCallback) -> None:
        self._callback = callback

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._callback.is_done()


def run_experiment(
    progress: SweepProgress,
    template: TrialTemplate,
    scheduler: Any,
    signals: StopSignals,
    only: Round | None = None,
) -> None:
    """Run the remaining trials, or `only` one round of them, until they end or a signal comes."""
    sweep, home = progress.sweep, progress.folder.path
    trials = [{"name": name, "values": values} for name, values in progress.remaining().items()]
    trials = [trial for trial in trials if only is None or trial["name"] in only.trials]
    attributes: dict[str, Any] = {"template": template, "home": home, "metric": sweep.metric}
    attributes["uses_checkpoints"] = sweep.scheduler == "pbt"
    attributes["until"] = only and only.until
    trial_type = type("trial", (_SweepTrainable,), attributes)
    if shortage := _find_shortage(trial_type, trials):
        if template.home is not None:  # A private Ray cannot grow.
            raise BadInput(f"{shortage}.")
        progress.warn(f"{shortage}. It waits for the autoscaler to add more.")
    progress.begin()
    monitor = SweepMonitor(health := RayMonitor(leave_cause))
    callback = _SweepCallback(
        progress, home / _SCRATCH / _STOP, lambda: monitor.should_stop(signals.requested())
    )
    with health.running(), _quiet_tune(home / _SCRATCH):
        tune.Tuner(
            trial_type,
            param_space={"trial": tune.grid_search(trials)},
            tune_config=tune.TuneConfig(
                scheduler=scheduler,
                reuse_actors=True,  # Otherwise each trial would import torch again.
                trial_name_creator=lambda trial: trial.config["trial"]["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=_SCRATCH,
                storage_path=str(home),
                callbacks=[callback],
                stop=_Stopper(callback),
                failure_config=tune.FailureConfig(max_failures=_RESTARTS),
                checkpoint_config=tune.CheckpointConfig(_NUM_TO_KEEP, checkpoint_at_end=True),
                verbose=0,
            ),
        ).fit()
    if health.failure and not signals.requested():
        raise RayDied(health.failure)


def _find_shortage(trial_type: Any, trials: list[dict[str, Any]]) -> str | None:
    available = ray.cluster_resources()
    for trial in trials:
        needs = trial_type.default_resource_request({"trial": trial}).required_resources
        for name, amount in needs.items():
            if amount > (there := available.get(name, 0)):
                return f"{trial['name']} needs {amount:g} {name}, and this Ray has {there:g}"
    return None


@contextmanager
def _quiet_tune(scratch: Path) -> Iterator[None]:
    """Let Tune print nothing, and neither find nor leave anything in its `scratch` folder."""
    _silence_tune()
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with environment_variables(_QUIET), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _silence_tune() -> None:
    """Turn off Tune's logs, since the sweep itself says how each trial went."""
    for name in ("ray.tune", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


class SweepMonitor:
    """Watches a sweep for Ray's death, and kills frozen trials so that Tune restarts them."""

    def __init__(self, health: RayMonitor) -> None:
        self._health = health
        self._workers = WorkerMonitor()
        self._next_poll = 0.0

    def should_stop(self, is_requested: bool) -> bool:
        """Poll the workers if that is due, and return whether the sweep should stop."""
        if time.monotonic() > self._next_poll and not self._health.check():
            self._next_poll = time.monotonic() + POLL_SECONDS
            processes = {WorkerProcess(*actor) for actor in job_actors()}
            self._workers.poll(processes, wake=is_requested)
        return is_requested or self._health.failure is not None


class _EndedTrial(str):
    """Stands for a trial that Tune is not given again."""

    @property
    def trial_id(self) -> str:
        return self


class ResumableASHA(ASHAScheduler):
    """ASHA that also counts the trials' scores from before a resume."""

    def __init__(self, sweep: Sweep, folder: SweepFolder) -> None:
        assert sweep.interval
        super().__init__(
            time_attr="steps",
            metric="score",
            mode=sweep.mode,
            reduction_factor=REDUCTION_FACTOR,
            stop_last_trials=False,
            max_t=_NO_LAST_RUNG,
            grace_period=sweep.interval,
        )
        self._histories = {
            name: metric_history(folder.trial(name), sweep.metric) for name in sweep.trials
        }
        for name in sweep.ended:
            self.on_trial_add(None, _EndedTrial(name))

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        super().on_trial_add(tune_controller, trial)
        for steps, score in self._histories.pop(str(trial), ()):
            self.on_trial_result(tune_controller, trial, {"steps": steps, "score": score})


def pbt_scheduler(sweep: Sweep, space: SearchSpace, report_steps: int) -> Any:
    """Return a PBT scheduler that mutates the keys of `space`, and keeps them within it.

    It is not `synch`, which waits for ever if the last trial to arrive has finished or failed.
    """
    assert sweep.interval
    rng = random.Random()
    mutations = {
        key: dimension.values if dimension.kind in LISTS else partial(dimension.sample, rng)
        for key, dimension in space.items()
    }

    def clip(config: dict[str, Any]) -> dict[str, Any]:
        values = config["trial"]["values"]
        clipped = {key: dimension.clip(values[key]) for key, dimension in space.items()}
        return {"trial": config["trial"] | {"values": values | clipped}}

    return PopulationBasedTraining(
        time_attr="steps",
        metric="score",
        mode=sweep.mode,
        # This picks the nearest result, since Tune would skip one that falls a few steps short.
        perturbation_interval=max(1, sweep.interval - report_steps // 2),
        hyperparam_mutations={"trial": {"values": mutations}},
        custom_explore_fn=clip,
        log_config=False,
    )
