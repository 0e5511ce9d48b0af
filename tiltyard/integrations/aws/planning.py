"""`tiltyard aws plan`: a recipe as a state machine, with its permissions and its cost."""

import json
import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.plugins import load_plugin, manifests
from tiltyard.integrations.aws import hyperparameters, iam, plan_files
from tiltyard.integrations.aws.config import AwsConfig, ResourceNames
from tiltyard.integrations.aws.instances import (
    PRICES,
    ReferenceRun,
    SizedJob,
    StageEstimate,
    estimate_stages,
    read_prices,
    size_evaluation_job,
    size_training_job,
    sizing_warnings,
)
from tiltyard.integrations.aws.project import Project
from tiltyard.integrations.aws.state_machine import Job, StateMachine
from tiltyard.loop.local import Globals
from tiltyard.runs import approvals
from tiltyard.runs.approvals import programs_in_origin
from tiltyard.runs.files import to_json
from tiltyard.runs.store import list_entries
from tiltyard.runs.targets import Target
from tiltyard.training.keys import Keys, Overrides, nest, read_overrides
from tiltyard.training.recipe import Recipe, read_recipe_source


def make_plan(
    source: str,
    overrides: Overrides,
    out: str,
    *,
    earlier_run: str | None,
    prices: str | None,
    budget: float,
) -> dict[str, Any]:
    """Write a plan into `out`, and return what its plan.json holds.

    An earlier plan in that folder is replaced, except for its price table.
    """
    folder = _check_folder(out)
    if not 0 <= budget < math.inf:
        raise BadInput("--budget is a month's, in dollars: 0 or more.")
    own_table = folder / plan_files.PRICE_TABLE
    table = read_prices(Path(prices or (own_table if own_table.exists() else PRICES)).expanduser())
    (stem, recipe), keys = read_recipe_source(source), read_overrides(overrides)
    # What its jobs train will then open on this machine.
    approvals.remember(programs_in_origin({"overrides": recipe.keys | keys}))
    aws = AwsConfig.read(nest(recipe.keys, keys).get("aws", {}), "aws")
    reference = ReferenceRun.open(earlier_run) if earlier_run else None
    with Globals().in_use():
        stages = estimate_stages(recipe.with_overrides(keys))
    for config in filter(None, (manifest.red_team for manifest in manifests())):
        load_plugin(config).read(aws.redteam, "aws.redteam")
    sized_jobs = [size_training_job(stage, aws, table, reference) for stage in stages]
    evaluation = size_evaluation_job(stages[-1], aws, table)
    rules_versions = (stage.estimate.rules_version for stage in reversed(stages))
    names = ResourceNames.of(aws.with_defaults(stem), next(filter(None, rules_versions), None))
    project = _new_project(aws)
    jobs = list(_jobs(recipe, keys, stages, sized_jobs, project))
    targets = {stage.name: found for stage in stages if (found := _targets(stage))}
    with tempfile.TemporaryDirectory() as scratch:
        archive, key = Path(scratch, plan_files.ARCHIVE), None
        if project.files:
            key = f"{names.folder}/data/{project.pack(archive)}/{archive.name}"
        machine = StateMachine(names, key, jobs, _evaluation_job(evaluation, aws), targets)
        summary = {
            "format": plan_files.FORMAT,
            "names": asdict(names),
            "given_roles": [role for role in (aws.job_role, aws.states_role) if role],
            "project": key,
            "files": sorted(project.files),
            "targets": sum(map(len, targets.values())),
            "estimate": _estimate([*sized_jobs, evaluation], budget),
            "warnings": list(_warnings(recipe.keys | keys, stages, sized_jobs, reference)),
        }
        documents = {
            plan_files.DEFINITION: machine.definition(),
            plan_files.STATES_POLICY: iam.state_machine_policy(names),
            plan_files.JOB_POLICY: iam.job_policy(names, project.addresses),
        }
        summary["digests"] = {name: plan_files.digest_of(doc) for name, doc in documents.items()}
        documents[plan_files.PLAN] = summary
        _write(folder, documents, archive, has_own_prices=prices is not None)
    return summary


def _check_folder(out: str) -> Path:
    if "://" in out:
        raise BadInput(f"A plan goes into a folder, not {out}. `aws run` uploads what jobs need.")
    folder = Path(out).expanduser()
    inside = list_entries(folder) - {plan_files.PRICE_TABLE}
    if inside and plan_files.PLAN not in inside:
        raise BadInput(f"{out} holds something else. Give a new folder, or an earlier plan's.")
    if inside and (edited := plan_files.PlanFiles.open(out).edited_documents()):
        raise BadInput(
            f"Planning again would lose your edits to {folder / edited[0]}. Move it away, plan, "
            "and make them again."
        )
    return folder


def _new_project(aws: AwsConfig) -> Project:
    if missing := [path for path in aws.include if not Path(path).exists()]:
        raise BadInput(f"aws.include: there is no {missing[0]}.")
    (project := Project()).include({"aws.include": aws.include})
    return project


def _jobs(
    recipe: Recipe,
    keys: Keys,
    stages: Sequence[StageEstimate],
    sized_jobs: Sequence[SizedJob],
    project: Project,
) -> Iterator[Job]:
    # The user's recipe travels as a file, and the overrides as hyperparameters.
    for stage in stages:
        project.include(dict(stage.estimate.side_files))
    own, overrides = (project.include(_without_aws_keys(layer)) for layer in (recipe.own, keys))
    source = recipe.shipped_name
    if own or not source:
        source = project.add_recipe(({"extend": source} if source else {}) | own)
    if folders := list(dict.fromkeys(path for stage in stages for path in stage.code_folders)):
        overrides |= project.include({"python_path": folders})
    is_staged = bool(recipe.with_overrides(keys).stage_names())
    for job in sized_jobs:
        prefix = f"stages.{job.name}." if is_staged else ""
        overrides |= {prefix + key: value for key, value in job.keys.items()}
    for job in sized_jobs:
        arguments = {"recipe": source, "stage": is_staged and job.name, "local": job.config.local}
        given = {key: value for key, value in arguments.items() if value} | overrides
        yield Job(job.name, job.instance.instance, job.config, hyperparameters.write(given))


def _without_aws_keys(keys: Keys) -> Keys:
    # A stage's own `aws.*` stay, since they may be all that names it.
    return {key: value for key, value in keys.items() if not key.startswith("aws.")}


def _evaluation_job(job: SizedJob, aws: AwsConfig) -> Job:
    given = {f"aws.redteam.{key}": json.dumps(value) for key, value in aws.redteam.items()}
    given["aws.threshold"] = str(aws.threshold)
    return Job(job.name, job.instance.instance, job.config, given)


def _targets(stage: StageEstimate) -> dict[str, Target]:
    targets = getattr(stage.estimate.config, "targets", {})
    return {name: target for name, target in targets.items() if target}


def _estimate(jobs: Sequence[SizedJob], budget: float) -> dict[str, Any]:
    rows = [job.row() for job in jobs]
    dollars = sum(row["dollars"] for row in rows)
    return {
        "jobs": rows,
        "hours": sum(row["hours"] for row in rows),
        "dollars": dollars,
        "budget": budget,
        "runs_a_month": math.floor(budget / dollars) if dollars else None,
    }


def _warnings(
    keys: Keys,
    stages: Sequence[StageEstimate],
    sized_jobs: Sequence[SizedJob],
    reference: ReferenceRun | None,
) -> Iterator[str]:
    for job, stage in zip(sized_jobs, stages, strict=True):
        yield from sizing_warnings(job, stage)
        for name in sorted(_targets(stage).keys() - map(str.lower, stage.estimate.metrics)):
            hint = suggest(name, stage.estimate.metrics)
            yield f"{stage.name} measures no {name}, so the gate will refuse it.{hint}"
    unlike = [stage.name for stage in stages if reference and not reference.similar_stage(stage)]
    if unlike:
        yield f"--from has no stage with the policy, model and game of {', '.join(unlike)}."
    if not any(map(_targets, stages)):
        yield "With no targets the gate passes any score. Give one: targets.mean_return.min=N"
    if keys.get("env.kwargs.command") and not keys.get("aws.include"):
        yield "The jobs get the game's program alone. Give any file that it reads as aws.include."
    if keys.get("families.store"):
        yield "The jobs read a copy of families.store, so yours gets no new adapter."


def _write(folder: Path, documents: dict[str, Any], archive: Path, *, has_own_prices: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / archive.name).unlink(missing_ok=True)
    if archive.exists():
        shutil.move(archive, folder)
    if not (has_own_prices or (folder / plan_files.PRICE_TABLE).exists()):
        shutil.copyfile(PRICES, folder / plan_files.PRICE_TABLE)
    for name, document in documents.items():
        (folder / name).write_text(to_json(document, indent=2), "utf-8")
