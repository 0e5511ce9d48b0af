"""The keys `task.reward_model.*` and `task.judge.*`, and the kinds of name in `task.reward`."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from tiltyard.core.config import Section, lower_case
from tiltyard.core.text_files import has_file_suffix
from tiltyard.tasks.chat_config import ChatServerConfig

JUDGE = "judge"
ModelInput = Literal["auto", "chat", "pair", "text", "completion"]


def is_reward_model(name: str) -> bool:
    """Return whether a reward's name is a model's on the Hub or a folder, and not a function's."""
    is_code = ":" in name or name.endswith(".py")
    return "/" in name and (not is_code or os.path.isdir(name))  # noqa: PTH112


class RewardModelConfig(Section):
    """The keys `task.reward_model.*`, which apply to each model that `task.reward` names."""

    label: str | int | None = None
    input: Annotated[ModelInput, BeforeValidator(lower_case)] = "auto"
    max_tokens: int = Field(4096, ge=8, le=2**20)
    batch_size: int = Field(16, ge=1, le=4096)
    revision: str | None = None
    commits: dict[str, str] | None = None  # A run stores these for the models on the Hub.

    def address(self, name: str) -> str:
        """Return a model's key in `commits`, which changes with the revision that is asked for."""
        return f"{name}@{self.revision or 'main'}".lower()

    def revision_of(self, name: str) -> str | None:
        """Return the revision at which a model is read."""
        return (self.commits or {}).get(self.address(name), self.revision)


class JudgeConfig(ChatServerConfig):
    """The keys `task.judge.*`, which name the model that judges and say what it looks for."""

    rubric: str | None = None
    scale: int = Field(10, ge=1, le=100)  # The judge gives a score from 0 to this.
    temperature: float = Field(0.0, ge=0, le=2)
    max_tokens: int = Field(512, ge=16, le=2**17)
    cache: str | None = "~/.cache/tiltyard/judge"

    @field_validator("rubric")
    @classmethod
    def _refuse_file_name(cls, rubric: str | None) -> str | None:
        if rubric and len(rubric.split()) == 1 and has_file_suffix(rubric):
            raise ValueError(
                'should be the text itself. For a file, give task.judge.rubric="$(cat FILE)"'
            )
        return rubric


def with_scoring_options(task: Mapping[str, Any]) -> dict[str, Any]:
    """Return stored `task.*` values with only those keys of these two groups that set a score."""
    names = list(task.get("reward") or ())
    kept = {key: value for key, value in task.items() if key not in ("reward_model", "judge")}
    if any(map(is_reward_model, names)):
        kept["reward_model"] = dict(task["reward_model"], batch_size=None)
    if JUDGE in map(str.lower, names):
        scoring = "model", "rubric", "scale", "temperature"  # A server may move.
        kept["judge"] = {key: task["judge"][key] for key in scoring}
    return kept
