"""What the image does as a training job: a whole recipe, or one stage of it.

The job's keys travel as SageMaker's hyperparameters, each of which is text. Several hosts form one
Ray cluster, with the first as its head.
"""

import hashlib
import ipaddress
import json
import os
import re
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from tiltyard.cluster import private_ray
from tiltyard.core.config import Section
from tiltyard.core.errors import BadInput, RunFailed, Stopped
from tiltyard.core.plugins import declared, declared_table
from tiltyard.core.text_files import parse_yaml
from tiltyard.integrations.aws.container import PROJECT, TrainingContainer, unpack
from tiltyard.runs.approval_gate import approve, approve_own
from tiltyard.runs.disk import LOCK
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import relocate_paths
from tiltyard.training.keys import Keys, read_overrides
from tiltyard.training.recipe import read_recipe_source
from tiltyard.training.recipe_yaml import Text
from tiltyard.training.train import train

# The key that each channel gives, unless a hyperparameter does.
CHANNELS = {
    **dict.fromkeys(("data", "train", "training"), "task.data"),
    **dict.fromkeys(("eval", "validation"), "task.eval_data"),
    "model": "policy.model",
    **declared_table("channels"),
    "init": "init",
}
_MAX_COUNT, _MAX_KEY_LENGTH, _MAX_VALUE_LENGTH = 100, 256, 2500
_RESERVED_PREFIXES = ("sagemaker_", "_tuning_")
_PORT_VARIABLE, _DEFAULT_PORT = "RAY_GCS_SERVER_PORT", 6379
JOIN_SECONDS = 1800  # Hosts finish their downloads at different times.
_POLL_SECONDS = 0.5

_T = TypeVar("_T")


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
        keys = read_hyperparameters(container.hyperparameters)
        job_keys = {key: keys.pop(key) for key in JobArguments.key_names() if key in keys}
        arguments = JobArguments.read(job_keys, "")
        if host != all_hosts[0]:
            _from_channels(container, skipped={"init"})  # Its roles may need the model's folder.
            return _run_worker(all_hosts)
        if arguments.local and len(all_hosts) > 1:
            raise BadInput(f"local=true would leave all hosts idle but {host}.")
        run = container.checkpoints / "run"
        _drop_partial_files(run)
        recipe = read_recipe_source(arguments.recipe)[1]
        stages = recipe.with_overrides(keys).stage_names()
        if arguments.stage and not stages:
            raise BadInput(f"{arguments.recipe} has no stages: leave out stage={arguments.stage}.")
        continues = arguments.stage in stages[1:] and "init" in container.channels
        if continues:
            earlier = stages[: stages.index(str(arguments.stage))]
            _restore_earlier_stages(container.channels["init"], earlier, run)
        keys = _from_channels(container, skipped={"init"} if continues else set()) | keys
        _approve_inputs(recipe.keys | keys, run)
        try:
            with _cluster_head(all_hosts) if len(all_hosts) > 1 else nullcontext():
                _train(arguments, keys, run)
        except Stopped:
            _save_model(run, container.model)  # SageMaker keeps a stopped job's model too.
            raise
        return _save_model(run, container.model)


def _approve_inputs(keys: Keys, run: Path) -> None:
    """Approve the runs that the job is given. The plan has named them, and a container is new."""
    approve_own(RunFolder(run))
    for key, source in keys.items():
        if key.endswith(("init", *declared("runs"))) and isinstance(source, str):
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
        unpacked = RunFolder(unpack(channel, Path(scratch)))
        digest = _digest([unpacked.stage(name) for name in earlier])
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


def write_hyperparameters(keys: Keys) -> dict[str, str]:
    """Return the keys as hyperparameters, and refuse what SageMaker would not take."""
    written = {key: _as_text(value) for key, value in keys.items()}
    advice = "Put it in a recipe file."
    if len(written) > _MAX_COUNT:
        raise BadInput(
            f"A job takes {_MAX_COUNT} keys at most. Put the overrides in a recipe file."
        )
    for key, text in written.items():
        if len(key) > _MAX_KEY_LENGTH or len(text) > _MAX_VALUE_LENGTH:
            raise BadInput(f"{key[:80]} is too long for a job's hyperparameter. {advice}")
        if key.endswith(".$"):
            raise BadInput(f"Step Functions would take {key} for a path. {advice}")
    return written


def _as_text(value: object) -> str:
    """Return a value as text. Ambiguous text is quoted, and quoted again as the SDK does."""
    if isinstance(value, Text) or not isinstance(value, str):
        return _as_json(value)
    is_plain = re.fullmatch(r"[A-Za-z/][\w./-]*", value) and value not in ("NaN", "Infinity")
    if is_plain and parse_yaml(value, value) == value:
        return value
    return json.dumps(json.dumps(value))


def _as_json(value: object) -> str:
    """Return JSON, with YAML's tag before a text that the job would otherwise take for a path."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        pairs = (f"{json.dumps(str(key))}: {_as_json(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return ("!!str " if isinstance(value, Text) else "") + json.dumps(value)


def read_hyperparameters(hyperparameters: Mapping[str, Any]) -> Keys:
    """Return the keys in hyperparameters, whether written as JSON or as on a command line."""
    keys: Keys = {}
    for key, value in hyperparameters.items():
        if not key.startswith(_RESERVED_PREFIXES):
            keys |= _read_hyperparameter(key, _unquoted(value))
    return dict(relocate_paths(keys))


def _read_hyperparameter(key: str, value: Any) -> Keys:
    if isinstance(value, str) and not (value.startswith('"') and _unquoted(value) != value):
        return read_overrides(f"{key}={value}")
    return read_overrides({key: _unquoted(value)})


def _unquoted(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value


@contextmanager
def _cluster_head(hosts: Sequence[str]) -> Iterator[None]:
    """Start the head, and enter the block once every host has joined it."""
    address = _address_of(hosts[0])
    with private_ray.head_node(address, _ray_variables(hosts, address)):
        import ray

        def all_have_joined() -> bool:
            return sum(node["Alive"] for node in ray.nodes()) >= len(hosts)

        _retry(all_have_joined, f"Not all {len(hosts)} hosts joined {hosts[0]}")
        print(f"{len(hosts)} hosts have formed one Ray cluster.", flush=True)
        yield


def _run_worker(hosts: Sequence[str]) -> None:
    """Join the head as a worker node, and return once it has gone. Its exit code is the job's."""
    head = _address_of(hosts[0]), _head_port()
    address = _retry(lambda: _local_address(head), f"The head, {hosts[0]}, did not answer")
    # Every host is signalled at once, and the head needs this one until it has saved.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with private_ray.worker_node(address, head, _ray_variables(hosts, address)) as is_alive:
        print(f"Joined {hosts[0]}, which has the run's log.", flush=True)
        while is_alive() and not _has_gone(head):
            time.sleep(_POLL_SECONDS)


def _ray_variables(hosts: Sequence[str], address: str) -> dict[str, str]:
    # The job's own network keeps strangers out. The token only keeps jobs apart.
    job = " ".join([os.environ.get("TRAINING_JOB_ARN", ""), *hosts])
    token = os.environ.get("RAY_AUTH_TOKEN") or hashlib.sha256(job.encode()).hexdigest()
    is_networked = not ipaddress.ip_address(address).is_loopback
    return {
        "RAY_AUTH_TOKEN": token,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(is_networked)),
        _PORT_VARIABLE: str(_head_port()),
    }


def _head_port() -> int:
    return int(os.environ.get(_PORT_VARIABLE) or _DEFAULT_PORT)


def _address_of(host: str) -> str:
    return _retry(lambda: socket.gethostbyname(host), f"The name {host} was not found")


def _local_address(head: tuple[str, int]) -> str:
    """Return this host's address, as the head sees it."""
    with socket.create_connection(head, timeout=10) as connection:
        return str(connection.getsockname()[0])


def _has_gone(head: tuple[str, int]) -> bool:
    # Silence may be a busy network, and Ray ends the node itself if that lasts.
    try:
        _local_address(head)
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def _retry(attempt: Callable[[], _T], failure: str) -> _T:
    deadline = time.monotonic() + JOIN_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if result := attempt():
                return result
        time.sleep(_POLL_SECONDS)
    raise RunFailed(f"{failure} in {JOIN_SECONDS:g} s.")
