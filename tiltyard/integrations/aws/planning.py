"""`tiltyard aws plan`: a recipe as a state machine, with its permissions, files and cost."""

import hashlib
import io
import json
import math
import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tiltyard.core.errors import BadInput, suggest
from tiltyard.core.plugins import declared, declared_table, load_plugin, manifests
from tiltyard.core.text_files import to_yaml
from tiltyard.integrations.aws import instances, plan, state_machine
from tiltyard.integrations.aws.container import PROJECT, ROOT
from tiltyard.integrations.aws.instances import SizedJob, StageEstimate
from tiltyard.integrations.aws.plan import AwsConfig, PlanFiles, ResourceNames
from tiltyard.integrations.aws.state_machine import Job, StateMachine
from tiltyard.integrations.aws.training_job import write_hyperparameters
from tiltyard.loop.local import Globals
from tiltyard.runs import approvals
from tiltyard.runs.approvals import programs_in_origin
from tiltyard.runs.files import to_json
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import OUTSIDE, RLLIB_PREFIX, without_passwords
from tiltyard.runs.store import list_entries, parse_address
from tiltyard.runs.targets import Target
from tiltyard.training.keys import TEXTS, Keys, Overrides, nest, read_overrides
from tiltyard.training.recipe import Recipe, read_recipe_source

MAX_FILES, MAX_BYTES = 20_000, 20 * 10**9
_RECIPE = ".tiltyard/recipe.yaml"
_IMAGE_FOLDERS = ("/bin/", "/dev/", "/proc/", "/sys/", "/usr/", f"{sys.prefix}/")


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
    own_table = folder / plan.PRICE_TABLE
    default_table = own_table if own_table.exists() else instances.PRICES
    table = instances.read_prices(Path(prices or default_table).expanduser())
    (stem, recipe), keys = read_recipe_source(source), read_overrides(overrides)
    # What its jobs train will then open on this machine.
    approvals.remember(programs_in_origin({"overrides": recipe.keys | keys}))
    aws = AwsConfig.read(nest(recipe.keys, keys).get("aws", {}), "aws")
    timed = instances.timed_stages(earlier_run) if earlier_run else {}
    with Globals().in_use():
        stages = instances.estimate_stages(recipe.with_overrides(keys))
    for config in filter(None, (manifest.red_team for manifest in manifests())):
        load_plugin(config).read(aws.redteam, "aws.redteam")
    sized_jobs = [instances.size_training_job(stage, aws, table, timed) for stage in stages]
    evaluation = instances.size_evaluation_job(stages[-1], aws, table)
    rules_versions = (stage.estimate.rules_version for stage in reversed(stages))
    names = ResourceNames.of(aws.with_defaults(stem), next(filter(None, rules_versions), None))
    project = Project(aws.include)
    jobs = list(_jobs(recipe, keys, stages, sized_jobs, project))
    targets = {stage.name: _targets(stage) for stage in stages if _targets(stage)}
    with tempfile.TemporaryDirectory() as scratch:
        archive, key = Path(scratch, plan.ARCHIVE), None
        if project.files:
            key = f"{names.folder}/data/{project.pack(archive)}/{archive.name}"
        machine = StateMachine(names, key, jobs, _evaluation_job(evaluation, aws), targets)
        summary = {
            "format": plan.FORMAT,
            "names": asdict(names),
            "given_roles": [role for role in (aws.job_role, aws.states_role) if role],
            "project": key,
            "files": sorted(project.files),
            "targets": sum(map(len, targets.values())),
            "estimate": _estimate([*sized_jobs, evaluation], budget),
            "warnings": list(_warnings(recipe.keys | keys, stages, sized_jobs, timed)),
        }
        documents = {
            plan.DEFINITION: machine.definition(),
            plan.STATES_POLICY: state_machine.state_machine_policy(names),
            plan.JOB_POLICY: state_machine.job_policy(names, project.addresses),
        }
        summary["digests"] = {name: plan.digest_of(doc) for name, doc in documents.items()}
        documents[plan.PLAN] = summary
        _write(folder, documents, archive, has_own_prices=prices is not None)
    return summary


def _check_folder(out: str) -> Path:
    if "://" in out:
        raise BadInput(f"A plan goes into a folder, not {out}. `aws run` uploads what jobs need.")
    folder = Path(out).expanduser()
    inside = list_entries(folder) - {plan.PRICE_TABLE}
    if inside and plan.PLAN not in inside:
        raise BadInput(f"{out} holds something else. Give a new folder, or an earlier plan's.")
    if inside and (edited := PlanFiles.open(out).edited_documents()):
        raise BadInput(
            f"Planning again would lose your edits to {folder / edited[0]}. Move it away, plan, "
            "and make them again."
        )
    return folder


class Project:
    """The files for a job. They mirror the current folder, with the rest below `OUTSIDE`."""

    def __init__(self, included: Sequence[str] = ()) -> None:
        if missing := [path for path in included if not Path(path).exists()]:
            raise BadInput(f"aws.include: there is no {missing[0]}.")
        self.addresses: set[str] = set()  # The jobs read each BUCKET/KEY for themselves.
        self.files: dict[str, Path | bytes] = {}
        self.size = 0
        self._base = Path.cwd().resolve()
        self.include({"aws.include": included})

    def include(self, keys: Keys) -> Keys:
        """Add the files that `keys` name, and return the keys with the paths that a job has."""
        return {key: self._include_value(key, value) for key, value in keys.items()}

    def add_recipe(self, keys: Keys) -> str:
        """Add a recipe file with these keys, and return its path in the job."""
        self.files[_RECIPE] = to_yaml(keys).encode()
        return _RECIPE

    def _include_value(self, key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._include_value(key, item) for item in value]
        if isinstance(value, dict) and key.endswith("task.reward"):  # A name may be a folder.
            return {self._include_value(key, name): weight for name, weight in value.items()}
        if isinstance(value, dict):
            return {name: self._include_value(key, item) for name, item in value.items()}
        if not isinstance(value, str) or key.endswith(TEXTS):
            return value
        if without_passwords(value) != value:
            raise BadInput(f"{key} has a password, which the plan would keep. Give files instead.")
        if value.startswith(f"{RLLIB_PREFIX}/"):
            return RLLIB_PREFIX + self._include_value(key, value.removeprefix(RLLIB_PREFIX))
        if value.lower().startswith("s3://"):
            self.addresses.add(parse_address(value)[0])
        is_path = value.startswith("/") and value.strip("/")
        return self._include_path(key, value) if is_path else value

    def _include_path(self, key: str, text: str) -> str:
        path = Path(os.path.normpath(text))
        is_outside = not path.is_relative_to(self._base)
        if is_outside and (text.startswith(_IMAGE_FOLDERS) or not os.path.exists(path)):  # noqa: PTH110
            return text
        for file in _files_in(path, ".py" if key.endswith("python_path") else ""):
            if (name := self._name_of(file)) not in self.files:
                self.files[name] = file
                self.size += file.stat().st_size
            if len(self.files) > MAX_FILES or self.size > MAX_BYTES:
                raise BadInput(
                    f"With {key}={text} a job would get over {MAX_FILES:,} files or "
                    f"{MAX_BYTES // 10**9} GB. Name a smaller folder, or build it into the image."
                )
        return os.path.normpath(f"{ROOT}/{PROJECT}/{self._name_of(path)}")

    def _name_of(self, path: Path) -> str:
        if path.is_relative_to(self._base):
            return path.relative_to(self._base).as_posix()
        return f"{OUTSIDE}{path}"

    def pack(self, path: Path) -> str:
        """Write the archive, and return a digest that only the files' names and contents change.

        It is an archive because S3 would forget which files are executable.
        """
        with tarfile.open(path, "w") as archive:
            for name, source in sorted(self.files.items()):
                entry = tarfile.TarInfo(name)
                is_file = isinstance(source, Path)
                entry.mode = 0o755 if is_file and os.access(source, os.X_OK) else 0o644
                with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
                    entry.size = file.seek(0, os.SEEK_END)
                    file.seek(0)
                    archive.addfile(entry, file)
        with path.open("rb") as packed:
            return hashlib.file_digest(packed, "sha256").hexdigest()[:16]


def _files_in(path: Path, suffix: str) -> Iterator[Path]:
    """Yield the files below `path`, but no hidden ones (which may be keys), venvs or plans."""
    if path.is_file():
        yield path
    seen = set()  # Links may lead round in a circle.
    for folder, subfolders, names in os.walk(path, followlinks=True):
        is_venv = "pyvenv.cfg" in names or "conda-meta" in subfolders
        is_plan = plan.PLAN in names and plan.DEFINITION in names
        if is_venv or is_plan or os.path.realpath(folder) in seen:
            subfolders.clear()
            continue
        seen.add(os.path.realpath(folder))
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith((".", "__pycache__"))
        )
        wanted = (name for name in names if name.endswith(suffix) and not name.startswith("."))
        yield from filter(Path.is_file, map(Path(folder).joinpath, wanted))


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
        job_keys = {key: value for key, value in arguments.items() if value} | overrides
        yield Job(job.name, job.instance.instance, job.config, write_hyperparameters(job_keys))


def _without_aws_keys(keys: Keys) -> Keys:
    # A stage's own `aws.*` stay, since they may be all that names it.
    return {key: value for key, value in keys.items() if not key.startswith("aws.")}


def _evaluation_job(job: SizedJob, aws: AwsConfig) -> Job:
    arguments = {f"aws.redteam.{key}": json.dumps(value) for key, value in aws.redteam.items()}
    arguments["aws.threshold"] = str(aws.threshold)
    return Job(job.name, job.instance.instance, job.config, arguments)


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
    timed: Mapping[str, RunFolder],
) -> Iterator[str]:
    for job, stage in zip(sized_jobs, stages, strict=True):
        used, instance, config = job.demand.gpus, job.instance, job.config
        if used < instance.gpus:
            yield f"{job.name} uses {used} of the {instance.gpus} GPUs of {instance.instance}."
        if not job.keys and (roles := stage.estimate.parallel_roles) < config.hosts:
            yield f"{job.name} has work for {roles} of its {config.hosts} hosts."
        if job.duration.seconds > config.hours * 3600:
            yield f"{job.name} may be stopped before its end, at aws.hours={config.hours:g}."
        measured = list(map(str.lower, stage.estimate.metrics))
        logged = tuple(f"{name}/" for name in measured if name.startswith("reward/"))
        for name in sorted(_targets(stage).keys() - measured):
            if not name.startswith(logged):  # A reward may log more below its own metric.
                hint = suggest(name, stage.estimate.metrics)
                yield f"{stage.name} measures no {name}, so the gate will refuse it.{hint}"
    unlike = [stage.name for stage in stages if timed and not stage.similar_stage(timed)]
    if unlike:
        yield f"--from has no stage with the policy, model and game of {', '.join(unlike)}."
    if not any(map(_targets, stages)):
        yield "With no targets the gate passes any score. Give one: targets.mean_return.min=N"
    if any(map(keys.get, declared("commands"))) and not keys.get("aws.include"):
        yield "The jobs get the game's program alone. Give any file that it reads as aws.include."
    yield from (text for key, text in declared_table("job_warnings").items() if keys.get(key))


def _write(folder: Path, documents: dict[str, Any], archive: Path, *, has_own_prices: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / archive.name).unlink(missing_ok=True)
    if archive.exists():
        shutil.move(archive, folder)
    if not (has_own_prices or (folder / plan.PRICE_TABLE).exists()):
        shutil.copyfile(instances.PRICES, folder / plan.PRICE_TABLE)
    for name, document in documents.items():
        (folder / name).write_text(to_json(document, indent=2), "utf-8")
