"""A LoRA adapter as the folder that peft reads, for an export and for a sampling server."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy
from torch import nn

from tiltyard.core.errors import require_extra
from tiltyard.core.payloads import Weights
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.lora import adapted_layers
from tiltyard.policies.lm.source import CausalLM

_MODEL_PREFIX = "model."


def model_weights(weights: Weights) -> Weights:
    """Return a network's trained weights under the model's own names, without a value head's."""
    return {
        name.removeprefix(_MODEL_PREFIX): array
        for name, array in weights.items()
        if name.startswith(_MODEL_PREFIX)
    }


def describe_adapter(model: CausalLM, config: TextConfig) -> dict[str, Any]:
    """Return the contents of `adapter_config.json`. The model's shapes are enough for that."""
    require_extra("text", "peft")
    from peft import LoraConfig

    layers = adapted_layers(model, config)
    described = LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=config.model,
        revision=config.model_kwargs.get("revision"),
        r=config.lora_rank,
        lora_alpha=config.lora_alpha,
        target_modules=list(layers),
        fan_in_fan_out=not any(isinstance(layer, nn.Linear) for layer in layers.values()),
        inference_mode=True,
    ).to_dict()
    # As plain JSON, it reaches a collector without an import of peft.
    return dict(json.loads(json.dumps(described, default=sorted)))


def write_adapter(description: Mapping[str, Any], weights: Weights, out: Path) -> None:
    """Write a network's trained weights, and what `describe_adapter` gave, into a folder."""
    (out / "adapter_config.json").write_text(json.dumps(description, indent=2, sort_keys=True))
    named = {f"base_model.model.{name}.weight": one for name, one in model_weights(weights).items()}
    safetensors.numpy.save_file(named, out / "adapter_model.safetensors", {"format": "pt"})
