"""A question's schema in the subset that OpenAI's `strict` takes, and the way back from it."""

import re
from dataclasses import dataclass
from typing import Any

from tiltyard.monsters.policy.moves import object_schema
from tiltyard.monsters.teachers.models.questions import Question

Schema = dict[str, Any]

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_LONGEST_LABEL = 60


@dataclass(frozen=True)
class StrictSchema:
    """The root is an object, and every value has a type.

    With `is_labelled`, each alternative of the question stands under a key of its own, for a server
    that refuses alternatives which begin with the same key.
    """

    question: Question
    is_labelled: bool = False

    @property
    def schema(self) -> Schema:
        inner = _typed(self.question.schema)
        if self.is_labelled and self._labels:
            pairs = zip(self._labels, inner["anyOf"], strict=True)
            inner = {"anyOf": [object_schema({label: option}) for label, option in pairs]}
        if self.question.is_step:  # a schema describes only JSON, so the thought is a field too
            return object_schema({"think": {"type": "string"}, "action": inner})
        return object_schema({"answer": inner}) if self._is_wrapped else inner

    def unwrapped(self, value: Any) -> Any:
        """Return an answer or a step's action as the question's own schema has it."""
        for keys in (["answer"] if self._is_wrapped else [], self._labels):
            if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in keys:
                (value,) = value.values()
        return value

    @property
    def _is_wrapped(self) -> bool:
        return self.question.schema.get("type") != "object"

    @property
    def _labels(self) -> list[str]:
        """They name the choice, since the model writes one before anything else."""
        named = ("_".join(_constants(one)) for one in self.question.schema.get("anyOf", ()))
        plain = (re.sub(r"\W", "_", words)[:_LONGEST_LABEL] for words in named)
        return [f"{words}_{number}" for number, words in enumerate(plain, 1)]


def _typed(schema: Schema) -> Schema:
    if "anyOf" in schema:
        return {"anyOf": list(map(_typed, schema["anyOf"]))}
    if isinstance(fixed := schema.get("const"), dict):
        return object_schema({name: _typed({"const": one}) for name, one in fixed.items()})
    if "properties" in schema:
        return object_schema({name: _typed(one) for name, one in schema["properties"].items()})
    if "items" in schema:
        return schema | {"items": _typed(schema["items"])}
    kind = schema.get("type") or _TYPES[type(schema["enum"][0] if "enum" in schema else fixed)]
    return {"type": kind} | {name: one for name, one in schema.items() if name != "maxLength"}


def _constants(schema: Schema) -> list[str]:
    fixed = schema.get("const")
    values = fixed.values() if isinstance(fixed, dict) else [fixed]
    inner = [word for one in schema.get("properties", {}).values() for word in _constants(one)]
    return [one for one in values if isinstance(one, str)] + inner
