"""Where a model and its tokenizer come from: a hub's name, a folder, or a user's function."""

import copy
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from tiltyard.core.config import parse_bool_arguments
from tiltyard.core.errors import BadInput, require_extra, wrap_user_errors
from tiltyard.core.references import is_reference, resolve
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.quantisation import (
    Quantisation,
    import_bitsandbytes,
    is_packed,
    pack_layers,
    take_over_layers,
    trimming_heap,
)

CausalLM = Any  # a causal language model of transformers
_HUB_OPTIONS = ("revision", "subfolder", "trust_remote_code", "cache_dir", "local_files_only")
_SAMPLES, _SAMPLE_BYTES = 256, 4096  # from each file of weights, which may have many gigabytes
QWEN_7B: dict[str, Any] = {
    "vocab_size": 152_064,
    "hidden_size": 3584,
    "intermediate_size": 18_944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
}


@dataclass(frozen=True)
class ModelSource:
    """A model's name or factory, from which any process can load it."""

    name: str
    kwargs: Mapping[str, Any]
    seed: int  # A factory's random weights must be the same in every process.
    factory: Any = None
    quantize: str | None = None

    @classmethod
    def of(cls, config: TextConfig, seed: int) -> Self:
        """Resolve `policy.model`, and check that it is the base model that the run expects."""
        require_extra("text", "transformers")
        name = config.model
        if is_reference(name):
            return cls(
                name, config.model_kwargs, seed, resolve(name, "policy.model"), config.quantize
            )
        if Path(name, "run.json").exists():
            raise BadInput(
                f"policy.model={name} is a run, not a whole model. Start from it with init=RUN, "
                "or from what `tiltyard export RUN` writes."
            )
        if Path(name, "adapter_config.json").exists():
            raise BadInput(
                f"policy.model={name} is an adapter, where a whole model is needed. Give its base "
                "model, or merge the two."
            )
        is_pinned = config.fingerprint and config.lora_rank
        if is_pinned and _fingerprint(config) not in (None, config.fingerprint):
            raise BadInput(
                f"The weights in {name} are not those that this adapter was trained on. Give the "
                "folder that has them as policy.model, or policy.fingerprint=null to use these."
            )
        return cls(name, config.model_kwargs, 0, quantize=config.quantize)

    def pin_weights(self, config: TextConfig) -> TextConfig:
        """Return the config with the weights pinned: to a Hub commit, or a folder's fingerprint."""
        if self.factory:
            return config
        if Path(self.name).is_dir():
            return config.model_copy(update={"fingerprint": _fingerprint(config)})
        from transformers.utils.hub import cached_file, extract_commit_hash

        names = set(_HUB_OPTIONS) - {"trust_remote_code"}
        with self._explain_errors():
            options = {name: self.kwargs[name] for name in names if name in self.kwargs}
            commit = extract_commit_hash(cached_file(self.name, "config.json", **options), None)
        kwargs = {**config.model_kwargs, "revision": commit} if commit else config.model_kwargs
        return config.model_copy(update={"model_kwargs": kwargs})

    def load_meta(self) -> tuple[CausalLM, Any]:
        """Return the model on the meta device, and its tokenizer. A factory gives a real model."""
        with self._explain_errors():
            if self.factory:
                return self._call_factory()
            from transformers import AutoModelForCausalLM, AutoTokenizer

            options, config = self._hub_options(), self._load_config()
            trust = {"trust_remote_code": options["trust_remote_code"]}
            if config.is_encoder_decoder or _is_an_encoder(config):
                raise BadInput(f"policy.model={self.name} is not a causal language model.")
            with torch.device("meta"):
                model = AutoModelForCausalLM.from_config(config, **trust)
            with suppress(OSError):  # This file lists end tokens, but not every model has one.
                stored = type(model.generation_config).from_pretrained(self.name, **options)
                model.generation_config = stored
            return model, AutoTokenizer.from_pretrained(self.name, **options)

    def load(self, dtype: torch.dtype, device: str = "cpu") -> CausalLM:
        """Load the model with its weights, in eval mode. Quantised layers stay on `device`."""
        with self._explain_errors():
            load = self._load_from_factory if self.factory else self._load_pretrained
            return load(dtype, device).eval()

    def _load_pretrained(self, dtype: torch.dtype, device: str) -> CausalLM:
        from transformers import AutoModelForCausalLM

        options = {"trust_remote_code": False, **self.kwargs, "dtype": dtype}
        config = self._load_config()
        if not (quantisation := Quantisation.choose(self.name, self.quantize, self.kwargs, config)):
            return AutoModelForCausalLM.from_pretrained(self.name, **options)
        import_bitsandbytes()
        # Each layer is quantised as it arrives, so the whole model is never in memory.
        options["device_map"] = {"": device}
        options["quantization_config"] = quantisation.for_transformers()
        if getattr(config, "quantization_config", None):
            del options["quantization_config"]  # Even None would replace the model's own.
        with trimming_heap():
            model = AutoModelForCausalLM.from_pretrained(self.name, **options)
        take_over_layers(model, dtype)
        return model

    def _load_from_factory(self, dtype: torch.dtype, device: str) -> CausalLM:
        model = self._call_factory()[0]
        if any(map(is_packed, model.modules())):
            take_over_layers(nn.Module.to(model, device), dtype)
        elif quantisation := Quantisation.choose(self.name, self.quantize, self.kwargs, None):
            import_bitsandbytes()
            pack_layers(model, quantisation, device)
            take_over_layers(model, dtype)
        return model.to(dtype)

    def _load_config(self) -> Any:
        from transformers import AutoConfig

        return AutoConfig.from_pretrained(self.name, **self._hub_options())

    def _hub_options(self) -> dict[str, Any]:
        given = {name: self.kwargs[name] for name in _HUB_OPTIONS if name in self.kwargs}
        return {"trust_remote_code": False} | given

    def _call_factory(self) -> tuple[CausalLM, Any]:
        wanted = f"policy.model={self.name} should be a function that returns (model, tokenizer)."
        if isinstance(self.factory, nn.Module):
            raise BadInput(wanted)
        with torch.random.fork_rng(devices=[]), wrap_user_errors(f"function {self.name}"):
            torch.manual_seed(self.seed)
            parameters = inspect.signature(self.factory).parameters
            pair = self.factory(**parse_bool_arguments(self.kwargs, parameters))
        if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], nn.Module)):
            raise BadInput(wanted)
        return copy.deepcopy(pair[0]), pair[1]  # It may be the user's own object.

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        from transformers.utils import logging

        logging.disable_progress_bar()
        try:
            yield
        except BadInput:
            raise
        except (OSError, ValueError, TypeError, ImportError) as error:
            cause = " ".join(str(error).split()).partition(" Model type should be")[0][:400]
            raise BadInput(
                f"policy.model={self.name} cannot be loaded. It should be a causal language "
                f"model's folder, or its name on the Hugging Face Hub. {cause}"
            ) from None


def _fingerprint(config: TextConfig) -> str | None:
    """Hash evenly spaced samples of a folder's weights. Training changes nearly all of them."""
    folder = Path(config.model, str(config.model_kwargs.get("subfolder") or ""))
    files = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    digest = hashlib.sha256()
    for path in filter(Path.is_file, files):
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                file.seek(start)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16] if files else None


def _is_an_encoder(config: Any) -> bool:
    """transformers would load BERT as a causal model, with attention that looks ahead."""
    return any(name.endswith("ForMaskedLM") for name in config.architectures or ())


def known_meta_model(name: str) -> CausalLM | None:
    """Return Qwen2.5-7B on the meta device, to size it without the Hub, or None for others."""
    if name not in ("Qwen/Qwen2.5-7B", "Qwen/Qwen2.5-7B-Instruct"):
        return None
    require_extra("text", "transformers")
    from transformers import Qwen2Config, Qwen2ForCausalLM

    with torch.device("meta"):
        return Qwen2ForCausalLM(Qwen2Config(**QWEN_7B))
