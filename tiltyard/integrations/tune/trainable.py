"""A run as a trial of Ray Tune. What a run is, it is handed from above."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

import ray
from ray import tune

from tiltyard.cluster.ray_internals import trial_storage_path
from tiltyard.cluster.worker import limit_log_files
from tiltyard.envs.watchdog import watchdog

Config = Mapping[str, Any]
Bundle = dict[str, float]


class Run(Protocol):
    def advance(self, cancelled: Callable[[], bool] = ...) -> dict[str, Any]:
        """Trains up to the next report. Its `state` is `running` in all but the last."""

    def halt(self) -> None:
        """Saves, and lets go of the folder. `advance` goes on from there."""

    def copy_to(self, checkpoint: Path) -> None: ...

    def take_over(self, checkpoint: Path) -> None:
        """From this run's `copy_to`, or another's."""


class Template(Protocol):
    def bundles(self, config: Config, *, has_gpu: bool) -> list[Bundle]:
        """What to reserve: first for the trial's own process, then for its actors."""

    def open(self, name: str, folder: Path, config: Config, cpus: int) -> Run: ...


class RunTrainable(tune.Trainable):
    """A class and not a function, since Tune waits for a class to save before it ends one."""

    template: ClassVar[Template]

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
    def values(config: Config) -> Config:
        return config

    def folder(self) -> Path:
        return Path(trial_storage_path(self) or self.logdir, "run")

    def setup(self, config: dict[str, Any]) -> None:
        # Nothing else gets out of a hung environment.
        watchdog.may_end_process = self.is_actor()  # type: ignore[no-untyped-call]
        if watchdog.may_end_process:  # Only a worker prints into files.
            limit_log_files()
        cpus = int(self.trial_resources.head_cpus) if self.trial_resources else 1
        self.run = self.template.open(self.trial_name, self.folder(), self.values(config), cpus)

    def step(self) -> dict[str, Any]:
        return as_result(self.run.advance())

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.run.copy_to(Path(checkpoint_dir))

    def load_checkpoint(self, checkpoint: Any) -> None:
        self.run.take_over(Path(checkpoint))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self.run.halt()


def as_result(report: dict[str, Any]) -> dict[str, Any]:
    return report | {"done": report["state"] != "running"}


def make_trainable(name: str, template: Template) -> type[RunTrainable]:
    return type(name, (RunTrainable,), {"template": template})
