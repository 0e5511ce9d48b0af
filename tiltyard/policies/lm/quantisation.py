"""A frozen base model in 4 or 8 bits, for QLoRA (Dettmers et al. 2023, arXiv:2305.14314).

bitsandbytes packs and unpacks the weights, but its own layers do not run. In eval mode, its 4-bit
layer may repack its weights on a CPU and pass no gradient. Its 8-bit layer rounds the activations
too, in a way that depends on the rest of the batch, so the learner and a collector would disagree.
"""

import ctypes
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.linear import fast_linear

# These are the arguments of transformers' `BitsAndBytesConfig` for each `policy.quantize`.
PRESETS: Mapping[str, dict[str, Any]] = {
    "4bit": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
    "8bit": {"load_in_8bit": True},
}
_UNPACKED_BY_TRANSFORMERS = ("fp8", "mxfp4")
_WORTH_TRIMMING = 2**16  # elements
_BLOCK = 64  # So many 4-bit weights share a scale.


@dataclass(frozen=True)
class Quantisation:
    """How bitsandbytes stores a model's linear layers."""

    options: Mapping[str, Any]  # the arguments of `BitsAndBytesConfig`

    @classmethod
    def of(cls, config: TextConfig, model_config: Any) -> Self | None:
        """Return what the model comes with, or else what the run's keys ask for."""
        found = cls.choose(config.model, config.quantize, config.model_kwargs, model_config)
        if found and config.lora_rank is None:
            raise BadInput(
                f"The weights of {config.model} are in {found.bits} bits here, and quantised "
                "weights cannot be trained. Train an adapter on them, with policy.lora_rank=16."
            )
        return found

    @classmethod
    def choose(
        cls, name: str, preset: str | None, kwargs: Mapping[str, Any], model_config: Any
    ) -> Self | None:
        """Choose among a model's own config, its `kwargs` and a preset, which must agree."""
        places = {
            f"The config of {name}": getattr(model_config, "quantization_config", None),
            "policy.model_kwargs.quantization_config": kwargs.get("quantization_config"),
            "policy.quantize": preset and PRESETS[preset],
        }
        read = {place: cls._read(options, place) for place, options in places.items() if options}
        found = {place: one for place, one in read.items() if one}
        if len({one.bits for one in found.values()}) > 1:
            said = " but ".join(f"{place} says {one.bits} bits" for place, one in found.items())
            raise BadInput(f"{said}. Leave out the last.")
        return next(iter(found.values()), None)

    @classmethod
    def _read(cls, given: Any, place: str) -> Self | None:
        options = given.to_dict() if hasattr(given, "to_dict") else given
        method = isinstance(options, Mapping) and options.get("quant_method", "bitsandbytes")
        if method in _UNPACKED_BY_TRANSFORMERS:
            return None
        if method and method != "bitsandbytes":
            raise BadInput(
                f"{place} asks for the quantisation {method!r:.40}, and only that of bitsandbytes "
                "can be trained on. Give the unquantised model, with policy.quantize=4bit."
            )
        if not method or bool(options.get("load_in_4bit")) == bool(options.get("load_in_8bit")):
            raise BadInput(f"{place} should have either load_in_4bit: true or load_in_8bit: true.")
        return cls(options)

    @property
    def bits(self) -> int:
        """The bits of one weight, without its share of a scale."""
        return 4 if self.options.get("load_in_4bit") else 8

    def covers(self, layer: str) -> bool:
        """Return whether the linear layer of this name is quantised."""
        from transformers.quantizers.quantizers_utils import should_convert_module

        return bool(should_convert_module(layer, self.options.get("llm_int8_skip_modules")))

    def layer_bytes(self, inputs: int, outputs: int) -> int:
        """Return the size of a layer's weights with their scales."""
        if self.bits == 8:
            return (inputs + 4) * outputs
        scale = 1 if self.options.get("bnb_4bit_use_double_quant") else 4
        return inputs * outputs * (_BLOCK // 2 + scale) // _BLOCK

    def for_transformers(self) -> Any:
        """Return the `quantization_config` to give to `from_pretrained`."""
        from transformers import BitsAndBytesConfig

        return BitsAndBytesConfig(**self.options)


class QuantisedLinear(nn.Module):
    """A frozen linear layer that unpacks its weights for each pass, forward or backward."""

    def __init__(self, packed: Any, dtype: torch.dtype) -> None:
        """Take over the weights of a layer of bitsandbytes, on their device."""
        super().__init__()
        self.in_features, self.out_features = packed.in_features, packed.out_features
        self.bias = packed.bias
        self.was_linear = getattr(packed, "source_cls", nn.Linear) is nn.Linear
        self._unpack = _unpacker(packed, dtype)

    @property
    def weight(self) -> Tensor:
        """A new copy of the weights, [outputs, inputs], in the dtype that the model computes in."""
        return self._unpack()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = _UnpackingProduct.apply(inputs, self._unpack)  # type: ignore[no-untyped-call]
        return outputs if self.bias is None else outputs + self.bias

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Nothing in it changes, so every adapter on the model can share it.

    def unpacked(self) -> nn.Module:
        """Return an ordinary layer of the model's own kind, which computes the same."""
        from transformers.pytorch_utils import Conv1D

        widths, weight = (self.in_features, self.out_features), self.weight
        with torch.device("meta"):
            layer: Any = nn.Linear(*widths) if self.was_linear else Conv1D(*reversed(widths))
        layer.weight = nn.Parameter(weight if self.was_linear else weight.T.contiguous())
        layer.bias = self.bias
        return layer  # type: ignore[no-any-return]


class _UnpackingProduct(torch.autograd.Function):
    """x W'. Autograd's own product would keep every unpacked W until the backward pass."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, unpack: Callable[[], Tensor]) -> Tensor:
        context.unpack = unpack
        return fast_linear(inputs, unpack().to(inputs.dtype), None)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient @ context.unpack().to(gradient.dtype), None


def _unpacker(packed: Any, dtype: torch.dtype) -> Callable[[], Tensor]:
    weight = packed.weight
    if state := getattr(weight, "quant_state", None):
        state.dtype = dtype
        return partial(import_bitsandbytes().functional.dequantize_4bit, weight.data, state)
    largest = packed.state.SCB if weight.SCB is None else weight.SCB  # A first pass moves them.
    return partial(_unpack_int8, weight.data, largest[:, None] / 127, dtype)


def _unpack_int8(codes: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    return codes.to(dtype).mul_(scales)


@contextmanager
def trimming_heap() -> Iterator[None]:
    """Hand freed memory back to the system each time that a layer gets its weights.

    Each packed weight lies between the temporary tensors that made it. glibc would keep those
    holes, which add up to more than the unquantised model.
    """
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None

    def after_weights(layer: nn.Module, name: str, weights: Tensor | None) -> None:
        if trim and weights is not None and weights.is_cpu and weights.numel() > _WORTH_TRIMMING:
            trim(0)

    with nn.modules.module.register_module_parameter_registration_hook(after_weights):
        yield


def pack_layers(model: Any, quantisation: Quantisation, device: str) -> None:
    """Quantise a model that is in memory, as `from_pretrained` does one that it loads."""
    from transformers.integrations.bitsandbytes import replace_with_bnb_linear
    from transformers.quantizers.base import get_keys_to_not_convert

    before, options = dict(model.named_modules()), quantisation.for_transformers()
    skipped = options.llm_int8_skip_modules or get_keys_to_not_convert(model)
    replace_with_bnb_linear(model, skipped, options)
    for name, layer in _packed_layers(model).items():
        plain = before[name]
        weight = plain.weight if isinstance(plain, nn.Linear) else plain.weight.T
        settings = vars(layer.weight) | {"requires_grad": False}
        layer.weight = type(layer.weight)(weight.detach(), **settings).to(device)
        layer.bias = plain.bias


def take_over_layers(model: Any, dtype: torch.dtype) -> None:
    """Put a `QuantisedLinear` in place of each of the model's layers of bitsandbytes."""
    for name, layer in _packed_layers(model).items():
        model.set_submodule(name, QuantisedLinear(layer, dtype))
    if quantiser := getattr(model, "hf_quantizer", None):
        quantiser.remove_quantization_config(model)


def unpack_layers(model: nn.Module) -> None:
    """Put an ordinary layer in place of each `QuantisedLinear`."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, QuantisedLinear):
            model.set_submodule(name, layer.unpacked())


def is_packed(layer: nn.Module) -> bool:
    """Return whether this is a quantised linear layer of bitsandbytes."""
    return isinstance(layer, nn.Linear) and type(layer).__module__.startswith("bitsandbytes.")


def _packed_layers(model: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in model.named_modules() if is_packed(layer)}


def import_bitsandbytes() -> Any:
    """Import bitsandbytes, and keep it from fetching code as it is imported.

    On some CPUs it would download a kernel from the Hub, through the package `kernels`. Only its
    own layers use that kernel.
    """
    if loaded := sys.modules.get("bitsandbytes"):
        return loaded
    require_extra("quantize", "bitsandbytes")
    modules: dict[str, Any] = sys.modules
    kernels, modules["kernels"] = modules.get("kernels"), None  # An import of None fails.
    logger = logging.getLogger("bitsandbytes.backends.cpu.ops")  # It would warn of that failure.
    was_disabled, logger.disabled = logger.disabled, True
    try:
        import bitsandbytes
    finally:
        logger.disabled = was_disabled
        del modules["kernels"]
        modules.update({"kernels": kernels} if kernels else {})
    return bitsandbytes
