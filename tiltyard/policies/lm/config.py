"""The `policy.*` keys that every language-model policy has."""

from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field, JsonValue, field_validator

from tiltyard.core.config import lower_case
from tiltyard.core.schedules import NonNegative
from tiltyard.policies.base import PolicyConfig

Precision = Literal["auto", "float32", "bfloat16"]


def _normalise_dtype(value: object) -> object:
    name = lower_case(value)
    return {"bf16": "bfloat16", "fp32": "float32"}.get(str(name), name)


class TextConfig(PolicyConfig):
    """The keys that choose the model, its adapter and how it samples."""

    model: str
    lr: NonNegative = 1e-5
    weight_decay: float = Field(0.0, ge=0)
    max_grad_norm: float | None = Field(1.0, gt=0)
    lora_rank: int | None = Field(16, ge=1, le=4096)  # None trains all weights.
    lora_alpha: float = Field(32, gt=0)
    dtype: Annotated[Precision, BeforeValidator(_normalise_dtype)] = "auto"
    gradient_checkpointing: bool | None = None
    micro_batch_tokens: int | None = Field(None, ge=1)
    chat_template: bool = True
    chat_template_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    temperature: float = Field(1.0, ge=0.01, le=100)
    top_p: float = Field(1.0, gt=0, le=1)
    max_new_tokens: int = Field(512, ge=1, le=2**20)
    max_tokens: int = Field(4096, ge=2, le=2**21)
    ignore_end: bool = False
    fingerprint: str | None = None  # A run stores this hash of a model folder's weights.

    fixed: ClassVar[tuple[str, ...]] = ("lora_rank", "lora_alpha")

    workload: ClassVar[str] = "text"

    @field_validator("chat_template_kwargs")
    @classmethod
    def _check_variables(cls, values: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in (name for name in values if not name.isidentifier()):
            raise ValueError(f"{name!r} cannot be the name of a template's variable")
        return values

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
