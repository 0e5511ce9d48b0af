"""What a teacher's model is asked, and the keys `teachers.*` that say which model that is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from tiltyard.core.config import Section
from tiltyard.tasks.interface import Messages

MAX_THOUGHT_CHARACTERS = 120  # characters


@dataclass(frozen=True)
class Question:
    messages: Messages
    schema: dict[str, Any]  # of the answer, or of the action in a step
    is_step: bool = False  # answered as <think>...</think><action>{JSON}</action>
    seed: int = 0
    most_tokens: int = 256


class TeacherAnswer(NamedTuple):
    text: str
    is_whole: bool  # one that was cut off is not cached


class Teacher(Protocol):
    def ask(self, questions: Sequence[Question]) -> list[str]: ...


class TeacherConfig(Section):
    model: str | None = None
    adapter: str | None = None  # peft's folder or name. Behind a URL, the name that it is served by
    url: str | None = None
    key_variable: str = "TILTYARD_API_KEY"  # the environment's, so that no run stores the key
    temperature: float | None = Field(None, ge=0, le=2)
    timeout: float = Field(120, gt=0, le=86_400)  # for one answer
    retries: int = Field(4, ge=0, le=100)
    concurrency: int = Field(8, ge=1, le=1024)  # of each planner's requests to a URL

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.url or self.adapter) and not self.model:
            raise ValueError("needs a model beside its url or adapter")
        address = urlsplit(self.url or "http://none")
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError("needs a url such as http://127.0.0.1:8000/v1")
        if address.password:
            raise ValueError(f"takes its key from the variable {self.key_variable}, not its url")
        return self


_TEMPERATURES = {"lore": 0.3, "planner": 0.7, "verifier": 0.0}


class TeachersConfig(Section):
    lore: TeacherConfig = TeacherConfig()
    planner: TeacherConfig = TeacherConfig()
    verifier: TeacherConfig = TeacherConfig()
    cache: str | None = "~/.cache/tiltyard/teachers"

    def of(self, role: str) -> TeacherConfig:
        config: TeacherConfig = getattr(self, role)
        if config.temperature is not None:
            return config
        return config.model_copy(update={"temperature": _TEMPERATURES[role]})
