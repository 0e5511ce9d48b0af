"""The part of a text run's plan that concerns its sampling server."""

from dataclasses import replace
from functools import partial

from tiltyard.actors.text import TextCollectConfig
from tiltyard.core.errors import BadInput
from tiltyard.core.start_up import report
from tiltyard.policies.lm.adapter_files import describe_adapter
from tiltyard.policies.lm.blueprint import ModelSpec, TextBlueprint, trained_shapes
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.server.adapters import Adapters
from tiltyard.policies.lm.server.checks import check_server, compare_models
from tiltyard.policies.lm.server.sampler import SamplingServer


def find_server(collect: TextCollectConfig, spec: ModelSpec, longest: int) -> SamplingServer | None:
    """Return the checked server that the collectors will sample from, if they have one."""
    if not (collect.sampler.url and spec.policy.collect_mode.samples):
        return None
    if spec.config.lora_rank is None:
        raise BadInput(
            "A sampling server is sent the weights as a LoRA adapter, and policy.lora_rank=null "
            "trains them all. Give a rank, or leave out collect.sampler.url."
        )
    report("Checking the sampling server")
    adapters = Adapters.new(collect.sampler, describe_adapter(spec.model, spec.config))
    check_server(adapters, trained_shapes(spec.model, spec.config), spec.chat, longest)
    vocabulary = len(spec.model.get_output_embeddings().weight)
    return SamplingServer(adapters, vocabulary, spec.config.top_p, collect.max_lag)


def comparing_with(
    server: SamplingServer, blueprint: TextBlueprint, chat: ChatTokenizer, question: str
) -> TextBlueprint:
    """Return a blueprint whose network is compared with the server's model once it is loaded."""
    if server.adapters.config.max_gap is None:
        return blueprint
    return replace(
        blueprint, check=partial(compare_models, server, blueprint.config, chat, question)
    )
