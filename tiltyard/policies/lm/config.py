"""The `policy.*` keys that every language-model policy has."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from tiltyard.core.config import Section, lower_case
from tiltyard.core.references import is_reference
from tiltyard.core.schedules import NonNegative
from tiltyard.policies.base import PolicyConfig

Precision = Literal["auto", "float32", "bfloat16"]
Quantize = Annotated[Literal["4bit", "8bit"] | None, BeforeValidator(lower_case)]


def _normalise_dtype(value: object) -> object:
    name = lower_case(value)
    return {"bf16": "bfloat16", "fp32": "float32"}.get(str(name), name)


def _read_targets(value: object) -> object:
    """Text is a regular expression, as in peft, unless it only lists names."""
    if isinstance(value, list | tuple) and value and all(isinstance(one, str) for one in value):
        return value
    if value in (None, "all-linear"):
        return None
    if not isinstance(value, str):
        raise ValueError("should be a list of layers' names, or a regular expression")
    if re.fullmatch(r"\w+(, ?\w+)*", value):
        return re.findall(r"\w+", value)
    try:
        return re.compile(value).pattern
    except re.error as error:
        raise ValueError(f"is no regular expression: {error}") from None


class GivenAdapter(Section):
    """The peft adapter that a run starts from. The user gives `source`. The run adds the rest."""

    source: str
    revision: str | None = None
    subfolder: str | None = None
    base: str | None = None  # if the run took it from the adapter
    fingerprint: str | None = None  # of its weights
    chat_template: str | None = None  # if its tokenizer differs from the base's in that alone
    tokenizer: str | None = None  # a digest, if it differs in more

    @model_validator(mode="before")
    @classmethod
    def _read_source(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value

    @field_validator("base")
    @classmethod
    def _refuse_function(cls, base: str | None) -> str | None:
        if base and is_reference(base):
            raise ValueError("should be a model's name or folder")
        return base


class TextConfig(PolicyConfig):
    """The keys that choose the model, its adapter and how it samples."""

    model: str
    lr: NonNegative = 1e-5
    weight_decay: float = Field(0.0, ge=0)
    max_grad_norm: float | None = Field(1.0, gt=0)
    lora_rank: int | None = Field(16, ge=1, le=4096)  # None trains all weights.
    lora_alpha: float = Field(32, gt=0)
    lora_targets: Annotated[tuple[str, ...] | str | None, BeforeValidator(_read_targets)] = None
    adapter: GivenAdapter | None = None
    quantize: Quantize = None
    dtype: Annotated[Precision, BeforeValidator(_normalise_dtype)] = "auto"
    gradient_checkpointing: bool | None = None
    micro_batch_tokens: int | None = Field(None, ge=1)
    chat_template: bool = True
    chat_template_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    tool_fallback: bool | None = None  # A new run turns it on if its task has tools.
    temperature: float = Field(1.0, ge=0.01, le=100)
    top_p: float = Field(1.0, gt=0, le=1)
    max_new_tokens: int = Field(512, ge=1, le=2**20)
    max_tokens: int = Field(4096, ge=2, le=2**21)
    ignore_end: bool = False
    fingerprint: str | None = None  # A run stores this hash of a model folder's weights.

    fixed: ClassVar[tuple[str, ...]] = ("lora_rank", "lora_alpha", "lora_targets", "quantize")

    workload: ClassVar[str] = "text"

    @field_validator("chat_template_kwargs")
    @classmethod
    def _check_variables(cls, values: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in (name for name in values if not name.isidentifier()):
            raise ValueError(f"{name!r} cannot be the name of a template's variable")
        return values

    @model_validator(mode="after")
    def _check_lora(self) -> Self:
        if self.lora_rank is None and self.lora_targets:
            raise ValueError("lora_rank=null trains all weights, so leave out lora_targets")
        for bits in (bits for bits in (4, 8) if f"load_in_{bits}bit" in self.model_kwargs):
            if not is_reference(self.model):
                raise ValueError(f"give quantize={bits}bit for model_kwargs.load_in_{bits}bit")
        return self

    @property
    def steps_per_problem(self) -> int:
        """The number of completions in a group."""
        return 1

    @property
    def minibatch_count(self) -> int:
        """The number of parts into which an update's batch is cut, each with a gradient step."""
        return 1

    @property
    def has_value_head(self) -> bool:
        """Whether the network also predicts a value for each token."""
        return False

    @property
    def rounds(self) -> int:
        """The most times that a collector samples its share of groups for one update."""
        return 1
