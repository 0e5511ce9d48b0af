"""What the image does as a training job: a whole recipe, or one stage of it."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, Stopped
from tiltyard.integrations.aws import hosts, hyperparameters
from tiltyard.integrations.aws.container import PROJECT, TrainingContainer, unpack
from tiltyard.runs.approval_gate import approve, approve_own
from tiltyard.runs.disk import LOCK
from tiltyard.runs.folder import RunFolder
from tiltyard.training.keys import Keys
from tiltyard.training.recipe import read_recipe_source
from tiltyard.training.train import train

# The key that each channel gives, unless a hyperparameter does.
CHANNELS = {
    **dict.fromkeys(("data", "train", "training"), "task.data"),
    **dict.fromkeys(("eval", "validation"), "task.eval_data"),
    "model": "policy.model",
    "lore": "lore.store",
    "rules": "rules.file",
    "init": "init",
}


class JobArguments(Section):
    """The hyperparameters that are not overrides of the recipe."""

    recipe: str
    stage: str | None = None
    local: bool = False


def run_training_job(container: TrainingContainer) -> None:
    """Train as the job's hyperparameters say, or join the first host if this is another."""
    with container.reporting_failure():
        host, all_hosts = container.hosts
        container.check_gpus()
        container.enter_project(container.channels.get(PROJECT))
        keys = hyperparameters.read(container.hyperparameters)
        arguments = JobArguments.read(
            {key: keys.pop(key) for key in JobArguments.key_names() if key in keys}, ""
        )
        if host != all_hosts[0]:
            _from_channels(container, skipped={"init"})  # Its roles may need the model's folder.
            return hosts.run_worker(all_hosts)
        if arguments.local and len(all_hosts) > 1:
            raise BadInput(f"local=true would leave all hosts idle but {host}.")
        run = container.checkpoints / "run"
        keys = _prepare(container, arguments, keys, run)
        _approve_inputs(read_recipe_source(arguments.recipe)[1].keys | keys, run)
        try:
            with hosts.cluster_head(all_hosts) if len(all_hosts) > 1 else nullcontext():
                _train(arguments, keys, run)
        except Stopped:
            _save_model(run, container.model)  # SageMaker keeps a stopped job's model too.
            raise
        return _save_model(run, container.model)


def _prepare(container: TrainingContainer, arguments: JobArguments, keys: Keys, run: Path) -> Keys:
    """Restore what an earlier attempt has left, and add the channels' keys to `keys`."""
    _drop_partial_files(run)
    stages = read_recipe_source(arguments.recipe)[1].with_overrides(keys).stage_names()
    if arguments.stage and not stages:
        raise BadInput(f"{arguments.recipe} has no stages: leave out stage={arguments.stage}.")
    if arguments.stage in stages[1:] and "init" in container.channels:
        _restore_earlier_stages(
            container.channels["init"], stages[: stages.index(arguments.stage)], run
        )
        return _from_channels(container, skipped={"init"}) | keys
    return _from_channels(container, skipped=set()) | keys


def _approve_inputs(keys: Keys, run: Path) -> None:
    """Approve the runs that the job is given. The plan has named them, and a container is new."""
    approve_own(RunFolder(run))
    for key, source in keys.items():
        if key.endswith(("init", "policy.teacher", "compare.run")) and isinstance(source, str):
            with suppress(BadInput):  # It is no run, and whatever reads it will say so.
                approve(source)


def _from_channels(container: TrainingContainer, skipped: set[str]) -> Keys:
    keys: Keys = {}
    for name in sorted(container.channels.keys() - {*CHANNELS, PROJECT}):
        print(f"The channel {name} gives no key. A key may name its path.", flush=True)
    for name in sorted(container.channels.keys() & CHANNELS.keys() - skipped):
        if CHANNELS[name] in keys:
            raise BadInput(f"Two channels give {CHANNELS[name]}: leave out {name}.")
        keys[CHANNELS[name]] = str(container.channel_path(name))
    return keys


def _train(arguments: JobArguments, keys: Keys, run: Path) -> None:
    folder = RunFolder(run)
    if arguments.stage is None:
        train(arguments.recipe, keys, out=run, local=arguments.local, resume=folder.has_begun())
        return
    from tiltyard.training.console import Console  # The next two import torch.
    from tiltyard.training.launch import Site
    from tiltyard.training.pipeline import make_pipeline

    with folder.claim(resume=folder.has_begun()), ExitStack() as lasting:
        pipeline = make_pipeline(read_recipe_source(arguments.recipe)[1].with_overrides(keys))
        site = Site(local=arguments.local, lasting=lasting)
        pipeline.run(folder, Console(quiet=False), site, only=arguments.stage)


def _save_model(run: Path, model: Path) -> None:
    """Copy the run into the model's folder, with only the newest of its last checkpoints."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        lasts = sorted(name for name in names if re.fullmatch(r"last-\d+", name))
        markers = [name for name in names if ".sagemaker-upload" in name]  # They come and go.
        return [LOCK, *markers, *(lasts[:-1] if Path(folder).name == "checkpoints" else ())]

    if run.is_dir():
        shutil.copytree(run, model, ignore=ignored, dirs_exist_ok=True)


def _drop_partial_files(run: Path) -> None:
    """Remove what an interruption has left incomplete. SageMaker syncs files one by one."""
    if not ((run / "config.yaml").exists() and (run / "run.json").exists()):
        shutil.rmtree(run, ignore_errors=True)
        return
    folder = RunFolder(run)
    for name in folder.checkpoints.drop_damaged():
        print(f"The checkpoint {name} was not whole when the job was interrupted.", flush=True)
    if any(folder.metrics) and not folder.checkpoints.paths("last"):
        shutil.rmtree(run, ignore_errors=True)
    elif stages := folder.stage_names():
        for name in (*stages, "baseline"):
            _drop_partial_files(run / name)


def _restore_earlier_stages(channel: Path, earlier: Sequence[str], run: Path) -> None:
    """Copy the `earlier` stages into the run, and drop whatever was built on other ones.

    Otherwise the gate would judge the new stages, and pass a model that came from the old.
    """
    digest_file = run.with_name("taken-over")
    with tempfile.TemporaryDirectory() as scratch:
        given = RunFolder(unpack(channel, Path(scratch)))
        digest = _digest([given.stage(name) for name in earlier])
        if run.exists() and not (digest_file.exists() and digest_file.read_text() == digest):
            print("The stages before have changed, so this one starts again.", flush=True)
            shutil.rmtree(run, ignore_errors=True)
        digest_file.parent.mkdir(exist_ok=True)
        digest_file.write_text(digest)
        shutil.copytree(scratch, run, dirs_exist_ok=True)


def _digest(stages: Sequence[RunFolder]) -> str:
    """Return a digest of what the stages hand on: weights, trajectories or a data set."""
    digest = hashlib.sha256()
    for stage in stages:
        status = stage.read_status()
        if "stage" in status:
            digest.update(json.dumps([status.get("made"), status.get("version")]).encode())
        for path in (stage.checkpoints.paths("best") or stage.checkpoints.paths("last"))[-1:]:
            digest.update((path / "weights.safetensors").read_bytes())
    return digest.hexdigest()
