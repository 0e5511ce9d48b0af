"""What a teacher's model is asked, and the keys `teachers.*` that say which model that is."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from tiltyard.core.config import Section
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


class TeacherConfig(Section):
    """The keys `teachers.ROLE.*`, which name one model and say how to reach it."""

    model: str | None = None
    adapter: str | None = None  # a peft folder or name, or the name that a server gives it
    url: str | None = None
    key_variable: str = "TILTYARD_API_KEY"  # It names a variable, so that no run stores the key.
    temperature: float | None = Field(None, ge=0, le=2)
    timeout: float = Field(120, gt=0, le=86_400)  # seconds for one answer
    retries: int = Field(4, ge=0, le=100)
    concurrency: int = Field(8, ge=1, le=1024)  # requests to a URL from each planner

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.url or self.adapter) and not self.model:
            raise ValueError("needs a model beside its url or adapter")
        address = urlsplit(self.url or "http://none")
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ValueError("needs a url such as http://127.0.0.1:8000/v1")
        if address.password:
            raise ValueError(f"takes its key from the variable {self.key_variable}, not its url")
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
