"""The `policy.*` keys that every language-model policy has."""

from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from tiltyard.core.config import lower_case
from tiltyard.core.schedules import NonNegative
from tiltyard.policies.base import PolicyConfig

Precision = Literal["auto", "float32", "bfloat16"]


def _precision(value: object) -> object:
    name = lower_case(value)
    return (
        {"bf16": "bfloat16", "fp32": "float32"}.get(name, name) if isinstance(name, str) else name
    )


class TextConfig(PolicyConfig):
    model: str
    lr: NonNegative = 1e-5
    max_grad_norm: float | None = Field(1.0, gt=0)
    lora_rank: int | None = Field(16, ge=1, le=4096)  # None trains all weights
    lora_alpha: float = Field(32, gt=0)
    dtype: Annotated[Precision, BeforeValidator(_precision)] = "auto"
    gradient_checkpointing: bool | None = None
    micro_batch_tokens: int | None = Field(None, ge=1)
    chat_template: bool = True
    temperature: float = Field(0.7, ge=0.01, le=100)
    max_new_tokens: int = Field(256, ge=1, le=2**20)
    max_tokens: int = Field(4096, ge=2, le=2**21)
    ignore_end: bool = False
    fingerprint: str | None = None  # of a folder's weights, which a run notes as it begins

    fixed: ClassVar[tuple[str, ...]] = ("lora_rank", "lora_alpha")

    @property
    def steps_per_problem(self) -> int:
        """Completions in a group."""
        return 1

    @property
    def has_value_head(self) -> bool:
        return False

    @property
    def rounds(self) -> int:
        """How many times its share a collector may make for one update."""
        return 1
