"""`tiltyard.cluster.trainable`: a run as a `Trainable` of Ray Tune."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import ray
from ray import tune

from tiltyard.cluster.ray_internals import trial_storage_path
from tiltyard.cluster.worker import limit_log_files
from tiltyard.envs.watchdog import watchdog
from tiltyard.integrations.tune.trial import TrialTemplate
from tiltyard.training.keys import Overrides, read_overrides
from tiltyard.training.recipe import read_recipe_source


def trainable(
    recipe: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides = None
) -> type[Any]:
    """Return a `tune.Trainable` that trains the recipe, with each trial's config as overrides.

    It reports the metrics at each evaluation, and `run`, the path of the trial's run folder.
    """
    name, parsed = read_recipe_source(recipe)
    template = TrialTemplate.capture(parsed, read_overrides(overrides))
    return type(name, (RunTrainable,), {"template": template})


class RunTrainable(tune.Trainable):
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
