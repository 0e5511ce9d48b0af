"""A teacher's model behind an OpenAI-compatible URL, and its questions in the form it takes."""

import json
import re
from contextlib import suppress
from typing import Any

from tiltyard.monsters.policy.moves import object_schema
from tiltyard.monsters.policy.prompts import format_reply
from tiltyard.monsters.teachers.questions import MAX_THOUGHT, Question, TeacherAnswer, TeacherConfig
from tiltyard.tasks.chat_client import MALFORMED, ChatClient, ChatReply, ChatRequest

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_MAX_LABEL = 60  # characters


class ServedModel:
    """A teacher that a server runs. Several threads may ask it at once."""

    def __init__(self, config: TeacherConfig, section: str) -> None:
        self._client = ChatClient(config, config.adapter or config.model, section)

    def answer(self, question: Question) -> TeacherAnswer:
        """Ask until there is an answer, and return it in the form that the question wants."""
        plain, labelled = (_strict_schema(question, is_labelled) for is_labelled in (False, True))
        request = ChatRequest(
            question.messages, plain, question.seed, question.max_tokens, labelled
        )
        reply = self._client.ask(request)
        # JSON can spell half of a surrogate pair, which no later request or file could hold.
        text = _as_answer(reply, question).encode(errors="replace").decode()
        return TeacherAnswer(text, not reply.is_cut_off)


def _as_answer(reply: ChatReply, question: Question) -> str:
    """Return the reply as JSON, or as a step if the question asks for one."""
    with suppress(*MALFORMED):
        value = json.loads(reply.text)
        if not question.is_step:
            return json.dumps(_unwrap(value, question), ensure_ascii=False)
        action = json.dumps(_unwrap(value["action"], question))
        return format_reply(str(value["think"]).replace("<", ""), action)
    thought = reply.thought
    if thought is None and reply.reasoning:
        thought = reply.reasoning.splitlines()[-1].replace("<", "")[:MAX_THOUGHT]
    if question.is_step and thought is not None:
        return f"<think>{thought}</think>{reply.text}"
    return reply.text


def _strict_schema(question: Question, is_labelled: bool) -> dict[str, Any]:
    """Rewrite a schema for OpenAI's `strict`: the root is an object, and every value has a type.

    With `is_labelled`, each alternative stands under a key of its own, for a server that refuses
    alternatives which begin with the same key.
    """
    schema = _add_types(question.schema)
    if is_labelled and (labels := _labels(question)):
        pairs = zip(labels, schema["anyOf"], strict=True)
        schema = {"anyOf": [object_schema({label: option}) for label, option in pairs]}
    if question.is_step:  # A schema describes only JSON, so the thought is a field too.
        return object_schema({"think": {"type": "string"}, "action": schema})
    return schema if question.schema.get("type") == "object" else object_schema({"answer": schema})


def _unwrap(value: Any, question: Question) -> Any:
    """Take an answer, or a step's action, out of the objects that `_strict_schema` put it in."""
    for keys in ([] if question.schema.get("type") == "object" else ["answer"], _labels(question)):
        if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in keys:
            (value,) = value.values()
    return value


def _add_types(schema: dict[str, Any]) -> dict[str, Any]:
    if "anyOf" in schema:
        return {"anyOf": list(map(_add_types, schema["anyOf"]))}
    if isinstance(fixed := schema.get("const"), dict):
        return object_schema({key: _add_types({"const": value}) for key, value in fixed.items()})
    if "properties" in schema:
        return object_schema({key: _add_types(part) for key, part in schema["properties"].items()})
    if "items" in schema:
        return schema | {"items": _add_types(schema["items"])}
    kind = schema.get("type") or _TYPES[type(schema["enum"][0] if "enum" in schema else fixed)]
    return {"type": kind} | {key: value for key, value in schema.items() if key != "maxLength"}


def _labels(question: Question) -> list[str]:
    """Name each alternative by its constants, since the model chooses it by writing its label."""
    names = ("_".join(_constants(option)) for option in question.schema.get("anyOf", ()))
    plain = (re.sub(r"\W", "_", name)[:_MAX_LABEL] for name in names)
    return [f"{name}_{number}" for number, name in enumerate(plain, 1)]


def _constants(schema: dict[str, Any]) -> list[str]:
    fixed = schema.get("const")
    values = fixed.values() if isinstance(fixed, dict) else [fixed]
    inner = [word for part in schema.get("properties", {}).values() for word in _constants(part)]
    return [value for value in values if isinstance(value, str)] + inner
