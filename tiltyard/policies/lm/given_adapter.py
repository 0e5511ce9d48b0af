"""A peft adapter of the user's, from which a run starts.

The run stores the adapter's base model, rank, alpha and layers as its own keys, and its chat
template in `policy.adapter`. Checkpoints hold the weights, so a run seldom needs those files again.
"""

import copy
import hashlib
import json
import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.payloads import Weights
from tiltyard.core.references import is_reference
from tiltyard.policies.lm.config import GivenAdapter, TextConfig
from tiltyard.policies.lm.lora import adapted_layers, layer_widths, linear_layers
from tiltyard.policies.lm.quantisation import PRESETS
from tiltyard.policies.lm.source import CausalLM, ModelSource

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
QUANTISATION = "quantization_config.json"  # An export has this if its base was quantised.
_WEIGHT_NAME = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")
_PLACE = ("revision", "subfolder")  # Given with an adapter as `policy.model`, these are its own.
# These options are read here, or say which layers have weights, or change nothing that is computed.
_KNOWN_OPTIONS = {
    *("base_model_name_or_path", "revision", "r", "lora_alpha", "use_rslora", "fan_in_fan_out"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("lora_dropout", "inference_mode", "auto_mapping", "peft_version", "runtime_config"),
    *("megatron_core", "qalora_group_size", "eva_config", "ensure_weight_tying"),
}
# Any other option must be unset, or have one of these values. PiSSA and its kin change the base.
_PLAIN_VALUES = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM",),
    "bias": ("none",),
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}
_MERGE_IT = "Merge it into its base with peft's merge_and_unload, and give that as policy.model."
_SAMPLE_TEXT = " A sample,\n\twith 1234 and \N{SNOWMAN}."


def is_adapter_folder(path: object) -> bool:
    """Return whether this is the path of a folder that has a peft adapter."""
    return isinstance(path, str) and Path(path, CONFIG).is_file()


def resolve_adapter(config: TextConfig, seed: int) -> TextConfig:
    """Return the config with the keys that follow from its adapter, if it names one."""
    require_extra("text", "transformers")
    adapter, kwargs = config.adapter, config.model_kwargs
    place = {name: str(kwargs[name]) for name in _PLACE if kwargs.get(name)}
    if adapter is None:
        adapter = GivenAdapter(source=config.model, **place)
        if is_reference(config.model) or not _Files(adapter, kwargs).find(CONFIG):
            return config
    if config.model == adapter.source:
        adapter = adapter if adapter.fingerprint else adapter.model_copy(update=place)
        kwargs = {name: value for name, value in kwargs.items() if name not in _PLACE}
    config = config.model_copy(update={"adapter": adapter, "model_kwargs": kwargs})
    if not adapter.fingerprint:
        return _read_keys(config, _Files(adapter, kwargs), seed)
    is_named = adapter.base and config.model == adapter.source
    return config.model_copy(update={"model": adapter.base}) if is_named else config


def adapter_weights(config: TextConfig) -> Weights:
    """Return the weights of a resolved config's adapter, under the names that a run gives them."""
    assert config.adapter is not None
    files = _Files(config.adapter, config.model_kwargs)
    if files.fingerprint() != config.adapter.fingerprint:
        raise files.changed_error("weights")
    return {
        f"model.{name.removeprefix('base_model.model.').removesuffix('.weight')}": array
        for name, array in files.weights().items()
    }


def adapter_tokenizer(config: TextConfig, of_base: Any) -> Any:
    """Return the tokenizer of a resolved config's adapter, given that of its base model."""
    if (adapter := config.adapter) is None:
        return of_base
    if adapter.tokenizer:
        files = _Files(adapter, config.model_kwargs)
        if (own := files.tokenizer()) is None or _digest(own) != adapter.tokenizer:
            raise files.changed_error("tokenizer")
        return own
    if adapter.chat_template:
        of_base = copy.deepcopy(of_base)  # A function may have given the user's own object.
        of_base.chat_template = adapter.chat_template
    return of_base


class _Files:
    """An adapter's files, in a folder or on the Hub."""

    def __init__(self, adapter: GivenAdapter, kwargs: Mapping[str, Any]) -> None:
        self.adapter, self._kwargs = adapter, kwargs
        shared = ("cache_dir", "local_files_only")
        self._options = {name: kwargs[name] for name in shared if name in kwargs}
        self._options |= {"revision": adapter.revision, "subfolder": adapter.subfolder or ""}

    def find(self, name: str) -> str | None:
        from transformers.utils.hub import cached_file

        try:
            found: str | None = cached_file(self.adapter.source, name, **self._options)
        except (OSError, ValueError):
            return None
        return found

    def require(self, name: str) -> str:
        if found := self.find(name):
            return found
        if self.adapter.fingerprint:
            raise self.changed_error("weights")
        if name == WEIGHTS:
            raise self.error(
                f"has no {WEIGHTS}. A pickle such as adapter_model.bin could run code, and is not "
                "read. Load the adapter in peft, and save it again."
            )
        raise self.error(f"is neither a folder nor a name on the Hugging Face Hub with {name}.")

    def read_json(self, name: str) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(values := json.loads(Path(self.require(name)).read_bytes()), dict):
                return values
        raise self.error(f"has a damaged {name}.")

    def fingerprint(self) -> str:
        with Path(self.require(WEIGHTS)).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def weights(self) -> Weights:
        try:
            tensors = safetensors.torch.load_file(self.require(WEIGHTS))
        except safetensors.SafetensorError:
            raise self.error(f"has a damaged {WEIGHTS}.") from None
        return {name: tensor.float().numpy().copy() for name, tensor in tensors.items()}

    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        if not self.find("tokenizer_config.json"):
            return None
        options = self._options | {
            "trust_remote_code": self._kwargs.get("trust_remote_code", False)
        }
        try:
            return AutoTokenizer.from_pretrained(self.adapter.source, **options)
        except (OSError, ValueError, TypeError) as error:
            raise self.error(f"has a tokenizer that cannot be loaded: {error!r:.300}") from None

    def error(self, fault: str) -> BadInput:
        return BadInput(f"The adapter {self.adapter.source} {fault}")

    def changed_error(self, part: str) -> BadInput:
        return self.error(
            f"no longer has the {part} that this run started from. If it has moved, give its "
            "folder as policy.adapter.source."
        )


def _read_keys(config: TextConfig, files: _Files, seed: int) -> TextConfig:
    from transformers.utils.hub import extract_commit_hash

    options, names_base = _plain_options(files), config.model == files.adapter.source
    config = _with_base(config, files, options)
    try:
        model, tokenizer = ModelSource.of(config, seed).load_meta()
    except BadInput as error:
        raise files.error(
            f"needs its base model. If that has moved, give policy.model=MODEL "
            f"policy.adapter=ADAPTER. {error}"
        ) from None
    rank, layers = options["r"], _checked_layers(files, model, options["r"])
    alpha = float(options["lora_alpha"]) * (math.sqrt(rank) if options.get("use_rslora") else 1)
    keys = {
        "lora_rank": rank,
        "lora_alpha": alpha,
        "lora_targets": _shortest_targets(model, layers),
    }
    given = config.model_fields_set
    differs = {
        "lora_rank": config.lora_rank != rank,
        "lora_alpha": config.lora_alpha not in (alpha, options["lora_alpha"]),
        "lora_targets": "lora_targets" in given and adapted_layers(model, config).keys() != layers,
    }
    for key in (key for key in keys if key in given and differs[key]):
        remedy = _MERGE_IT if config.lora_rank is None else "Leave that key out."
        raise files.error(f"has policy.{key}={json.dumps(keys[key]):.200}, which stays. {remedy}")
    record = {
        "base": config.model if names_base else None,
        "fingerprint": files.fingerprint(),
        "revision": extract_commit_hash(files.require(CONFIG), None),
        **_tokenizer_record(files, model, tokenizer),
    }
    return config.model_copy(update=keys | {"adapter": files.adapter.model_copy(update=record)})


def _plain_options(files: _Files) -> dict[str, Any]:
    """Return the adapter's config, and refuse one that computes more than plain LoRA does."""
    options = {"r": 8, "lora_alpha": 8} | files.read_json(CONFIG)  # These are peft's defaults.
    for name in ("peft_type", *options):
        value = options.get(name)
        if value and name not in _KNOWN_OPTIONS and value not in _PLAIN_VALUES.get(name, ()):
            raise files.error(
                f"has {name!r:.40}: {value!r:.80}, and only plain LoRA can be continued. "
                + _MERGE_IT
            )
    rank, alpha = options["r"], options["lora_alpha"]
    if not (type(rank) is int and type(alpha) in (int, float) and 0 < alpha < math.inf):
        raise files.error(f"has a damaged {CONFIG}.")
    return options


def _with_base(config: TextConfig, files: _Files, options: Mapping[str, Any]) -> TextConfig:
    """Give the config the base that the adapter names, unless the user has named another."""
    base, kwargs = options.get("base_model_name_or_path"), config.model_kwargs
    if options.get("revision") and config.model in (base, files.adapter.source):
        kwargs = {"revision": options["revision"]} | kwargs
    keys: dict[str, Any] = {"model_kwargs": kwargs}
    if config.model == files.adapter.source:
        # An adapter may come from anybody, so it must not name a function to call.
        if not (base and isinstance(base, str) and base.isprintable()) or is_reference(base):
            raise files.error(
                "names no base model. Give policy.model=MODEL policy.adapter=ADAPTER."
            )
        keys["model"] = str(Path(base).resolve()) if Path(base).is_dir() else base
    is_chosen = "quantize" in config.model_fields_set or "quantization_config" in kwargs
    if not is_chosen and files.find(QUANTISATION):
        stored = files.read_json(QUANTISATION)
        keys["quantize"] = next((name for name in PRESETS if PRESETS[name] == stored), None)
        keys["model_kwargs"] = kwargs | (
            {} if keys["quantize"] else {"quantization_config": stored}
        )
    return config.model_copy(update=keys)


def _checked_layers(files: _Files, model: CausalLM, rank: int) -> set[str]:
    """Return the layers that the adapter has weights for, once each is known to fit the model."""
    layers, adapted = linear_layers(model), set()
    shapes = {name: array.shape for name, array in files.weights().items()}
    for name in shapes:
        if not (match := _WEIGHT_NAME.fullmatch(name)) or match[1] not in layers:
            raise files.error(
                f"has the weights {name!r:.120}, and only LoRA on the linear layers of this base "
                f"model's decoder can be continued, without the output layer. {_MERGE_IT}"
            )
        adapted.add(layer := match[1])
        inputs, outputs = layer_widths(layers[layer])
        pair = [shapes.get(f"base_model.model.{layer}.lora_{half}.weight") for half in "AB"]
        if pair != [(rank, inputs), (outputs, rank)]:
            raise files.error(f"does not fit the layer {layer} of this base model at rank {rank}.")
    if not adapted:
        raise files.error("has no weights.")
    return adapted


def _shortest_targets(model: CausalLM, adapted: Collection[str]) -> tuple[str, ...] | None:
    """Return the `policy.lora_targets` that choose exactly these layers."""
    layers = {name: name.rpartition(".")[2] for name in linear_layers(model)}
    others = {kind for name, kind in layers.items() if name not in adapted}
    names = (name if kind in others else kind for name, kind in layers.items() if name in adapted)
    return tuple(dict.fromkeys(names)) if others else None


def _tokenizer_record(files: _Files, model: CausalLM, of_base: Any) -> dict[str, str]:
    """Most adapters have their base's tokenizer, at most with another template, which is kept."""
    if (own := files.tokenizer()) is None or _digest(own) == _digest(of_base):
        return {}
    if len(own) > max(len(of_base), model.get_input_embeddings().num_embeddings):
        raise files.error(f"has more tokens than its base model has embeddings. {_MERGE_IT}")
    template = own.chat_template
    if template and isinstance(template, str) and _digest(own) == _digest(of_base, template):
        return {"chat_template": template}
    return {"tokenizer": _digest(own)}


def _digest(tokenizer: Any, template: str | None = None) -> str:
    facts = tokenizer.get_vocab(), tokenizer.bos_token, tokenizer.eos_token
    text = json.dumps(
        [*facts, tokenizer.encode(_SAMPLE_TEXT), template or tokenizer.chat_template],
        sort_keys=True,
    )
    return hashlib.sha256(text.encode()).hexdigest()[:16]
