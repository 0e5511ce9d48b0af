"""What every workload's plan decides alike: the starting weights, the device and the threads."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from tiltyard.core.errors import BadInput
from tiltyard.core.machine import core_count
from tiltyard.core.threads import requested_threads
from tiltyard.loop.config import RunConfig
from tiltyard.policies.gpu import GPU
from tiltyard.policies.networks.mlp import parameter_count
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.runs.folder import RunFolder
from tiltyard.runs.paths import rllib_folder

# Measures the GPU that Ray would give to a role that reserves this share of one. It is None where
# the roles run in this process, or where there can be no GPU.
GPUProbe = Callable[[float], GPU] | None

_THREADED_FROM = 200_000  # parameters; below that, threads cost more in waking than they save


@dataclass(frozen=True)
class Machine:
    """What a plan knows of where its roles will run."""

    has_collectors: bool = False  # the collectors will be processes on this machine
    probe_gpu: GPUProbe = None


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
