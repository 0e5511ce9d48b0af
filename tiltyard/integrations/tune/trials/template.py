"""What all trials of a recipe share, and `tiltyard.cluster.trainable`, which gives it to Tune."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.integrations.tune.trials.needs import Needs
from tiltyard.integrations.tune.trials.surroundings import Surroundings
from tiltyard.integrations.tune.trials.trial_run import TrialRun
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys, Overrides, flatten, read_overrides
from tiltyard.training.recipe import Recipe
from tiltyard.training.train import read_named_recipe


@dataclass(frozen=True)
class TrialTemplate:
    recipe: Recipe
    overrides: Keys
    surroundings: Surroundings

    @classmethod
    def here(cls, recipe: Recipe, overrides: Keys, home: str | None = None) -> Self:
        return cls(recipe, overrides, Surroundings.here([recipe, overrides], home))

    def bundles(self, config: Mapping[str, Any], *, has_gpu: bool) -> list[dict[str, float]]:
        try:
            needs = Needs.of(self.recipe, self.overrides | self._values(config))
        except (BadInput, RunFailed):  # for that trial to raise: here it would end all the others
            return [{"CPU": 1}]
        return needs.bundles(has_gpu=has_gpu)

    def open(self, name: str, folder: Path, config: Mapping[str, Any], cpus: int) -> TrialRun:
        self.surroundings.enter()
        given = self.recipe, self.overrides, self._values(config)
        return TrialRun(name, RunFolder(folder), *given, cpus, self.surroundings.home is not None)

    def _values(self, config: Mapping[str, Any]) -> Keys:
        return flatten(config, self.surroundings.folder)


def trainable(
    recipe: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides = None
) -> type[Any]:
    """A `tune.Trainable` that trains the recipe, with each trial's config as further overrides.

    It reports the metrics at each evaluation, and `run`, the path of the trial's run folder.
    """
    from tiltyard.integrations.tune.trainable import (
        make_trainable,  # a sweep must not import Ray so soon
    )

    name, parsed = read_named_recipe(recipe)
    return make_trainable(name, TrialTemplate.here(parsed, read_overrides(overrides)))
