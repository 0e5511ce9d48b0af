"""The `task.*` keys."""

import re
from collections.abc import Mapping
from itertools import cycle
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from tiltyard.core.config import Section, lower_case
from tiltyard.core.errors import BadInput
from tiltyard.core.references import is_reference
from tiltyard.tasks.reward_config import JudgeConfig, RewardModelConfig, is_reward_model

Column = Literal[
    "prompt",
    "context",
    "system",
    "completion",
    "steps",
    "answer",
    "chosen",
    "rejected",
    "messages",
    "tools",
    "chat_template_kwargs",
]
StepSource = Literal["auto", "list", "headings", "paragraphs", "lines"]
StepPrompt = str | list[dict[str, str]]  # a request, or messages that end with one
MAX_TURNS = 1000
ENV_REWARD = "env"  # In `task.reward`, this names the sum of an environment's rewards.
_STEP_REWARDS = ("similarity", "composite")


class TaskConfig(Section):
    """The keys that choose a text task's dataset, prompts and rewards."""

    data: str
    eval_data: str | None = None
    eval_share: float = Field(0.1, gt=0, lt=1)
    columns: dict[Column, str] = Field(default_factory=dict)
    skip_unusable: bool = False
    steps: Annotated[StepSource, BeforeValidator(lower_case)] = "auto"
    answer: str | None = None
    system: str | None = None
    step_prompt: StepPrompt | None = None
    step_prefill: Literal["<think>", "<think></think>"] | None = "<think>"
    stepwise: bool = False
    reply: str | None = None
    tools: list[str] | None = None
    env: str | None = None
    concurrency: int = Field(64, ge=1, le=4096)
    max_result_chars: int = Field(8000, ge=100)
    max_turns: int = Field(8, ge=1, le=MAX_TURNS)
    reward: dict[str, float] | None = None
    success: float | None = 1.0
    reward_model: RewardModelConfig = RewardModelConfig()
    judge: JudgeConfig = JudgeConfig()
    step_reward: Annotated[
        Literal["similarity", "composite"] | None, BeforeValidator(lower_case)
    ] = None
    step_weight: float = Field(0.0, ge=0, le=1)
    json_schema: str | dict[str, JsonValue] | None = Field(None, alias="schema")
    rule_check: str | None = None
    state_check: str | None = None
    timeout: float | None = Field(60, gt=0, le=86_400)
    digest: str | None = None  # A run stores this hash of its held-out rows.

    @classmethod
    def read(cls, values: object, section: str) -> Self:
        if isinstance(values, Mapping):
            if isinstance(name := values.get("reward_model"), str):
                raise BadInput(f"task.reward_model has only options. Give task.reward={name}.")
            for key, group in (("reward_model", RewardModelConfig), ("judge", JudgeConfig)):
                if key in values:  # Read apart, its messages name its own keys.
                    values = {**values, key: group.read(values[key], f"{section}.{key}")}
        return super().read(values, section)

    @model_validator(mode="before")
    @classmethod
    def _move_step_reward(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A user who gives `reward=similarity` or `reward=composite` means the step reward."""
        if lower_case(values.get("reward")) in _STEP_REWARDS:
            return {**values, "reward": None, "step_reward": values["reward"]}
        return values

    @model_validator(mode="after")
    def _check_turns(self) -> "TaskConfig":
        given = {"stepwise": self.stepwise, "reply": self.reply, "env": self.env}
        deciding = [name for name, value in given.items() if value]
        deciding += ["tools"] * bool(self.stepwise and self.tools)
        if len(deciding) > 1:
            first, second, *_ = deciding
            raise ValueError(f"give {first} or {second}, since each decides what the next turn is")
        return self

    @field_validator("tools", mode="before")
    @classmethod
    def _list_tools(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else None if value == [] else value

    @property
    def converses(self) -> bool:
        """Whether tools, an environment or a function answer the model's replies."""
        return bool(self.tools or self.env or self.reply)

    @field_validator("reward", mode="before")
    @classmethod
    def _weigh_equally(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) else value
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return dict.fromkeys(names, 1.0) or None
        if not isinstance(value, dict | None):
            raise ValueError("should be a name, a list of names, or {name: weight}")
        return value or None

    @field_validator("answer")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"should be a regular expression ({error})") from None
        return pattern

    @field_validator("step_prompt", mode="before")
    @classmethod
    def _check_template(cls, prompt: Any) -> Any:
        if prompt is None:
            return None
        if not isinstance(prompt, str) and not _is_conversation(prompt):
            raise ValueError(
                "should be a text, or a list of messages with a role and a content, in which the "
                "user and the assistant take turns, and the user is first and last. A system "
                "message goes in task.system"
            )
        request = prompt if isinstance(prompt, str) else prompt[-1]["content"]
        if not ("{problem}" in request and "{steps}" in request):
            where = "" if isinstance(prompt, str) else " in its last message"
            raise ValueError(f"should hold {{problem}} and {{steps}}{where}")
        return prompt

    @property
    def success_bar(self) -> float | None:
        """The first reward's value at which a completion succeeds. A model has none of its own."""
        if self.success is None and not is_reward_model(next(iter(self.reward or [""]))):
            return 1.0
        return self.success

    @property
    def references(self) -> list[str]:
        """The `module:function` names among the keys, which may be the user's own code."""
        named = self.data, self.eval_data, self.reply, self.rule_check, self.state_check
        listed = self.env, *(self.tools or ()), *(self.reward or ())
        return [name for name in (*named, *listed) if name and is_reference(name)]


def _is_conversation(messages: Any) -> bool:
    return (
        isinstance(messages, list)
        and len(messages) % 2 == 1
        and all(
            isinstance(message, dict)
            and isinstance(message.get("content"), str)
            and message == {"role": role, "content": message["content"]}
            for message, role in zip(messages, cycle(("user", "assistant")))
        )
    )
