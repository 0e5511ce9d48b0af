"""A given list of trials, run on Ray Tune.

Nothing of Tune's outlasts the call. A resume is a new experiment over the trials that are left,
since Tune's own snapshots are pickles, trail a kill, and lack the scheduler's state.
"""

import logging
import math
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Protocol

import ray
from ray import tune
from ray.tune.experiment import Trial

from tiltyard.cluster.private_ray import environment_variables
from tiltyard.core.errors import RunFailed
from tiltyard.integrations.tune.trainable import Config, RunTrainable, Template, as_result

RESTARTS = 2  # of a trial whose process died. One that raised would only raise again.
KEPT_COPIES = 4  # of a run, for PBT: a paused trial must still find the one that it is to take
_SCRATCH, _STOP = ".tune", "stop"
_DIED = f"Its process died {RESTARTS + 1} times: it crashed, hung, was killed or ran out of memory."
_QUIET = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints its banner at any verbosity
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
}


class Listener(Protocol):
    def started(self, name: str) -> None: ...

    def ended(self, name: str, state: str, reason: str | None) -> None: ...


class SweepTrainable(RunTrainable):
    """Its config is `{trial: {name, values}}`. PBT copies all that, so `trial_name` is the name."""

    home: ClassVar[Path]
    metric: ClassVar[str]
    is_copied: ClassVar[bool]  # only PBT reads Tune's checkpoints

    @staticmethod
    def values(config: Config) -> Config:
        return dict(config["trial"]["values"])

    def folder(self) -> Path:
        return self.home / str(self.trial_name)

    def setup(self, config: dict[str, Any]) -> None:
        _silence_tune()
        super().setup(config)

    def step(self) -> dict[str, Any]:
        try:
            if not (self.home / "sweep.json").exists():  # its result would be out of reach
                raise RunFailed(
                    f"Its node cannot see {self.home}. Give --out on a disk that all nodes share."
                )
            # Tune's own stop would wait behind this call, and then kill it unsaved.
            report = self.run.advance((self.home / _SCRATCH / _STOP).exists)
        except Exception as error:
            report = {"state": "failed", "reason": str(error)}
        return as_result({"steps": 0, "score": report.get(self.metric, math.nan)} | report)

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Tune asks once more as a trial ends, and waits: so a stopped one leaves a whole run."""
        self.run.halt()
        if self.is_copied:
            super().save_checkpoint(checkpoint_dir)


class _Watcher(tune.Callback):
    def __init__(self, listener: Listener, stop: Path, stopping: Callable[[], bool]) -> None:
        self._listener, self._stop, self._stopping = listener, stop, stopping
        self._working: list[Trial] = []

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        if not self._stopping():
            self._listener.started(str(trial))

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        state = trial.last_result["state"]
        reason = trial.last_result.get("reason")
        if state == "running":
            self._listener.ended(str(trial), "stopped", "it had fallen behind the others")
        elif state != "stopped":  # or else the whole sweep is stopping
            self._listener.ended(str(trial), state, reason)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        cause = getattr(trial.get_pickled_error(), "cause", None)
        self._listener.ended(str(trial), "failed", str(cause or _DIED))

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        if self._stopping():
            self._stop.touch()
            trials = self._working
        self._working = [trial for trial in trials if trial.status == Trial.RUNNING]

    def is_over(self) -> bool:
        return self._stopping() and not self._working

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # Tune pickles its callbacks, for a restore that never comes


class _Stopper(tune.Stopper):
    def __init__(self, watcher: _Watcher) -> None:
        self._watcher = watcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._watcher.is_over()


class TuneSweep:
    """Needs a connected Ray."""

    def __init__(
        self, template: Template, trials: Mapping[str, Config], home: Path, metric: str
    ) -> None:
        self._trials = [{"name": name, "values": dict(values)} for name, values in trials.items()]
        self._scratch = home / _SCRATCH
        self._given = {"template": template, "home": home, "metric": metric}

    def _trainable(self, *, is_copied: bool = False) -> type[SweepTrainable]:
        return type("trial", (SweepTrainable,), self._given | {"is_copied": is_copied})

    def shortage(self) -> str | None:
        """What some trial needs and this Ray does not have, in words."""
        trainable, has = self._trainable(), ray.cluster_resources()
        for trial in self._trials:
            needs = trainable.default_resource_request({"trial": trial}).required_resources
            for name, amount in needs.items():
                if amount > (there := has.get(name, 0)):
                    return f"{trial['name']} needs {amount:g} {name}, and this Ray has {there:g}"
        return None

    def run(self, scheduler: Any, listener: Listener, stopping: Callable[[], bool]) -> None:
        watcher = _Watcher(listener, self._scratch / _STOP, stopping)
        is_copied = isinstance(scheduler, tune.schedulers.PopulationBasedTraining)
        with _emptied(self._scratch), _quietly():
            tune.Tuner(
                self._trainable(is_copied=is_copied),
                param_space={"trial": tune.grid_search(self._trials)},
                tune_config=tune.TuneConfig(
                    scheduler=scheduler,
                    reuse_actors=True,  # or each trial would import torch again
                    trial_name_creator=lambda trial: trial.config["trial"]["name"],
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=self._run_config(watcher),
            ).fit()

    def _run_config(self, watcher: _Watcher) -> tune.RunConfig:
        return tune.RunConfig(
            name=self._scratch.name,
            storage_path=str(self._scratch.parent),
            callbacks=[watcher],
            stop=_Stopper(watcher),
            failure_config=tune.FailureConfig(max_failures=RESTARTS),
            checkpoint_config=tune.CheckpointConfig(KEPT_COPIES, checkpoint_at_end=True),
            verbose=0,
        )


@contextmanager
def _emptied(folder: Path) -> Iterator[None]:
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _quietly() -> Iterator[None]:
    _silence_tune()
    with environment_variables(_QUIET), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _silence_tune() -> None:
    """The sweep says for itself how each trial went."""
    for name in ("ray.tune", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
