"""What a trial reserves, and whether its roles need processes of their own."""

import os
from dataclasses import dataclass
from typing import Any, Self

from tiltyard.loop.config import RunConfig
from tiltyard.runs.folder import RunFolder
from tiltyard.training.configure import configure
from tiltyard.training.pipeline import make_pipeline
from tiltyard.training.recipe import Recipe
from tiltyard.workloads.base import Workload


def workloads_of(recipe: Recipe) -> list[Workload[Any]]:
    """Return the workload of each stage, as a new run would have it."""
    if recipe.stage_names():
        return make_pipeline(recipe).workloads()
    return [configure(recipe, RunFolder(os.devnull))[0]]


@dataclass(frozen=True)
class Needs:
    threads: int | None  # of each learner, if the user has said
    learners: int
    device: str
    prefers_gpu: bool
    collectors: list[dict[str, float]]  # a bundle for each one that is placed

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        """Of the stage that needs most."""
        stages = [cls._read(workload.config) for workload in workloads_of(recipe)]
        return max(
            stages,
            key=lambda one: (len(one.collectors), one.learners, one.device, one.threads or 0),
        )

    @classmethod
    def _read(cls, config: RunConfig) -> Self:
        learner = config.learner
        collect = config.collect
        collectors = [collect.reserved] * collect.actors if collect.reserved else []
        return cls(learner.threads, learner.count, learner.device, config.prefers_gpu, collectors)

    @property
    def is_local(self) -> bool:
        """One process imports torch once, and has no actor to wait for."""
        return self.learners == 1 and not self.collectors

    def bundles(self, *, has_gpu: bool) -> list[dict[str, float]]:
        on_gpu = self.device == "cuda" or (self.device == "auto" and self.prefers_gpu and has_gpu)
        gpu: dict[str, float] = {"GPU": 1} if on_gpu else {}
        cpus: dict[str, float] = {"CPU": (self.threads or 1) * self.learners}
        if self.is_local:
            return [cpus | gpu]
        # With no more than `train` would reserve, a trial fits wherever its run would.
        own = {} if any("CPU" in bundle for bundle in self.collectors) else cpus
        return [own, *([gpu] * self.learners if gpu else []), *self.collectors]
