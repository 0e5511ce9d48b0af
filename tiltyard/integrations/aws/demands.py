"""What a stage needs of each of its hosts. The estimates are those that a run refuses by."""

import math
from collections.abc import Sequence

from tiltyard.integrations.aws.sagemaker.instances import Demand, Instance
from tiltyard.integrations.aws.work import LanguageModel, Work
from tiltyard.loop.config import ControlRun, RunConfig, TextRun
from tiltyard.monsters.pipeline.config import GenerateRun
from tiltyard.workloads.control.memory import PROCESS_BYTES

_OF_RAY = 2 * 2**30  # with the driver, the command actor and the evaluator
_WORTH_A_GPU = 50_000_000  # parameters
PLANNERS = 8  # that `generate` starts at most, unless it is told


def of_training(work: Work, hosts: int, instance: Instance, *, is_named: bool) -> Demand:
    if isinstance(work.config, ControlRun):
        return _of_control(work, work.config, hosts)
    on_gpu = _uses_gpu(work, instance, is_named)
    if isinstance(work.config, TextRun):
        return _of_text(work.models[0], work.config, hosts, on_gpu)
    if isinstance(work.config, GenerateRun):
        return _of_planners(work.models, work.config, hosts, instance, on_gpu)
    return Demand(_OF_RAY)


def of_evaluation(last: Work, instance: Instance, *, is_named: bool) -> Demand:
    """One process, with only a language model's weights to speak of."""
    if not isinstance(last.config, TextRun):
        return Demand(_OF_RAY)
    return _of_answering(last.models, 1, _uses_gpu(last, instance, is_named))


def _uses_gpu(work: Work, instance: Instance, is_named: bool) -> bool:
    """Where the keys leave it open, an instance that the user named settles it."""
    if isinstance(work.config, TextRun) and work.config.learner.device != "auto":
        return work.config.learner.device == "cuda"
    if is_named:
        return bool(instance.gpus and work.models)
    return any(one.parameters >= _WORTH_A_GPU for one in work.models)


def _on_each_host(config: RunConfig, hosts: int) -> tuple[int, int]:
    """Collectors and learners."""
    return math.ceil(config.collect.actors / hosts), math.ceil(config.learner.count / hosts)


def _of_control(work: Work, config: ControlRun, hosts: int) -> Demand:
    collect = config.collect
    collectors, learners = _on_each_host(config, hosts)
    tutors = _of_answering(work.models, collectors, on_gpu=bool(collect.gpus))
    return Demand(
        memory=tutors.memory + learners * (PROCESS_BYTES + work.array_bytes),
        cpus=collect.cpus * collectors,
        gpus=math.ceil(collect.gpus * collectors) + learners * (config.learner.device == "cuda"),
        gpu_memory=tutors.gpu_memory / min(1, collect.gpus or 1),
        busy_cpus=collectors * max(1, collect.cpus) + learners + 1,
    )


def _of_text(model: LanguageModel, config: TextRun, hosts: int, on_gpu: bool) -> Demand:
    collect = config.collect
    collectors, learners = _on_each_host(config, hosts)
    if on_gpu:
        gpus = learners + math.ceil(collect.gpus * collectors)
        loading = gpus * model.weight_bytes("cuda")  # each passes through the host's memory
        each = model.least_bytes("cuda", training=True)
        return Demand(_OF_RAY + loading, collect.cpus * collectors, gpus, each, gpus + 1)
    take_turns = collect.shared or (collectors <= learners and not collect.max_lag)
    backbones = learners + (0 if take_turns else collectors + 1)
    memory = _OF_RAY + model.least_bytes("cpu", training=True, backbones=backbones)
    return Demand(memory, collect.cpus * collectors, busy_cpus=8)


def _of_planners(
    models: Sequence[LanguageModel], config: GenerateRun, hosts: int, on: Instance, on_gpu: bool
) -> Demand:
    usual = max(1, on.gpus) if on_gpu else min(on.cpus, PLANNERS)
    planners = math.ceil((config.generate.actors or usual) / hosts)
    demand = _of_answering(models, planners, on_gpu)
    return Demand(demand.memory, 0, planners * on_gpu, demand.gpu_memory, 1 if on_gpu else PLANNERS)


def _of_answering(models: Sequence[LanguageModel], processes: int, on_gpu: bool) -> Demand:
    """Of so many processes, each of which holds all the models and trains none."""
    device = "cuda" if on_gpu else "cpu"
    held = sum(one.least_bytes(device, training=False) for one in models)
    in_host = sum(one.weight_bytes(device) for one in models) if on_gpu else held
    memory = _OF_RAY + processes * (PROCESS_BYTES + in_host)
    return Demand(memory, gpus=int(on_gpu), gpu_memory=held * on_gpu)
