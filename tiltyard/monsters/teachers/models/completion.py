"""A chat completion, with its answer parted from a thinking model's reasoning."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from tiltyard.monsters.policy.prompts import format_reply
from tiltyard.monsters.teachers.models.questions import LONGEST_THOUGHT
from tiltyard.monsters.teachers.models.strict_schema import StrictSchema

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Completion:
    said: str  # after the reasoning
    thought: str | None
    is_cut_off: bool
    has_reasoned: bool
    refusal: str | None

    @classmethod
    def read(cls, body: bytes) -> Self | None:
        """Return None if the body is no chat completion."""
        with suppress(*_MALFORMED):
            whole = json.loads(body)
            choice = whole["choices"][0]
            message, reason = choice["message"], choice.get("finish_reason")
            apart = _text(message.get("reasoning") or message.get("reasoning_content"))
            thought, said = _parted(_text(message.get("content")))
            # A schema can keep the model from closing its thought, so all is taken for reasoning.
            if not said and reason != "length" and _is_json(apart):
                said, apart = apart, ""
            if thought is None and apart:
                thought = apart.splitlines()[-1].replace("<", "")[:LONGEST_THOUGHT]
            details = (whole.get("usage") or {}).get("completion_tokens_details") or {}
            has_reasoned = bool(apart or details.get("reasoning_tokens") or not said)
            refusal = reason if reason == "content_filter" else message.get("refusal")
            return cls(said, thought, reason == "length", has_reasoned, refusal)
        return None

    def answer(self, form: StrictSchema) -> str:
        """Return it as the question wants it: JSON, or a step."""
        with suppress(*_MALFORMED):
            value = json.loads(self.said)
            if not form.question.is_step:
                return json.dumps(form.unwrapped(value), ensure_ascii=False)
            action = json.dumps(form.unwrapped(value["action"]))
            return format_reply(str(value["think"]).replace("<", ""), action)
        if form.question.is_step and self.thought is not None:
            return f"<think>{self.thought}</think>{self.said}"
        return self.said


def _text(content: Any) -> str:
    """Some servers give a list of parts, among which is the reasoning."""
    parts = content if isinstance(content, list) else [{"text": content}]
    text = "".join(str(part.get("text") or "") for part in parts)
    return text.encode(errors="replace").decode().strip()


def _parted(content: str) -> tuple[str | None, str]:
    """Return the last thought and what follows it. A template may have opened that thought."""
    if _is_json(content):
        return None, content
    before, closed, after = content.rpartition("</think>")
    if closed:
        return before.rpartition("<think>")[2].strip(), after.strip()
    is_unclosed = content.startswith("<think>") and "<action>" not in content
    return None, "" if is_unclosed else content


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict)
    return False
