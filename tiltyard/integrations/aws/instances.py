"""Sizes a plan's jobs: the instance for each from the price table, its hours and its cost."""

import math
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from tiltyard.core.config import Section, describe_problem
from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.references import import_folder
from tiltyard.core.tables import Row, read_table
from tiltyard.integrations.aws.evaluation_job import ONLY_STAGE
from tiltyard.integrations.aws.plan import AwsConfig, JobConfig
from tiltyard.integrations.aws.state_machine import EVALUATE
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys, nest
from tiltyard.training.pipeline import estimate_run, make_pipeline
from tiltyard.training.recipe import Recipe
from tiltyard.workloads.estimate import Demand, Duration, Estimate, Host

PRICES = Path(__file__).with_name("prices.csv")
_USABLE = 0.9  # The system and SageMaker's agents take the rest of an instance's memory.
_STARTING_HOURS = 0.1  # A job is paid for while it fetches its image and data.
_EVALUATING_HOURS = 0.15  # This is a guess, and includes the red team.


class Instance(Section):
    """An instance type, as one row of the price table gives it."""

    instance: str = Field(pattern=r"^ml\.[a-z0-9-]+\.[a-z0-9]+$")
    dollars_per_hour: float = Field(ge=0)
    cpus: int = Field(ge=1)
    memory_gib: float = Field(gt=0)
    gpus: int = Field(0, ge=0)
    gpu_memory_gb: float = Field(0, ge=0)  # of each
    processing: bool = True  # whether a processing job can have it

    def shortage(self, demand: Demand) -> str | None:
        """Describe the first thing that a job needs and this instance lacks, if any."""
        memory = _USABLE * self.memory_gib * 2**30
        for needed, available, what in (
            (demand.gpus, self.gpus, "GPUs"),
            (demand.gpu_memory / 1e9, self.gpu_memory_gb, "GB on each GPU"),
            (demand.memory / 1e9, memory / 1e9, "GB of memory"),
            (demand.cpus, self.cpus, "CPUs"),
        ):
            if needed > available:
                return f"needs {needed:,.4g} {what}, and {self.instance} has {available:,.4g}"
        return None


Prices = Mapping[str, Instance]


def read_prices(path: Path) -> Prices:
    """Read a price table, by instance type."""
    prices: dict[str, Instance] = {}
    for row in read_table(path, Instance.key_names()):
        entry = _instance(row)
        if prices.setdefault(entry.instance, entry) != entry:
            raise BadInput(f"{row.place}, gives {entry.instance} again, and differently.")
    return prices


def _instance(row: Row) -> Instance:
    cells = {name.lower().replace(" ", "_"): cell for name, cell in row.values.items()}
    texts = {name: _plain(cells.get(name)) for name in Instance.key_names()}
    for name, text in texts.items():
        # No instance costs a thousand dollars an hour, so only a price is beyond doubt.
        if name != "dollars_per_hour" and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
            raise BadInput(f"{row.place}: {cells[name]} could be two numbers. Drop its separator.")
    try:
        return Instance.model_validate({name: text for name, text in texts.items() if text})
    except ValidationError as error:
        problem = describe_problem(error, "").partition(": give ")[0].rstrip(".")
        raise BadInput(f"{row.place}: {problem}.") from None


def _plain(cell: object) -> str:
    # A spreadsheet writes a price with its sign, and in much of the world with a comma.
    return "" if cell is None else str(cell).strip().strip("$").strip().lower().replace(",", ".")


def _choose_instance(
    prices: Prices, named: str | None, demand_on: Callable[[Instance], Demand], job: str
) -> Instance:
    """Return the named instance, or the cheapest that fits, with a core per role if possible."""
    by_price = sorted(prices.values(), key=lambda row: row.dollars_per_hour)
    fitting = [row for row in by_price if not row.shortage(demand_on(row))]
    enough_cpus = [row for row in fitting if row.cpus >= demand_on(row).busy_cpus]
    best = enough_cpus[0] if enough_cpus else max(fitting, key=lambda row: row.cpus, default=None)
    if named is None and best:
        return best
    if named is not None and named not in prices:
        raise BadInput(f"The price table has no {named} for {job}.{suggest(named, prices)}")
    if not by_price:
        raise BadInput(f"The price table has no instance for {job}.")
    instance = prices[named] if named else by_price[-1]
    if shortage := instance.shortage(demand_on(instance)):
        advice = f"{best.instance} would do." if best else "Nothing in the price table would do."
        raise BadInput(f"{job[0].upper()}{job[1:]} {shortage}. {advice}")
    return instance


@dataclass(frozen=True)
class StageEstimate:
    """One stage of a recipe, with its workload's estimate of what it needs."""

    name: str
    keys: Keys  # as the recipe and the overrides give them
    estimate: Estimate

    @property
    def code_folders(self) -> list[str]:
        """The folders in which the user's own modules were found."""
        config = self.estimate.config
        return [*config.python_path, *filter(None, map(import_folder, config.references))]

    def similar_stage(self, timed: Mapping[str, RunFolder]) -> RunFolder | None:
        """Return a stage that did the same with the same model, if possible under the same name."""
        alike = [name for name in timed if self.estimate.is_as_fast_as(timed[name].read_config())]
        return timed[self.name if self.name in alike else alike[0]] if alike else None


def estimate_stages(recipe: Recipe) -> list[StageEstimate]:
    """Return each stage's estimate, checked as far as that can be done before any has run."""
    with tempfile.TemporaryDirectory() as scratch:
        unused_folder = RunFolder(Path(scratch, "run"))
        if recipe.stage_names():
            stages = [
                StageEstimate(stage.name, stage.recipe.keys, estimate)
                for stage, estimate in make_pipeline(recipe).estimates(unused_folder)
            ]
        else:
            stages = [StageEstimate(ONLY_STAGE, recipe.keys, estimate_run(recipe, unused_folder))]
    for stage in (stage for stage in stages if not stage.estimate.has_end):
        where = f"In the stage {stage.name}: " if recipe.stage_names() else ""
        raise BadInput(
            f"{where}Nothing would end the job: give stop.steps, stop.updates or the like."
        )
    return stages


def timed_stages(path: str) -> dict[str, RunFolder]:
    """Return the stages of the run that `--from` names, whose speed the estimate goes by."""
    last, run = RunFolder.existing(path), RunFolder(path)
    stages = {name: run.stage(name) for name in run.stage_names()} or {last.path.name: last}
    timed = {name: stage for name, stage in stages.items() if stage.read_status().get("steps")}
    if not timed:
        raise BadInput(f"--from {path} has made no update yet, so it has no speed.")
    return timed


@dataclass(frozen=True)
class SizedJob:
    """A job, with the instance that was chosen for it."""

    name: str
    config: JobConfig
    instance: Instance
    demand: Demand
    duration: Duration
    keys: Keys = field(default_factory=dict)  # The plan adds these overrides.

    @property
    def hours(self) -> float:
        """The hours that will be paid for."""
        needed = self.duration.seconds / 3600
        return _STARTING_HOURS + (needed if math.isfinite(needed) else self.config.hours)

    def row(self) -> dict[str, Any]:
        """Return the job's row in the plan's estimate."""
        return {
            "name": self.name,
            "instance": self.instance.instance,
            "hosts": self.config.hosts,
            "memory_gb": round(self.demand.memory / 1e9, 1),
            "gpus": self.demand.gpus,
            "gpu_memory_gb": round(self.demand.gpu_memory / 1e9, 1),
            "hours": self.hours,
            "basis": self.duration.basis,
            "dollars": self.hours * self.config.hosts * self.instance.dollars_per_hour,
        }


def size_training_job(
    stage: StageEstimate, aws: AwsConfig, prices: Prices, timed: Mapping[str, RunFolder]
) -> SizedJob:
    """Choose the instance of a stage's training job, and spread the stage over its GPUs."""
    job, label, keys = _job_config(stage, aws), f"the stage {stage.name}", dict[str, int]()
    estimate = stage.estimate

    def demand_on(instance: Instance) -> Demand:
        host = Host(instance.cpus, instance.gpus, is_named=job.instance is not None)
        return estimate.training_demand(job.hosts, host)

    instance = _choose_instance(prices, job.instance, demand_on, label)
    is_spread_by_user = {"learner.count", "collect.actors"} & stage.keys.keys()
    if demand_on(instance).gpus and not job.local and not is_spread_by_user:
        estimate, keys = estimate.spread(instance.gpus * job.hosts)
    demand = demand_on(instance)
    if shortage := instance.shortage(demand):
        raise BadInput(f"On all its GPUs {label} {shortage}. Give it a learner.count.")
    duration = estimate.duration(demand.gpus * job.hosts, stage.similar_stage(timed))
    return SizedJob(stage.name, job, instance, demand, duration, keys)


def size_evaluation_job(last: StageEstimate, aws: AwsConfig, prices: Prices) -> SizedJob:
    """Choose the instance of the processing job that scores the last stage."""

    def demand_on(instance: Instance) -> Demand:
        host = Host(instance.cpus, instance.gpus, is_named=aws.eval_instance is not None)
        return last.estimate.evaluation_demand(host)

    if (named := prices.get(aws.eval_instance or "")) and not named.processing:
        raise BadInput(f"aws.eval_instance: SageMaker has no processing jobs on {named.instance}.")
    usable = {name: row for name, row in prices.items() if row.processing}
    instance = _choose_instance(usable, aws.eval_instance, demand_on, "the evaluation")
    duration = Duration(_EVALUATING_HOURS * 3600, "guessed")
    job = aws.model_copy(update={"hosts": 1})
    return SizedJob(EVALUATE, job, instance, demand_on(instance), duration)


def _job_config(stage: StageEstimate, aws: AwsConfig) -> JobConfig:
    given = nest(stage.keys).get("aws", {})
    own = AwsConfig.read(given, "aws")
    for key in sorted(given.keys() - JobConfig.key_names()):
        if getattr(own, key) != getattr(aws, key):
            raise BadInput(f"aws.{key} is the whole plan's, and not for the stage {stage.name}.")
    if own.local and own.hosts > 1:
        raise BadInput(f"aws.local=true would leave all hosts idle but one, in {stage.name}.")
    return own
