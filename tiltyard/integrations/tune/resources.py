"""What a trial reserves, and whether its roles need processes of their own."""

import os
from dataclasses import dataclass
from typing import Self

from tiltyard.core.errors import BadInput
from tiltyard.loop.config import RunConfig, TextRun
from tiltyard.monsters.pipeline.hand_over import ready
from tiltyard.runs.folder import RunFolder
from tiltyard.training.configuring import configure
from tiltyard.training.keys import Keys
from tiltyard.training.recipe import Recipe
from tiltyard.training.stage_keys import FUNCTIONS, stages_of
from tiltyard.training.stages import stage_names


def configs_of(recipe: Recipe, overrides: Keys) -> list[RunConfig]:
    """One for each stage, as a new run would have them."""
    runs, nowhere = [(recipe, overrides)], RunFolder(os.devnull)
    if stage_names(recipe, overrides):
        stages = stages_of(recipe, overrides)
        if stages[0].is_in_pipeline and (len(stages) > 1 or stages[0].kind in FUNCTIONS):
            raise BadInput("Sweep one training stage of it, as in stages=[rlvr] init=RUN/srl.")
        runs = [
            (one.recipe, one.overrides) for one in (ready(one, None, nowhere) for one in stages)
        ]
    return [configure(*run, nowhere).config for run in runs]


@dataclass(frozen=True)
class Needs:
    threads: int | None  # of each learner, if the user has said
    learners: int
    device: str
    is_text: bool
    collectors: list[dict[str, float]]  # a bundle for each one that is placed

    @classmethod
    def of(cls, recipe: Recipe, overrides: Keys) -> Self:
        """Of the stage that needs most."""
        stages = [cls._read(config) for config in configs_of(recipe, overrides)]
        return max(
            stages,
            key=lambda one: (len(one.collectors), one.learners, one.device, one.threads or 0),
        )

    @classmethod
    def _read(cls, config: RunConfig) -> Self:
        learner = config.learner
        collect = config.collect
        is_text = isinstance(config, TextRun)
        collectors = [collect.reserved] * collect.actors if collect.reserved else []
        return cls(learner.threads, learner.count, learner.device, is_text, collectors)

    @property
    def is_local(self) -> bool:
        """One process imports torch once, and has no actor to wait for."""
        return self.learners == 1 and not self.collectors

    def bundles(self, *, has_gpu: bool) -> list[dict[str, float]]:
        on_gpu = self.device == "cuda" or (self.device == "auto" and self.is_text and has_gpu)
        gpu: dict[str, float] = {"GPU": 1} if on_gpu else {}
        cpus: dict[str, float] = {"CPU": (self.threads or 1) * self.learners}
        if self.is_local:
            return [cpus | gpu]
        # With no more than `train` would reserve, a trial fits wherever its run would.
        own = {} if any("CPU" in bundle for bundle in self.collectors) else cpus
        return [own, *([gpu] * self.learners if gpu else []), *self.collectors]
