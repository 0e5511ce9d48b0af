"""What a teacher's model is asked, and the keys `teachers.*` that say which model that is."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pydantic import model_validator

from tiltyard.core.config import Section
from tiltyard.tasks.chat_config import ChatServerConfig
from tiltyard.tasks.interface import Messages

MAX_THOUGHT = 120  # characters
_TEMPERATURES = {"lore": 0.3, "planner": 0.7, "verifier": 0.0}


@dataclass(frozen=True)
class Question:
    """A chat for a teacher to continue. Its fields, in this order, go into the cache's key."""

    messages: Messages
    schema: dict[str, Any]  # of the answer, or of the action in a step
    is_step: bool = False  # answered as <think>...</think><action>{JSON}</action>
    seed: int = 0
    max_tokens: int = 256


class TeacherAnswer(NamedTuple):
    """A model's answer to one question."""

    text: str
    is_whole: bool  # An answer that was cut off is not cached.


class TeacherConfig(ChatServerConfig):
    """The keys `teachers.ROLE.*`, which name one model and say how to reach it."""

    adapter: str | None = None  # a peft folder or name, or the name that a server gives it

    @model_validator(mode="after")
    def _check_adapter(self) -> Self:
        if self.adapter and not self.model:
            raise ValueError("needs a model beside its adapter")
        return self


class TeachersConfig(Section):
    """The keys `teachers.*`: a model for each role, and the cache that they share."""

    lore: TeacherConfig = TeacherConfig()
    planner: TeacherConfig = TeacherConfig()
    verifier: TeacherConfig = TeacherConfig()
    cache: str | None = "~/.cache/tiltyard/teachers"

    def of(self, role: str) -> TeacherConfig:
        """Return a role's config, with the role's default temperature filled in."""
        config: TeacherConfig = getattr(self, role)
        if config.temperature is not None:
            return config
        return config.model_copy(update={"temperature": _TEMPERATURES[role]})
