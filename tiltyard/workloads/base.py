"""The `Workload` protocol, and the choice of a run's workload from its keys.

What every workload's plan decides alike is here too: the starting weights, the device and threads.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import torch

from tiltyard.actors.evaluator import Evaluation
from tiltyard.core.errors import BadInput
from tiltyard.core.machine import core_count, requested_threads
from tiltyard.core.plugins import Manifest, load_plugin, manifests
from tiltyard.core.references import extend_import_path, import_folder
from tiltyard.core.schedules import Counters, Schedule
from tiltyard.loop.config import RunConfig, import_path_of
from tiltyard.loop.local import Globals
from tiltyard.loop.plan import Plan
from tiltyard.policies.gpu import GPU
from tiltyard.policies.networks.models import parameter_count
from tiltyard.policies.registry import policy_config_type
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import rllib_folder
from tiltyard.workloads.estimate import Estimate
from tiltyard.workloads.serving import ServingModel

RunConfigT = TypeVar("RunConfigT", bound=RunConfig)
# Measures the GPU that Ray would give to a role that reserves this share of one. It is None where
# the roles run in this process, or where there can be no GPU.
GPUProbe = Callable[[float], GPU] | None

_THREADED_FROM = 200_000  # parameters; below that, threads cost more in waking than they save


@dataclass(frozen=True)
class Machine:
    """What a plan knows of where its roles will run."""

    has_collectors: bool = False  # the collectors will be processes on this machine
    probe_gpu: GPUProbe = None
    is_elsewhere: bool = False  # the plan is only for an estimate, so free memory here is no limit


@dataclass(frozen=True)
class StoredRun:
    """A checkpoint that the user has opened."""

    source: str  # the run's folder, as the user named it
    checkpoint: Checkpoint
    overrides: Mapping[str, Any]  # the keys that the user changed in its config


@dataclass(frozen=True)
class EvaluateOptions:
    """The options of `tiltyard eval`. A workload refuses those that it has no use for."""

    untouched: bool = False  # evaluate the model as it was before training
    video: Path | None = None
    baseline: str | None = None
    record: str | os.PathLike[str] | None = None  # The steps go to this Parquet file.
    policy: str | None = None  # Only this one of the run's policies is scored.


@dataclass(frozen=True)
class ExportOptions:
    """The options of `tiltyard export`. A workload refuses those that it has no use for."""

    format: str
    merge: bool = False
    key: str | os.PathLike[str] | None = None


@dataclass(frozen=True)
class InitRun:
    """The run whose weights a new run will start from."""

    config: Mapping[str, Any]
    name: str  # for messages
    folder: RunFolder | None = None  # None for an earlier stage that has not run yet


class Workload(ABC, Generic[RunConfigT]):
    """One kind of run, with its validated config.

    A subclass names its `config_type` and implements `plan`, `load`, `evaluate` and `export`. The
    methods after those are optional.
    """

    config_type: type[RunConfigT]
    has_epochs: ClassVar[bool] = False  # If so, its plan has an `epoch`.
    export_format: ClassVar[str] = "onnx"  # `export` writes this unless it is given another.

    def __init__(self, config: RunConfigT) -> None:
        self.config = config

    @abstractmethod
    def plan(self, resumed: Checkpoint | None, machine: Machine) -> Plan:
        """Return the roles of the run. Refuse here whatever can be known to fail."""

    @abstractmethod
    def load(self, run: StoredRun) -> Any:
        """Return the trained agent, for `tiltyard.load`."""

    @abstractmethod
    def evaluate(self, run: StoredRun, options: EvaluateOptions) -> Evaluation:
        """Score the checkpoint in this process."""

    @abstractmethod
    def export(self, run: StoredRun, folder: Path, options: ExportOptions) -> None:
        """Write the trained model into the empty `folder`."""

    @staticmethod
    def default_keys(
        values: Mapping[str, Any], given: Mapping[str, Any], init: InitRun | None
    ) -> dict[str, Any]:
        """Return dotted keys that follow from a new run's model. They yield to the user's own.

        `values` are all of the recipe's keys, nested, and `given` are those that the user wrote.
        """
        return {}

    def policy_names(self, run: StoredRun) -> list[str]:
        """Return the names of the policies that the run trained. A lone one's is empty."""
        return [""]

    def one_policy(self, run: StoredRun, name: str | None) -> tuple["Workload[Any]", StoredRun]:
        """Return the workload and the checkpoint of the named policy alone, or of the only one."""
        if name is not None:
            raise BadInput(f"{run.source} has no named policies, and so none that is {name}.")
        return self, run

    def unused_keys(self) -> dict[str, str]:
        """Return the keys of `policy` that this config makes no use of, each with the reason."""
        return {}

    def estimate(self, earlier: Sequence[Estimate], *, reads_init: bool) -> Estimate:
        """Return what the run will need of a machine that is not this one, loading no weights."""
        raise BadInput(f"A {self.config.policy.name} run cannot be planned for another machine.")

    def serve(self, run: StoredRun) -> ServingModel:
        """Return the model that answers requests, for `tiltyard serve`."""
        raise BadInput(f"A {self.config.policy.name} run cannot be served.")

    def test_keys(self) -> dict[str, Any]:
        """Return overrides for an evaluation on other episodes than those that chose the best."""
        return {}

    def find_exploits(
        self, run: StoredRun, keys: Mapping[str, Any], threshold: float, out: Path
    ) -> list[str]:
        """Search for ways to beat the model, and describe those that should stop it shipping."""
        return []


def find_manifest(values: Mapping[str, Any]) -> tuple[Manifest, str]:
    """Return the manifest that takes a run with the nested keys `values`, and its workload's name.

    The policy says which workload it needs. Where several manifests offer that one, the first that
    claims the run has it, and otherwise the last.
    """
    extend_import_path(import_path_of(values))
    name = policy_config_type(values).workload
    offering = [manifest for manifest in manifests() if name in manifest.workloads]
    if not offering:
        raise BadInput(f"The policy needs the workload {name}, which is not registered.")
    return next((each for each in offering if each.claims_run(values)), offering[-1]), name


def find_workload(values: Mapping[str, Any]) -> type[Workload[Any]]:
    """Import and return the workload of a run with the nested keys `values`."""
    manifest, name = find_manifest(values)
    workload: type[Workload[Any]] = load_plugin(manifest.workloads[name])
    return workload


def build_workload(values: Mapping[str, Any]) -> Workload[Any]:
    """Choose the workload for nested keys, and validate them into its config."""
    workload = find_workload(values)
    config = workload.config_type.build(values)
    if config.stop.epochs and not workload.has_epochs:
        raise BadInput(
            f"stop.epochs counts passes over a data set, and a {config.policy.name} run has none. "
            "Give stop.steps or stop.updates."
        )
    return workload(config)


def make_plan(
    workload: Workload[Any], resumed: Checkpoint | None = None, machine: Machine | None = None
) -> Plan:
    """Plan a run, and record where its code was found, so that it opens from any folder."""
    with Globals().in_use():  # The caller's random generators stay as they were.
        plan = workload.plan(resumed, machine or Machine())
    config = plan.config
    folders = [*config.python_path, *filter(None, map(import_folder, config.references))]
    config = config.model_copy(update={"python_path": tuple(dict.fromkeys(folders))})
    return replace(plan, config=config, notes=(*plan.notes, *_warn_of_early_end(plan)))


def refuse_unused_keys(workloads: Sequence[Workload[Any]], given: Collection[str]) -> None:
    """Refuse a `given` key that is off its default, and that none of the workloads would use."""
    policies = [workload.config.policy for workload in workloads]
    for name, reason in workloads[0].unused_keys().items():
        if f"policy.{name}" in given and all(name in each.unused_keys() for each in workloads):
            default = type(policies[0]).model_fields[name].default
            if any(getattr(policy, name) != default for policy in policies):
                raise BadInput(f"policy.{name} would have no effect: {reason}. Leave it out.")


def find_start(config: RunConfig, resumed: Checkpoint | None) -> tuple[Checkpoint | None, str]:
    """Return the checkpoint whose weights the run starts from, and its name for messages."""
    if resumed or not config.init:
        return resumed, "the checkpoint"
    if rllib_folder(config.init):
        raise BadInput(f"Only ppo can start from an RLlib checkpoint, such as init={config.init}.")
    start = RunFolder.existing(config.init).checkpoints.choose("best")
    trained_by = start.config["policy"]["name"]
    if not config.has_model_of(start.config):
        raise BadInput(
            f"init={config.init} is a {trained_by} run, which has another kind of model."
        )
    other = "" if trained_by == config.policy.name else f", a {trained_by} run,"
    return start, f"init={config.init}{other}"


def choose_device(
    config: RunConfig, *, prefers_cpu: bool = False, probe_gpu: GPUProbe = None
) -> str:
    """Return `cpu` or `cuda`. `auto` looks only at this machine, so no cluster rents a GPU."""
    device = config.learner.device
    if device == "auto":
        return "cpu" if prefers_cpu or not torch.cuda.is_available() else "cuda"
    if device == "cuda" and not (probe_gpu or torch.cuda.is_available()):
        raise BadInput("learner.device=cuda, but torch finds no GPU here. Use cpu or auto.")
    return device


def choose_threads(config: RunConfig, network: torch.nn.Module, *, busy_cores: int) -> int:
    """Return each learner's number of threads, given the cores that collectors keep busy."""
    if config.learner.threads:
        return config.learner.threads
    if parameter_count(network) < _THREADED_FROM:
        return 1
    spare = (core_count() - busy_cores) // config.learner.count
    return requested_threads() or max(1, min(8, spare))


def _warn_of_early_end(plan: Plan) -> Iterator[str]:
    """Warn of a learning rate that will end the run before the limit in the same unit does."""
    rate, stop = getattr(plan.config.policy, "lr", None), plan.stop
    if not (isinstance(rate, Schedule) and rate.stops_at_zero):
        return
    if rate.share_done(Counters(stop.updates or 0, stop.steps or 0)) > 1:
        yield (
            f"policy.lr falls to 0 after {rate.length}, and the run will end there. "
            "Leave out the schedule's length to let it span the whole run."
        )
