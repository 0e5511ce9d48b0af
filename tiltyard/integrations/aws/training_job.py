"""What the image does as a training job: a whole recipe, or one stage of it."""

import re
import shutil
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, Stopped
from tiltyard.integrations.aws import hosts, hyperparameters, restoring
from tiltyard.integrations.aws.container import PROJECT, TrainingContainer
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


class Orders(Section):
    """The hyperparameters that are no overrides."""

    recipe: str
    stage: str | None = None
    local: bool = False


def run_training_job(container: TrainingContainer) -> None:
    with container.reporting():
        own, every = container.hosts
        container.check_gpus()
        container.enter_project(container.channels.get(PROJECT))
        keys = hyperparameters.read(container.hyperparameters)
        orders = Orders.read({key: keys.pop(key) for key in Orders.key_names() if key in keys}, "")
        if own != every[0]:
            _from_channels(container, skipped={"init"})  # its roles may need the model's folder
            return hosts.run_worker(every)
        if orders.local and len(every) > 1:
            raise BadInput(f"local=true would leave all hosts idle but {own}.")
        run = container.checkpoints / "run"
        keys = _prepare(container, orders, keys, run)
        _approve_inputs(read_recipe_source(orders.recipe)[1].keys | keys, run)
        try:
            with hosts.cluster_head(every) if len(every) > 1 else nullcontext():
                _train(orders, keys, run)
        except Stopped:
            _hand_in(run, container.model)  # SageMaker keeps a stopped job's model too
            raise
        return _hand_in(run, container.model)


def _prepare(container: TrainingContainer, orders: Orders, keys: Keys, run: Path) -> Keys:
    """What an earlier attempt has left, and what the channels bring."""
    restoring.drop_what_is_torn(run)
    stages = read_recipe_source(orders.recipe)[1].with_overrides(keys).stage_names()
    if orders.stage and not stages:
        raise BadInput(f"{orders.recipe} has no stages: leave out stage={orders.stage}.")
    if orders.stage in stages[1:] and "init" in container.channels:
        restoring.take_over(container.channels["init"], stages[: stages.index(orders.stage)], run)
        return _from_channels(container, skipped={"init"}) | keys
    return _from_channels(container, skipped=set()) | keys


def _approve_inputs(keys: Keys, run: Path) -> None:
    """A container remembers nothing, and the user's plan has named each run that it is given."""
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
        keys[CHANNELS[name]] = str(container.opened(name))
    return keys


def _train(orders: Orders, keys: Keys, run: Path) -> None:
    folder = RunFolder(run)
    if orders.stage is None:
        train(orders.recipe, keys, out=run, local=orders.local, resume=folder.has_begun())
        return
    from tiltyard.training.console import Console  # the next two bring in torch
    from tiltyard.training.pipeline import make_pipeline
    from tiltyard.training.site import Site

    with folder.claim(resume=folder.has_begun()), ExitStack() as lasting:
        pipeline = make_pipeline(read_recipe_source(orders.recipe)[1].with_overrides(keys))
        site = Site(local=orders.local, lasting=lasting)
        pipeline.run(folder, Console(quiet=False), site, only=orders.stage)


def _hand_in(run: Path, model: Path) -> None:
    """The model is the run's folder, with only the newest of its last checkpoints."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        lasts = sorted(name for name in names if re.fullmatch(r"last-\d+", name))
        markers = [name for name in names if ".sagemaker-upload" in name]  # they come and go
        return [LOCK, *markers, *(lasts[:-1] if Path(folder).name == "checkpoints" else ())]

    if run.is_dir():
        shutil.copytree(run, model, ignore=left_out, dirs_exist_ok=True)
