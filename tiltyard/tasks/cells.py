"""One cell of a user's data, as text or as a conversation."""

import json
import re
import reprlib
from collections.abc import Mapping
from typing import Any

from tiltyard.tasks.columns import parse_cell
from tiltyard.tasks.interface import PARTS, AssistantTurn, Message, Messages

# These are the names of ShareGPT, HH-RLHF and OpenAI's first form of function calls.
_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function": "tool"}
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")
_SHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|(VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!)|Err:5\d\d")
_BESIDE_CONTENT = ("tool_calls", "reasoning_content", "reasoning", "thinking")
_LARGEST_WHOLE_FLOAT = 2**53


class BadCell(ValueError):
    """Its row's place is added where it is caught."""


def is_empty(cell: Any) -> bool:
    """Say whether a cell holds nothing, or only a spreadsheet's error such as `#DIV/0!`."""
    if isinstance(cell, str):
        return not (text := cell.strip()) or bool(_SHEET_ERROR.fullmatch(text))
    is_nan = cell != cell
    return cell is None or cell == [] or is_nan


def without_nulls(cell: Any, spared: tuple[str, ...] = ()) -> Any:
    """Drop the keys whose value is null, at any depth, but for what the `spared` keys hold."""
    if isinstance(cell, list):
        return [without_nulls(item, spared) for item in cell]
    if not isinstance(cell, Mapping):
        return cell
    return {
        key: one if key in spared else without_nulls(one, spared)
        for key, one in cell.items()
        if one is not None or key in spared
    }


def as_text(cell: Any, name: str) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool) or not isinstance(cell, int | float):
        raise BadCell(f"{name} should be text, not {reprlib.repr(cell)}")
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) <= _LARGEST_WHOLE_FLOAT
    return str(int(cell) if is_whole else cell)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def as_messages(cell: Any, name: str) -> Messages | None:
    """None for what is not a conversation."""
    if cell is None:
        return None
    if isinstance(cell, str) and _SPEAKER.match(cell):
        parts = _SPEAKER.split(cell)[1:]
        cell = [
            {"from": who, "value": text} for who, text in zip(parts[::2], parts[1::2], strict=True)
        ]
    listed = parse_cell(cell)
    if name != "prompt" and isinstance(listed, dict) and _is_assistants(listed):
        listed = [listed]
    if not (isinstance(listed, list) and listed and isinstance(listed[0], Mapping)):
        return None
    if not listed[0].keys() & {"role", "from"} and (isinstance(cell, str) or name == "completion"):
        return None  # text that happens to be JSON, or a list of actions
    return [_message(one, name) for one in listed]


def _is_assistants(lone: Mapping[str, Any]) -> bool:
    """Tell one message from a JSON answer that happens to have a key `role`."""
    if lone.get("from") in ("gpt", "function_call"):
        return "value" in lone
    return lone.get("role") == "assistant" and not lone.keys().isdisjoint(("content", "tool_calls"))


def _message(given: Any, name: str) -> Message:
    # A table gives every message the keys of all, as nulls or as empty lists.
    fields = given.items() if isinstance(given, Mapping) else ()
    message = {key: one for key, one in fields if one is not None}
    role = message.pop("from", message.get("role"))
    content = message.pop("value", message.get("content"))
    if not isinstance(role, str):
        raise BadCell(f"each message in {name} should have a role and a content")
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if role == "function_call":  # ShareGPT's
        role, content, calls = "assistant", None, content
    role = _ROLES.get(role.lower(), role.lower())
    if calls := _tool_calls(calls, name):
        message["tool_calls"] = calls
    if content is None and any(message.get(key) for key in _BESIDE_CONTENT):
        content = ""
    if role == "tool" and isinstance(content, Mapping | list | bool) and not _is_parts(content):
        content = as_json(content)
    parts = content if isinstance(content, list) else [content]
    texts = [_text_of_part(part, name) for part in parts]
    if len(texts) > 1:
        message[PARTS] = [{"type": "text", "text": text} for text in texts]
    return message | {"role": role, "content": "".join(texts)}


def _is_parts(content: Any) -> bool:
    is_listed = isinstance(content, list) and bool(content)
    return is_listed and all(
        isinstance(one, Mapping) and one.get("type") == "text" for one in content
    )


def _text_of_part(part: Any, name: str) -> str:
    if isinstance(part, Mapping) and part.get("text") is None and "type" in part:
        raise BadCell(f"a message in {name} has a part of type {part['type']!r}, which is no text")
    text = part.get("text") if isinstance(part, Mapping) else part
    return as_text(text, f"the content of a message in {name}")


def _objects(cell: Any) -> list[Any]:
    """Read a list of objects, or a lone one. The list, or each object, may be JSON text."""
    listed = None if is_empty(cell) else parse_cell(cell)
    listed = list(listed) if isinstance(listed, list | tuple) else [listed] * (listed is not None)
    return list(map(parse_cell, listed))


def _tool_calls(cell: Any, name: str) -> list[dict[str, Any]]:
    """Give calls the form that chat templates read. A null inside `arguments` is an argument."""
    calls = []
    for given in _objects(cell):
        call = without_nulls(given, spared=("arguments",))
        function = parse_cell(call.get("function", call)) if isinstance(call, Mapping) else None
        if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
            raise BadCell(f"each tool call in {name} should have a function with a name")
        if "function" not in call:
            call = {"type": "function"} | {key: call[key] for key in ("id",) if key in call}
            function = {key: one for key, one in function.items() if key not in call}
        arguments = {} if is_empty(function.get("arguments")) else function["arguments"]
        calls.append(call | {"function": {**function, "arguments": arguments}})
    return calls


def as_tools(cell: Any) -> list[Any]:
    """Read JSON schemas of functions. From Python they may be the functions themselves."""
    tools = without_nulls(_objects(cell), spared=("default", "const"))
    if not all(isinstance(tool, Mapping) or callable(tool) for tool in tools):
        raise BadCell(f"tools should be a list of JSON schemas, not {reprlib.repr(cell)}")
    return list(map(_with_parameters_read, tools))


def _with_parameters_read(tool: Any) -> Any:
    if not isinstance(tool, dict):
        return tool
    inner = (key for key in ("function", "parameters") if key in tool)
    return tool | {key: _with_parameters_read(parse_cell(tool[key])) for key in inner}


def as_reply(cell: Any, name: str) -> AssistantTurn | None:
    """Read the assistant's turn: its text, or its whole message where that has other fields."""
    if messages := as_messages(cell, name):
        if len(messages) > 1:
            raise BadCell(f"{name} holds several messages. A conversation goes in messages")
        (message,) = messages
        if not is_learned(message):
            return None
        if message.keys() == {"role", "content"}:
            return str(message["content"])
        return message | {"role": "assistant"}
    if cell is None:
        return None
    return as_json(cell) if isinstance(cell, Mapping) else as_text(cell, name)


def is_learned(message: Message) -> bool:
    """Say whether a turn has something to learn. In OpenAI's format a weight of 0 skips it."""
    has_something = any(message.get(key) for key in ("content", *_BESIDE_CONTENT))
    return has_something and message.get("weight") != 0
