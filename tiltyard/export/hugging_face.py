"""A language model as transformers and peft load it."""

import copy
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from torch import nn

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.payloads import Weights
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.lora import linear_layers
from tiltyard.policies.lm.outline import ModelSpec
from tiltyard.policies.lm.source import CausalLM

_OURS = "model."  # before the model's own name for a weight; a value head has another


def write_model(
    outline: ModelSpec, weights: Weights, out: Path, *, system: str | None, merge: bool
) -> None:
    """An adapter, or a whole model where it is merged or all weights were trained."""
    config, source = outline.config, outline.source
    own = {name[len(_OURS) :]: one for name, one in weights.items() if name.startswith(_OURS)}
    _write_tokenizer(outline.chat, system, out)
    if config.lora_rank is not None and not merge:
        if source.factory:
            raise BadInput(f"An adapter cannot name the function {source.name}. Add --merge.")
        _write_adapter(outline, own, out)
        _warn_if_the_base_writes_on(outline)
    else:
        _write_whole(outline, own, out)
    generation = copy.deepcopy(outline.model.generation_config)
    generation.eos_token_id = sorted(outline.chat.end_ids)
    generation.to_json_file(out / "generation_config.json")


def _write_whole(outline: ModelSpec, weights: Weights, out: Path) -> None:
    model = outline.source.load(
        outline.blueprint("cpu", 1, training=False).memory.dtype
    )  # if it fits
    is_adapted = outline.config.lora_rank is not None
    model = _merged(model, outline, weights) if is_adapted else _with_weights(model, weights)
    # transformers will not save some options that it loads, such as a temperature without sampling.
    model.generation_config = type(model.generation_config)()
    model.save_pretrained(out)


def _warn_if_the_base_writes_on(outline: ModelSpec) -> None:
    """peft and transformers take an adapter's end tokens from its base model, and not from it."""
    chat = outline.chat
    if chat.end_id not in np.ravel(outline.model.generation_config.eos_token_id):
        warnings.warn(
            f"This adapter ends a turn with {chat.tokenizer.convert_ids_to_tokens(chat.end_id)}, "
            f"at which {outline.source.name} does not stop. Give `generate` the argument "
            f"eos_token_id={sorted(chat.end_ids)}, or export with --merge.",
            stacklevel=1,
        )


def _write_tokenizer(chat: ChatTokenizer, system: str | None, out: Path) -> None:
    """Write a chat template with which a plain `apply_chat_template` gives training's prompts."""
    tokenizer = copy.deepcopy(chat.tokenizer)  # A function may have given the user's own object.
    template = tokenizer.chat_template if chat.template.is_used else _joining(chat)
    opening = _adding_system(system) if system else ""
    if isinstance(template, dict):  # such as one by default, and one for tools
        tokenizer.chat_template = {name: opening + one for name, one in template.items()}
    else:
        tokenizer.chat_template = opening + template
    tokenizer.save_pretrained(out)


def _adding_system(system: str) -> str:
    """As in training, a conversation's own system message wins. Jinja drops the last line break."""
    message = json.dumps({"role": "system", "content": system}, ensure_ascii=False)
    return (
        "{% if messages[0]['role'] != 'system' %}"
        f"{{% set messages = [{message}] + messages | list %}}{{% endif %}}\n"
    )


def _joining(chat: ChatTokenizer) -> str:
    """Join messages by line breaks, inside the special tokens that the tokenizer adds to a text."""
    encoded = chat.tokenizer("a", return_special_tokens_mask=True)
    tokens, added = (
        chat.tokenizer.convert_ids_to_tokens(encoded["input_ids"]),
        encoded["special_tokens_mask"],
    )
    first, last = added.index(0), len(added) - added[::-1].index(0)
    start, end = (
        json.dumps("".join(some), ensure_ascii=False) for some in (tokens[:first], tokens[last:])
    )
    joined = "messages | map(attribute='content') | join('\\n')"
    return f"{{{{ {start} ~ ({joined}) ~ {end} }}}}"


def _write_adapter(outline: ModelSpec, weights: Weights, out: Path) -> None:
    require_extra("text", "peft")
    from peft import LoraConfig

    layers = linear_layers(outline.model)
    LoraConfig(
        task_type="CAUSAL_LM",
        base_model_name_or_path=outline.source.name,
        revision=outline.source.kwargs.get("revision"),
        r=outline.config.lora_rank,
        lora_alpha=outline.config.lora_alpha,
        target_modules=list(layers),
        fan_in_fan_out=not any(isinstance(layer, nn.Linear) for layer in layers.values()),
        inference_mode=True,
    ).save_pretrained(str(out))
    named = {f"base_model.model.{name}.weight": array for name, array in weights.items()}
    safetensors.numpy.save_file(named, out / "adapter_model.safetensors", {"format": "pt"})


def _merged(model: CausalLM, outline: ModelSpec, weights: Weights) -> CausalLM:
    with tempfile.TemporaryDirectory() as folder:
        _write_adapter(outline, weights, Path(folder))
        from peft import PeftModel

        return PeftModel.from_pretrained(model, folder).merge_and_unload()


@torch.no_grad()
def _with_weights(model: CausalLM, weights: Weights) -> CausalLM:
    for name, parameter in model.named_parameters():
        parameter.copy_(torch.tensor(weights[name]))
    return model
