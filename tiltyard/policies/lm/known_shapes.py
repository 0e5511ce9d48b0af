"""The shapes of the shipped recipes' large model, so that it can be sized without the Hub."""

from typing import Any

import torch

from tiltyard.core.errors import require_extra
from tiltyard.policies.lm.source import CausalLM

QWEN_7B: dict[str, Any] = {
    "vocab_size": 152_064,
    "hidden_size": 3584,
    "intermediate_size": 18_944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
}


def known_meta_model(name: str) -> CausalLM | None:
    if name not in ("Qwen/Qwen2.5-7B", "Qwen/Qwen2.5-7B-Instruct"):
        return None
    require_extra("text", "transformers")
    from transformers import Qwen2Config, Qwen2ForCausalLM

    with torch.device("meta"):
        return Qwen2ForCausalLM(Qwen2Config(**QWEN_7B))
