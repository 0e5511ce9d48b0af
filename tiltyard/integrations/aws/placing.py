"""A stage's job: its instance, the keys that use that instance's GPUs, and its cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.integrations.aws import demands, hours
from tiltyard.integrations.aws.hours import Duration, Earlier
from tiltyard.integrations.aws.sagemaker.config import AwsConfig, JobConfig
from tiltyard.integrations.aws.sagemaker.definition import EVALUATE
from tiltyard.integrations.aws.sagemaker.instances import Demand, Instance, Prices, choose
from tiltyard.integrations.aws.work import Work
from tiltyard.loop.config import RunConfig, TextRun
from tiltyard.monsters.pipeline.config import GenerateRun
from tiltyard.training.keys import Keys, nest


@dataclass(frozen=True)
class Placed:
    name: str
    job: JobConfig
    instance: Instance
    demand: Demand
    duration: Duration
    keys: Keys = field(default_factory=dict)  # that the plan adds

    @property
    def hours(self) -> float:
        needed = self.duration.seconds / 3600
        return hours.STARTING_HOURS + (needed if math.isfinite(needed) else self.job.hours)

    def row(self) -> dict[str, Any]:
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
    job = _job_config(work, aws)
    demand_on = partial(demands.of_training, hosts=job.hosts, is_named=job.instance is not None)
    called = f"the stage {work.name}"
    instance = choose(prices, job.instance, lambda one: demand_on(work, instance=one), called)
    uses_gpus = demand_on(work, instance=instance).gpus and not job.local
    work, keys = _spread(work, instance.gpus * job.hosts if uses_gpus else 0)
    demand = demand_on(work, instance=instance)
    if shortage := instance.shortage(demand):
        raise BadInput(f"On all its GPUs {called} {shortage}. Give it a learner.count.")
    like = earlier.like(work) if earlier else None
    duration = hours.duration(work, demand.gpus * job.hosts, like)
    return Placed(work.name, job, instance, demand, duration, keys)


def place_evaluation(last: Work, aws: AwsConfig, prices: Prices) -> Placed:
    demand_on = partial(demands.of_evaluation, last, is_named=aws.eval_instance is not None)
    if (named := prices.get(aws.eval_instance or "")) and not named.processing:
        raise BadInput(
            f"aws.eval_instance: SageMaker has no processing jobs on {aws.eval_instance}."
        )
    usable = {name: one for name, one in prices.items() if one.processing}
    instance = choose(usable, aws.eval_instance, demand_on, "the evaluation")
    duration = Duration(hours.EVALUATING_HOURS * 3600, "guessed")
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


def _spread(work: Work, gpus: int) -> tuple[Work, Keys]:
    """A learner on each GPU that can have a problem of its own. The updates stay the same."""
    config = work.config
    is_set = {"learner.count", "collect.actors"} & work.keys.keys()
    if not isinstance(config, TextRun) or is_set or config.collect.reserved:
        return work, {}
    count = min(gpus, config.collect.steps // config.policy.steps_per_problem or gpus)
    if count < 2:
        return work, {}
    config = config.changed("learner", count=count).changed("collect", actors=count)
    return replace(work, config=config), {"learner.count": count, "collect.actors": count}


def cautions(placed: Placed, work: Work) -> Iterator[str]:
    name, job = placed.name, placed.job
    used, there = placed.demand.gpus, placed.instance.gpus
    if used < there:
        yield f"{name} uses {used} of the {there} GPUs of {placed.instance.instance}."
    if not placed.keys and (roles := _roles_to_spread(work)) < job.hosts:
        yield f"{name} has work for {roles} of its {job.hosts} hosts."
    if placed.duration.seconds > job.hours * 3600:
        yield f"{name} may be stopped before its end, at aws.hours={job.hours:g}."


def _roles_to_spread(work: Work) -> int:
    if isinstance(config := work.config, RunConfig):
        return max(config.collect.actors, config.learner.count)
    return (config.generate.actors or demands.PLANNERS) if isinstance(config, GenerateRun) else 1
