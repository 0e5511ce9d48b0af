"""Export of a language model in the formats that transformers and peft load."""

import copy
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tiltyard.core.errors import BadInput
from tiltyard.core.machine import available_bytes
from tiltyard.core.options import option
from tiltyard.core.payloads import Weights
from tiltyard.policies.lm.adapter_files import describe_adapter, model_weights, write_adapter
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.policies.lm.chat import ChatTokenizer
from tiltyard.policies.lm.given_adapter import QUANTISATION
from tiltyard.policies.lm.lora import merge_lora
from tiltyard.policies.lm.quantisation import Quantisation
from tiltyard.policies.networks.models import parameter_count
from tiltyard.tasks.config import TaskConfig
from tiltyard.tasks.tools import load_tools


def write_model(
    spec: ModelSpec, weights: Weights, out: Path, *, task: TaskConfig, merge: bool
) -> None:
    """Write an adapter, or a full model if `merge` is set or all weights were trained."""
    config, source = spec.config, spec.source
    _write_tokenizer(spec.chat, task, out)
    if config.lora_rank is not None and not merge:
        if source.factory:
            raise BadInput(
                f"An adapter cannot name the function {source.name}. Add {option(merge=True)}."
            )
        write_adapter(describe_adapter(spec.model, config), weights, out)
        if quantisation := Quantisation.of(config, spec.model.config):  # peft has no place for it.
            (out / QUANTISATION).write_text(json.dumps(quantisation.options, indent=2))
        _warn_of_missing_end_token(spec)
    else:
        _write_full_model(spec, weights, out)
    generation = copy.deepcopy(spec.model.generation_config)
    generation.eos_token_id = sorted(spec.chat.end_ids)
    generation.to_json_file(out / "generation_config.json")


def _write_full_model(spec: ModelSpec, weights: Weights, out: Path) -> None:
    # Making the blueprint refuses a model that does not fit the memory.
    dtype = spec.blueprint("cpu", 1, training=False).memory.dtype
    if (unpacked := parameter_count(spec.model) * dtype.itemsize) > available_bytes():
        raise BadInput(
            f"A merged model is not quantised, and its {unpacked / 1e9:,.1f} GB do not fit the "
            f"free memory. Export the adapter alone, without {option(merge=True)}."
        )
    model, trained = spec.source.load(dtype), model_weights(weights)
    if spec.config.lora_rank is None:
        for name, parameter in model.named_parameters():
            parameter.detach().copy_(torch.tensor(trained[name]))
    else:
        merge_lora(model, spec.config, trained)
    if hasattr(model, "peft_config"):
        model = _merge_peft_layers(model)
    # transformers will not save some options that it loads, such as a temperature without sampling.
    model.generation_config = type(model.generation_config)()
    model.save_pretrained(out)


def _merge_peft_layers(model: Any) -> Any:
    """A user's function may give a model with peft's adapter, and only that would be saved."""
    if hasattr(model, "merge_and_unload"):
        return model.merge_and_unload()
    for name, layer in list(model.named_modules()):  # transformers has put the adapter in itself.
        if hasattr(layer, "get_base_layer"):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())
    with torch.device("meta"):  # The old one would still save itself under an adapter's names.
        plain = type(model)(model.config)
    plain.load_state_dict(model.state_dict(), assign=True)
    return plain


def _warn_of_missing_end_token(spec: ModelSpec) -> None:
    """peft and transformers take an adapter's end tokens from its base model, and not from it."""
    chat = spec.chat
    if chat.end_id not in np.ravel(spec.model.generation_config.eos_token_id):
        warnings.warn(
            f"This adapter ends a turn with {chat.tokenizer.convert_ids_to_tokens(chat.end_id)}, "
            f"at which {spec.source.name} does not stop. Give `generate` the argument "
            f"eos_token_id={sorted(chat.end_ids)}, or export with {option(merge=True)}.",
            stacklevel=1,
        )


def _write_tokenizer(chat: ChatTokenizer, task: TaskConfig, out: Path) -> None:
    """Write a chat template with which a plain `apply_chat_template` gives training's prompts."""
    tokenizer = copy.deepcopy(chat.tokenizer)  # A function may have given the user's own object.
    template = tokenizer.chat_template if chat.template.is_used else _line_joining_template(chat)
    defaults: dict[str, Any] = chat.template.defaults
    if schemas := [tool.schema for tool in load_tools(task.tools or ()).values()]:
        defaults = defaults | {"tools": schemas}
        template = tokenizer.get_chat_template(tools=schemas)
    template = chat.template.fallback or template
    opening = _system_prompt_template(task.system) if task.system else ""
    opening += "".join(_default_template(*pair) for pair in defaults.items())
    if isinstance(template, dict):  # A model may have a separate template for tools.
        tokenizer.chat_template = {name: opening + text for name, text in template.items()}
    else:
        tokenizer.chat_template = opening + template
    tokenizer.save_pretrained(out)


def _system_prompt_template(system: str) -> str:
    """A conversation's own system message wins, as in training. Jinja drops the last line break."""
    message = json.dumps({"role": "system", "content": system}, ensure_ascii=False)
    return (
        "{% if messages[0]['role'] != 'system' %}"
        f"{{% set messages = [{message}] + messages | list %}}{{% endif %}}\n"
    )


def _default_template(name: str, value: object) -> str:
    """transformers passes None for absent `tools` and `documents`. Jinja reads Python's `repr`."""
    is_absent = f"{name} is none" if name in ("tools", "documents") else f"{name} is undefined"
    return f"{{% if {is_absent} %}}{{% set {name} = {value!r} %}}{{% endif %}}\n"


def _line_joining_template(chat: ChatTokenizer) -> str:
    """Join messages by line breaks, inside the special tokens that the tokenizer adds to a text."""
    encoded = chat.tokenizer("a", return_special_tokens_mask=True)
    tokens = chat.tokenizer.convert_ids_to_tokens(encoded["input_ids"])
    added = encoded["special_tokens_mask"]
    first, last = added.index(0), len(added) - added[::-1].index(0)
    start = json.dumps("".join(tokens[:first]), ensure_ascii=False)
    end = json.dumps("".join(tokens[last:]), ensure_ascii=False)
    joined = "messages | map(attribute='content') | join('\\n')"
    return f"{{{{ {start} ~ ({joined}) ~ {end} }}}}"
