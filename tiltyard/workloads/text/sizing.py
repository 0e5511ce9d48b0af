"""Sizes a language model for the GPUs that its roles will be given."""

from tiltyard.actors.collector import CollectConfig
from tiltyard.core.errors import BadInput
from tiltyard.loop.config import TextRun
from tiltyard.loop.plan import FarGPU
from tiltyard.policies.lm.blueprint import ModelSpec, TextBlueprint


def size_blueprints(
    config: TextRun, outline: ModelSpec, device: str, longest: int, backbones: int, far_gpu: FarGPU
) -> tuple[TextBlueprint, TextBlueprint]:
    """Return the learners' blueprint and the collectors'. In one process they are the same."""
    gpu = far_gpu(1) if far_gpu and device == "cuda" else None
    learning = outline.blueprint(device, longest, backbones=backbones, gpu=gpu)
    if not (far_gpu and config.collect.gpus and outline.policy.collect_mode.samples):
        return learning, learning
    return learning, on_collectors_gpus(config.collect, outline, longest, far_gpu)


def on_collectors_gpus(
    collect: CollectConfig, outline: ModelSpec, longest: int, far_gpu: FarGPU
) -> TextBlueprint:
    """Size a model that only samples for the share of a GPU that each collector reserves."""
    if far_gpu is None:  # the collectors are in this process, and share one copy
        return outline.blueprint("cuda", longest, training=False)
    share = min(1.0, collect.gpus)
    gpu = far_gpu(share).for_share(share, collect.actors)
    try:
        return outline.blueprint("cuda", longest, training=False, gpu=gpu, share=share)
    except BadInput as error:
        raise BadInput(f"In a collector with collect.gpus={collect.gpus:g}, {error}") from None
