"""A user's functions as tools: their schemas, and the answer to each call that a model makes."""

import ast
import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from tiltyard.core.errors import BadInput, require_extra
from tiltyard.core.references import resolve

_UNDESCRIBED = "undescribed"


class BadCall(Exception):
    """The model's call does not fit any tool. The text is for the model to read."""


@dataclass(frozen=True)
class Tool:
    """A function that the model may call, with the JSON schema that the prompt shows."""

    function: Callable[..., Any]
    schema: dict[str, Any]
    hints: Mapping[str, Any]  # the type of each parameter

    @property
    def name(self) -> str:
        """The name by which the model calls it."""
        return str(self.schema["function"]["name"])

    def read_arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as the types that the function declares, or raise `BadCall`."""
        takes = f"It takes {', '.join(self.hints) or 'none'}."
        for name in given:
            if name not in self.hints:
                raise BadCall(f"{self.name} has no argument {name}. {takes}")
        for name in self.schema["function"]["parameters"].get("required", ()):
            if name not in given:
                raise BadCall(f"{self.name} needs the argument {name}. {takes}")
        return {name: self._convert(name, value) for name, value in given.items()}

    def _convert(self, name: str, value: Any) -> Any:
        """Some templates write every argument as text, in JSON's notation or in Python's."""
        adapter: TypeAdapter[Any] = TypeAdapter(self.hints[name])
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Input ")
        for parse in (json.loads, ast.literal_eval) if isinstance(value, str) else ():
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return adapter.validate_python(parse(value))
        raise BadCall(f"The argument {name} of {self.name} {reason}.")


def load_tools(references: Sequence[str]) -> dict[str, Tool]:
    """Import the functions that `task.tools` names, and return them by their own names."""
    tools: dict[str, Tool] = {}
    for tool in map(_load_tool, references):
        if tools.setdefault(tool.name, tool) is not tool:
            raise BadInput(f"task.tools has two tools named {tool.name}. A call could mean either.")
    return tools


def _load_tool(reference: str) -> Tool:
    require_extra("text", "transformers")
    from transformers.utils import DocstringParsingException, TypeHintParsingException

    function = resolve(reference, "task.tools")
    if not (inspect.isroutine(function) and function.__name__.isidentifier()):
        raise BadInput(f"task.tools: {reference} should be a function that has a name.")
    try:
        parameters = inspect.signature(function).parameters
        hints = dict.fromkeys(parameters, Any) | get_type_hints(function)
        schema = _schema(function, hints)
    except (DocstringParsingException, TypeHintParsingException, NameError, ValueError) as error:
        raise BadInput(
            f"task.tools: {reference} needs a docstring, and its type hints must be of JSON's "
            f"kinds. {error.args[0]}"
        ) from None
    for name, parameter in parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise BadInput(f"task.tools: a model cannot give {name} to {reference} by its name.")
    return Tool(function, schema, {name: hints[name] for name in parameters})


def _schema(function: Callable[..., Any], hints: dict[str, Any]) -> dict[str, Any]:
    """Return what transformers makes of a function, but let an argument lack a hint or a text."""
    from transformers.utils.chat_template_utils import (
        get_json_schema,
        parse_google_format_docstring,
    )

    signature, docstring = inspect.signature(function), inspect.getdoc(function) or ""
    described = parse_google_format_docstring(docstring)[1] or {}
    missing = [name for name in signature.parameters if name not in described]
    if docstring and missing:
        lines = "".join(f"\n    {name}: {_UNDESCRIBED}" for name in missing)
        start = re.search(r"\n\s*Args:", docstring) or re.search(
            r"(?=\n\s*(Returns|Raises):)|\Z", docstring
        )
        assert start is not None
        docstring = f"{docstring[: start.start()]}\n\nArgs:{lines}{docstring[start.end() :]}"
    hinted = [one.replace(annotation=hints[name]) for name, one in signature.parameters.items()]
    stand_in: Any = functools.wraps(function)(lambda: None)
    stand_in.__doc__, stand_in.__annotations__ = docstring, hints
    stand_in.__signature__ = signature.replace(parameters=hinted)
    schema = dict(get_json_schema(stand_in))
    for name in missing:
        del schema["function"]["parameters"]["properties"][name]["description"]
    return schema


def answer_call(
    tools: Mapping[str, Tool], name: str, arguments: Mapping[str, Any], wait: Callable[[Any], Any]
) -> tuple[str, bool]:
    """Return a call's result as text, and whether it is an error. `wait` awaits an async result."""
    try:
        if name not in tools:
            raise BadCall(f"There is no tool {name}. The tools are {', '.join(tools)}.")
        tool = tools[name]
        return _as_text(wait(tool.function(**tool.read_arguments(arguments)))), False
    except BadCall as error:
        return str(error), True
    except (Exception, SystemExit) as error:
        return f"{name} raised {type(error).__name__}: {error}", True


def _as_text(result: Any) -> str:
    if isinstance(result, bytes):
        return result.decode(errors="replace")
    result = result.tolist() if hasattr(result, "tolist") else result
    if isinstance(result, dict | list | tuple):
        with suppress(TypeError, ValueError):  # A key may be of a kind that JSON lacks.
            return json.dumps(result, ensure_ascii=False, default=str)
    return str(result)


def with_schemas(arguments: Mapping[str, Any], tools: Mapping[str, Tool]) -> Mapping[str, Any]:
    """Add the tools to a row's arguments for the chat template. The row's own schemas stay."""
    if not tools:
        return arguments
    own = arguments.get("tools", [])
    names = {one.__name__ if callable(one) else one.get("function", one).get("name") for one in own}
    added = [tool.schema for name, tool in tools.items() if name not in names]
    return {**arguments, "tools": [*own, *added]}
