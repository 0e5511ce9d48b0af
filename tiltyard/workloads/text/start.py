"""What a text run starts from: a checkpoint, a peft adapter, or the base model alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Weights
from tiltyard.core.references import is_reference
from tiltyard.loop.config import RunConfig
from tiltyard.policies.lm.blueprint import ModelSpec
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.given_adapter import adapter_weights, is_adapter_folder
from tiltyard.policies.lm.source import ModelSource
from tiltyard.runs.checkpoints import Checkpoint
from tiltyard.workloads.base import InitRun, find_start
from tiltyard.workloads.text.config import TextRun


def inherited_keys(
    values: Mapping[str, Any], given: Mapping[str, Any], init: InitRun | None
) -> dict[str, Any]:
    """Return the keys that come with `init`, for a new run with the nested keys `values`."""
    policy, model = values.get("policy", {}), given.get("policy", {}).get("model")
    if is_adapter_folder(folder := values.get("init")):
        if policy.get("adapter") not in (None, folder):
            raise BadInput("init and policy.adapter are both adapters. Give only one of the two.")
        # The adapter's own base comes before a shipped recipe's model.
        return {"policy.adapter": folder, "policy.model": model or folder}
    before = init.config.get("policy", {}) if init else {}
    names = ["lora_targets", "quantize"]
    if before.get("adapter"):  # Its user never had to give these.
        names += ["lora_rank", "lora_alpha", "adapter"]
        # Another's run may name a function, which is called only if the user names it too.
        names += ["model"] * (not model and not is_reference(before["model"]))
    keys = {f"policy.{name}": before[name] for name in names if before.get(name)}
    options = before.get("model_kwargs", {}).get("quantization_config")
    if isinstance(options, Mapping) and not ("quantize" in policy or is_reference(before["model"])):
        # Other methods may fetch code, which nobody has approved for this run.
        is_plain = options.get("quant_method", "bitsandbytes") == "bitsandbytes"
        keys |= {"policy.model_kwargs.quantization_config": options} if is_plain else {}
    return keys


def find_checkpoint(config: RunConfig, resumed: Checkpoint | None) -> tuple[Checkpoint | None, str]:
    """Return the checkpoint that the run starts from, if any, and its name for messages."""
    adapter = getattr(config.policy, "adapter", None)
    if adapter and is_adapter_folder(config.init):
        config = config.model_copy(update={"init": None})
    start, source = find_start(config, resumed)
    if adapter and start:
        theirs = start.config["policy"].get("adapter") or {}
        if adapter.fingerprint not in (None, theirs.get("fingerprint")):
            raise BadInput(
                f"Both {source} and the adapter {adapter.source} have weights to start from. "
                "Give only one of the two, with the base model as policy.model."
            )
    return start, source


def first_weights(spec: ModelSpec, start: Checkpoint | None, source: str) -> Weights | None:
    """Return the weights of the start or else of the given adapter, or None for new ones."""
    if start:
        return spec.prepare_weights(start.weights, source)
    if adapter := spec.config.adapter:
        return spec.prepare_weights(adapter_weights(spec.config), f"the adapter {adapter.source}")
    return None


def check_start(config: TextConfig, before: Mapping[str, Any], source: str) -> list[str]:
    """Refuse weights that `config` would misread, and return warnings of another base model."""
    if config.lora_rank and before["lora_alpha"] != config.lora_alpha:
        raise BadInput(
            f"The weights of {source} were trained at policy.lora_alpha={before['lora_alpha']:g}. "
            "Another would scale all that they have learned."
        )
    if before["model"] != config.model:
        return [f"The weights of {source} were trained on {before['model']}, not on this model."]
    if (revision := revision_of(before)) not in (None, config.model_kwargs.get("revision")):
        return [f"The weights of {source} were trained on the revision {revision}, not this."]
    if (quantize := before.get("quantize")) != config.quantize:
        return [f"The weights of {source} were trained with policy.quantize={quantize or 'null'}."]
    return []


def revision_of(policy: Mapping[str, Any]) -> Any:
    """Return the Hub's commit that the stored keys of `policy` name, if any."""
    return policy.get("model_kwargs", {}).get("revision")


def reference_weights(state: Mapping[str, Any], start: Weights | None) -> Weights:
    """Return a stage's first weights: those in a checkpoint's state, or else its start."""
    return state.get("learner", {}).get("mode", {}).get("reference") or start or {}


def pin_base_weights(
    config: TextRun, spec: ModelSpec, start: Checkpoint | None
) -> tuple[TextRun, ModelSpec]:
    """Hold the run to one set of base weights: those of its start, unless the user names others."""
    if spec.source.factory:
        return config, spec
    policy, before = config.policy, start.config["policy"] if start else {}
    if before.get("model") == policy.model:
        if (revision := revision_of(before)) and not policy.model_kwargs.get("revision"):
            kwargs = {**policy.model_kwargs, "revision": revision}
            policy = policy.model_copy(update={"model_kwargs": kwargs})
            spec = ModelSpec.of(policy, config.seed)
        if before.get("fingerprint") and "fingerprint" not in policy.model_fields_set:
            policy = policy.model_copy(update={"fingerprint": before["fingerprint"]})
    policy = ModelSource.of(policy, config.seed).pin_weights(policy)
    spec = replace(spec, config=policy, source=ModelSource.of(policy, config.seed))
    return config.model_copy(update={"policy": policy}), spec
