"""A stage's job: its instance, the keys that use that instance's GPUs, its hours and its cost."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tiltyard.core.errors import BadInput
from tiltyard.core.references import import_folder
from tiltyard.integrations.aws.config import AwsConfig, JobConfig
from tiltyard.integrations.aws.evaluation_job import ONLY_STAGE
from tiltyard.integrations.aws.instances import Instance, Prices, choose_instance
from tiltyard.integrations.aws.state_machine import EVALUATE
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys, nest
from tiltyard.training.pipeline import estimate_run, make_pipeline
from tiltyard.training.recipe import Recipe
from tiltyard.workloads.estimate import Demand, Duration, Estimate, Host

_STARTING_HOURS = 0.1  # that a job is paid for, while it fetches its image and data
_EVALUATING_HOURS = 0.15  # a guess, with the red team


@dataclass(frozen=True)
class Work:
    """One stage to be placed."""

    name: str
    keys: Keys  # as the recipe and the overrides give them
    estimate: Estimate

    @property
    def code_folders(self) -> list[str]:
        """The folders in which the user's own modules were found."""
        config = self.estimate.config
        return [*config.python_path, *filter(None, map(import_folder, config.references))]


def work_of(recipe: Recipe) -> list[Work]:
    """Return each stage's work, checked as far as that can be done before any has run."""
    with tempfile.TemporaryDirectory() as scratch:
        nowhere = RunFolder(Path(scratch, "run"))
        if recipe.stage_names():
            stages = make_pipeline(recipe).estimates(nowhere)
            works = [Work(stage.name, stage.recipe.keys, estimate) for stage, estimate in stages]
        else:
            works = [Work(ONLY_STAGE, recipe.keys, estimate_run(recipe, nowhere))]
    for work in (work for work in works if not work.estimate.has_end):
        where = f"In the stage {work.name}: " if recipe.stage_names() else ""
        raise BadInput(
            f"{where}Nothing would end the job: give stop.steps, stop.updates or the like."
        )
    return works


@dataclass(frozen=True)
class Earlier:
    """A run whose speed the estimate goes by."""

    stages: dict[str, RunFolder]

    @classmethod
    def at(cls, path: str) -> Self:
        """Open the stages of the run at `path` that have made an update."""
        last, run = RunFolder.existing(path), RunFolder(path)
        stages = {name: run.stage(name) for name in run.stage_names()} or {last.path.name: last}
        timed = {name: one for name, one in stages.items() if one.read_status().get("steps")}
        if not timed:
            raise BadInput(f"--from {path} has made no update yet, so it has no speed.")
        return cls(timed)

    def like(self, work: Work) -> RunFolder | None:
        """Return a stage that did the same with the same model, if possible under the same name."""
        alike = {
            name: folder
            for name, folder in self.stages.items()
            if work.estimate.is_as_fast_as(folder.read_config())
        }
        return alike.get(work.name) or next(iter(alike.values()), None)


@dataclass(frozen=True)
class Placed:
    """A job, with the instance that was chosen for it."""

    name: str
    job: JobConfig
    instance: Instance
    demand: Demand
    duration: Duration
    keys: Keys = field(default_factory=dict)  # that the plan adds

    @property
    def hours(self) -> float:
        """The hours that will be paid for."""
        needed = self.duration.seconds / 3600
        return _STARTING_HOURS + (needed if math.isfinite(needed) else self.job.hours)

    def row(self) -> dict[str, Any]:
        """Return the job's row in the plan's estimate."""
        return {
            "name": self.name,
            "instance": self.instance.instance,
            "hosts": self.job.hosts,
            "memory_gb": round(self.demand.memory / 1e9, 1),
            "gpus": self.demand.gpus,
            "gpu_memory_gb": round(self.demand.gpu_memory / 1e9, 1),
            "hours": self.hours,
            "basis": self.duration.basis,
            "dollars": self.hours * self.job.hosts * self.instance.dollars_per_hour,
        }


def place(work: Work, aws: AwsConfig, prices: Prices, earlier: Earlier | None) -> Placed:
    """Choose the instance of a stage's training job, and spread the stage over its GPUs."""
    job, called, keys = _job_config(work, aws), f"the stage {work.name}", dict[str, int]()
    estimate = work.estimate

    def demand_on(instance: Instance) -> Demand:
        host = Host(instance.cpus, instance.gpus, is_named=job.instance is not None)
        return estimate.training_demand(job.hosts, host)

    instance = choose_instance(prices, job.instance, demand_on, called)
    is_spread_by_user = {"learner.count", "collect.actors"} & work.keys.keys()
    if demand_on(instance).gpus and not job.local and not is_spread_by_user:
        estimate, keys = estimate.spread(instance.gpus * job.hosts)
    demand = demand_on(instance)
    if shortage := instance.shortage(demand):
        raise BadInput(f"On all its GPUs {called} {shortage}. Give it a learner.count.")
    duration = estimate.duration(demand.gpus * job.hosts, earlier.like(work) if earlier else None)
    return Placed(work.name, job, instance, demand, duration, keys)


def place_evaluation(last: Work, aws: AwsConfig, prices: Prices) -> Placed:
    """Choose the instance of the processing job that scores the last stage."""

    def demand_on(instance: Instance) -> Demand:
        host = Host(instance.cpus, instance.gpus, is_named=aws.eval_instance is not None)
        return last.estimate.evaluation_demand(host)

    if (named := prices.get(aws.eval_instance or "")) and not named.processing:
        raise BadInput(
            f"aws.eval_instance: SageMaker has no processing jobs on {aws.eval_instance}."
        )
    usable = {name: one for name, one in prices.items() if one.processing}
    instance = choose_instance(usable, aws.eval_instance, demand_on, "the evaluation")
    duration = Duration(_EVALUATING_HOURS * 3600, "guessed")
    job = aws.model_copy(update={"hosts": 1})
    return Placed(EVALUATE, job, instance, demand_on(instance), duration)


def _job_config(work: Work, aws: AwsConfig) -> JobConfig:
    given = nest(work.keys).get("aws", {})
    own = AwsConfig.read(given, "aws")
    for key in sorted(given.keys() - JobConfig.key_names()):
        if getattr(own, key) != getattr(aws, key):
            raise BadInput(f"aws.{key} is the whole plan's, and not for the stage {work.name}.")
    if own.local and own.hosts > 1:
        raise BadInput(f"aws.local=true would leave all hosts idle but one, in {work.name}.")
    return own


def cautions(placed: Placed, work: Work) -> Iterator[str]:
    """Warn of GPUs or hosts that would stand idle, and of a job that may run out of time."""
    name, job = placed.name, placed.job
    used, there = placed.demand.gpus, placed.instance.gpus
    if used < there:
        yield f"{name} uses {used} of the {there} GPUs of {placed.instance.instance}."
    if not placed.keys and (roles := work.estimate.parallel_roles) < job.hosts:
        yield f"{name} has work for {roles} of its {job.hosts} hosts."
    if placed.duration.seconds > job.hours * 3600:
        yield f"{name} may be stopped before its end, at aws.hours={job.hours:g}."
