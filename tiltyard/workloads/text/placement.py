"""Where the roles of a text run hold their models, and the batches that then fit."""

from tiltyard.actors.collector import CollectConfig
from tiltyard.core.errors import BadInput
from tiltyard.policies.lm.blueprint import ModelSpec, TextBlueprint
from tiltyard.policies.lm.memory import MemoryPlan
from tiltyard.workloads.base import GPUProbe
from tiltyard.workloads.text.config import TextRun

_MAX_COMPLETIONS = {"cpu": 16, "cuda": 256}  # in an update, unless the user says
_STEP_COMPLETIONS = 16  # The default rate assumes a gradient of at least so many.


def is_shared(config: TextRun, spec: ModelSpec, device: str) -> bool:
    """Return whether the roles share a process. Those that take turns need one model only."""
    collect = config.collect
    if collect.shared and collect.reserved:
        raise BadInput(
            "With collect.shared=true the collectors are in the learner's process, and can "
            "reserve nothing: leave out collect.cpus, collect.gpus and collect.resources."
        )
    samples = spec.policy.collect_mode.samples
    apart = collect.shared is False or bool(collect.reserved)
    needs_gpu = device == "cuda" and not (samples and collect.sampler.url)
    if apart and samples and needs_gpu and not collect.gpus:
        raise BadInput(
            "Collectors that do not share the learner's GPU need one: give collect.gpus=1."
        )
    take_turns = collect.actors <= config.learner.count and not (collect.max_lag and samples)
    return not apart and (collect.shared or take_turns or needs_gpu)


def count_backbones(config: TextRun, spec: ModelSpec, device: str, shared: bool) -> int:
    """Count the model's copies on one device. Collectors that reserve may well be elsewhere."""
    if device == "cuda":
        return 1
    collect = config.collect
    sampling = spec.policy.collect_mode.samples and not (collect.reserved or collect.sampler.url)
    return config.learner.count + (0 if shared else 1 + collect.actors * sampling)


def count_scorers(config: TextRun, spec: ModelSpec, device: str, shared: bool) -> int:
    """Count the processes on one device that score completions, and so load any reward model."""
    if device == "cuda" or shared:
        return count_backbones(config, spec, device, shared)
    mode, collect = spec.policy.collect_mode, config.collect
    return 1 + collect.actors * (mode.samples and mode.uses_rewards and not collect.reserved)


def choose_batch(config: TextRun, spec: ModelSpec, memory: MemoryPlan, longest: int) -> TextRun:
    """Return the config with an update's size, and the collectors and the lag that can serve it."""
    collect, each = config.collect, config.policy.steps_per_problem
    samples = spec.policy.collect_mode.samples
    if collect.steps % each:
        raise BadInput(
            f"collect.steps={collect.steps} counts an update's completions, which come in groups "
            f"of {each}. Give a multiple of {each}."
        )
    wanted = max(_MAX_COMPLETIONS[memory.device], _STEP_COMPLETIONS * config.policy.minibatch_count)
    room = wanted if collect.sampler.url else memory.cache_tokens // longest
    fitting = min(wanted, room if samples else 32)
    steps = collect.steps or each * max(collect.actors, fitting // each)
    actors = min(collect.actors, steps // each)
    return config.changed("collect", steps=steps, actors=actors, max_lag=collect.max_lag * samples)


def collector_gpu_blueprint(
    collect: CollectConfig, spec: ModelSpec, longest: int, probe_gpu: GPUProbe
) -> TextBlueprint:
    """Size a model that only samples for the share of a GPU that each collector reserves."""
    if probe_gpu is None:  # the collectors are in this process, and share one copy
        return spec.blueprint("cuda", longest, training=False)
    share = min(1.0, collect.gpus)
    gpu = probe_gpu(share).for_share(share, collect.actors)
    try:
        return spec.blueprint("cuda", longest, training=False, gpu=gpu, share=share)
    except BadInput as error:
        raise BadInput(f"In a collector with collect.gpus={collect.gpus:g}, {error}") from None
