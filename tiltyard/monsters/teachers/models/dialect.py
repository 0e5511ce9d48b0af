"""The form of request that one OpenAI-compatible server takes, as learned from its refusals."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from tiltyard.monsters.teachers.models.questions import Question, TeacherConfig
from tiltyard.monsters.teachers.models.strict_schema import StrictSchema

THINKING_TOKENS = 25_000  # which OpenAI advises to leave for reasoning

_OF_THE_SCHEMA = re.compile(r"response.format|schema|grammar|structured.output|guided|\bstrict\b")
_OF_THE_LIMIT = re.compile(r"max_(completion_)?tokens|context.(length|size|window)")


@dataclass(frozen=True)
class Dialect:
    # Ollama ignores the newer name, so the older one is used until it is refused.
    limit_name: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    left_out: frozenset[str] = frozenset()  # the fields that it refuses
    schema: Literal["strict", "labelled", "loose", "none"] = "strict"
    thinks: bool = False  # its hidden reasoning counts against the limit

    def request(self, config: TeacherConfig, question: Question, tokens: int) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "model": config.adapter or config.model,
            "messages": question.messages,
            "temperature": config.temperature,
            self.limit_name: tokens + THINKING_TOKENS * self.thinks,
            "seed": question.seed,
        }
        if self.schema != "none":
            form = {"name": "answer", "schema": self.form(question).schema}
            strict = {} if self.schema == "loose" else {"strict": True}
            fields["response_format"] = {"type": "json_schema", "json_schema": form | strict}
        return {name: value for name, value in fields.items() if name not in self.left_out}

    def form(self, question: Question) -> StrictSchema:
        return StrictSchema(question, is_labelled=self.schema == "labelled")

    def after(self, complaint: str) -> Self:
        """Return the dialect that avoids what a 400 names. If there is none, return this one."""
        said = complaint.lower()
        if "invalid schema" in said:  # it quotes names from the schema, which may be any words
            return self._with_less_of_a_schema(said)
        if "could not finish the message" in said:  # OpenAI, where reasoning took every token
            return replace(self, thinks=True)
        if "max_completion_tokens" in said and re.search("unsupported|not supported", said):
            return replace(self, limit_name="max_completion_tokens", thinks=True)
        if _OF_THE_LIMIT.search(said):  # without a limit, vLLM gives what its context has left
            return self._without(self.limit_name) if self.thinks else self
        for name in ("temperature", "seed"):
            if name not in self.left_out and re.search(rf"\b{name}\b", said):
                return self._without(name)
        return self._with_less_of_a_schema(said) if _OF_THE_SCHEMA.search(said) else self

    def losses(self) -> list[str]:
        """Return what the user asked for and does not get, as the ends of sentences."""
        found = {
            "refuses a temperature, so it samples at its own": "temperature" in self.left_out,
            "refuses a strict schema, so it is only shown one": self.schema == "loose",
            "refuses a schema, so none holds its answers": self.schema == "none",
        }
        return [loss for loss, is_so in found.items() if is_so]

    def _with_less_of_a_schema(self, said: str) -> Self:
        if self.schema == "strict" and "first key" in said:
            return replace(self, schema="labelled")
        if self.schema in ("strict", "labelled") and re.search("invalid schema|strict", said):
            return replace(self, schema="loose")
        return replace(self, schema="none")

    def _without(self, name: str) -> Self:
        return replace(self, left_out=self.left_out | {name})


def complaint_in(body: bytes) -> str:
    """Return an error's own words, and the parameter that it names."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        found = json.loads(body)
        error = found.get("error", found)  # older versions of vLLM do not nest it
        words, parameter = error["message"], error.get("param")
        return f"{words} ({parameter})" if parameter and parameter not in words else str(words)
    return body.decode(errors="replace")
