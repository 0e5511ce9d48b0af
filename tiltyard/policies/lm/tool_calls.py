"""Reads the tool calls in a reply, in the format in which the model's chat template writes them.

The format is found by trial. The template writes a known call, and the first reader that gets that
call back is the right one.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tiltyard.tasks.interface import Message, Reply
from tiltyard.tasks.solutions import CLOSE, OPEN

Call = tuple[str, dict[str, Any]]  # a tool's name, and its arguments
_Reader = Callable[[str], tuple[str, list[Call]]]  # It returns the text before the calls, and them.
TRIAL_CALL: Call = ("trial_tool", {"first_key": "first value", "second_key": "second value"})
_ARGUMENT_KEYS = ("arguments", "parameters")
_PYTHON_TAG = "<|python_tag|>"  # Llama may write it before a call, though its template does not.
# A call and one of its arguments, as Qwen3-Coder and Qwen3.5 write them, and then as GLM does.
_TAGGED = (
    (
        r"\s*<function=([^>\n]+)>(.*?)</function>\s*</tool_call>",
        r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>",
    ),
    (
        r"\s*([^<\s]+)(.*?)</tool_call>",
        r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    ),
)


@dataclass(frozen=True)
class CallReader:
    """Finds the calls in replies. A call that cannot be read becomes an error for the model."""

    read: _Reader
    example: str  # of the format, for that error
    is_single: bool  # The template refuses a turn with several calls.

    @classmethod
    def find(cls, written: str, tokenizer: Any, *, is_single: bool) -> "CallReader | None":
        """Return the reader for a template whose turn with `TRIAL_CALL` is `written`, if any."""
        written = written.rpartition(CLOSE)[2].strip()
        for read in _candidates(written, tokenizer):
            with suppress(ValueError):
                if read(written)[1] == [TRIAL_CALL]:
                    return cls(read, written.replace(TRIAL_CALL[0], "tool_name"), is_single)
        return None

    def with_calls(self, reply: Reply, earlier: int) -> Reply:
        """Return the reply with its calls, which are numbered after so many earlier ones."""
        thought, closed, said = reply.text.rpartition(CLOSE)
        if reply.cut_off or OPEN in said:
            return reply
        try:
            before, calls = self.read(said)
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else str(error)
            told = f"The tool call cannot be read ({cause}). Write it like this: {self.example}"
            return replace(reply, call_error=told)
        if self.is_single and len(calls) > 1:
            return replace(reply, call_error="Make only one tool call in a turn.")
        if not calls:
            return reply
        return replace(reply, calling=calling((thought + closed + before).rstrip(), calls, earlier))


def calling(content: str, calls: list[Call], earlier: int = 0) -> Message:
    """Return the assistant's message with these calls. Mistral wants ids of nine characters."""
    listed = [
        {"id": f"call{n:05}", "type": "function", "function": {"name": name, "arguments": given}}
        for n, (name, given) in enumerate(calls, earlier + 1)
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def _candidates(written: str, tokenizer: Any) -> Iterator[_Reader]:
    if opening := re.search(r"(\[\s*)?\{", written):
        marker = written[: opening.start()].strip()
        yield partial(_read_marked_json, marker) if marker else _read_bare_json
    yield from (partial(_read_tagged, *patterns) for patterns in _TAGGED)
    before, _, after = written.partition(TRIAL_CALL[0])
    if markers := re.findall(r"(?:<[^<>]+>|\[[A-Z_]+\])[^<\[]*\Z", before):
        yield partial(_read_named_json, markers[0], after.partition("{")[0].strip())
    if getattr(tokenizer, "response_template", None):
        yield partial(_read_by_tokenizer, tokenizer)


def _json_at(text: str) -> tuple[Any, str]:
    """Return the JSON value with which a text begins, and the rest."""
    text = text.lstrip()
    value, end = json.JSONDecoder(strict=False).raw_decode(text)
    json.dumps(value, ensure_ascii=False).encode()  # This refuses half a surrogate pair.
    return value, text[end:]


def _as_call(value: Any) -> Call:
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        raise ValueError("it should be an object with a name")
    arguments: Any = next((value[key] for key in _ARGUMENT_KEYS if key in value), {})
    if isinstance(arguments, str):  # OpenAI's format has them as JSON text.
        arguments, _ = _json_at(arguments)
    if not isinstance(arguments, dict):
        raise ValueError("its arguments should be an object")
    return value["name"], arguments


def _read_marked_json(marker: str, text: str) -> tuple[str, list[Call]]:
    """Read an object, or a list of them, after each marker, as Hermes and Qwen write them."""
    before, found, rest = text.partition(marker)
    calls: list[Call] = []
    while found:
        value, rest = _json_at(rest)
        calls += map(_as_call, value if isinstance(value, list) and value else [value])
        _, found, rest = rest.partition(marker)
    return before, calls


def _read_bare_json(text: str) -> tuple[str, list[Call]]:
    """Read a reply that is nothing but calls, as Llama writes them. Other JSON is an answer."""
    rest = text.strip().removeprefix(_PYTHON_TAG).lstrip()
    has_keys = '"name"' in rest and any(f'"{key}"' in rest for key in _ARGUMENT_KEYS)
    calls: list[Call] = []
    while has_keys and rest.startswith(("{", "[")):
        value, rest = _json_at(rest)
        calls += map(_as_call, value if isinstance(value, list) else [value])
        rest = rest.lstrip(";, \n")
    return "", calls


def _read_named_json(marker: str, separator: str, text: str) -> tuple[str, list[Call]]:
    """Read a name and then its arguments after each marker, as Mistral and DeepSeek write them."""
    before, found, rest = text.partition(marker)
    calls = []
    while found:
        if not (head := re.match(rf"\s*([\w.-]+)\s*{re.escape(separator)}", rest)):
            raise ValueError("it should begin with the tool's name")
        arguments, rest = _json_at(rest[head.end() :])
        calls.append(_as_call({"name": head[1], "arguments": arguments}))
        _, found, rest = rest.partition(marker)
    return before, calls


def _read_tagged(call: str, argument: str, text: str) -> tuple[str, list[Call]]:
    """Read calls whose arguments stand in tags. Their values stay text until a tool reads them."""
    before, *parts = text.split("<tool_call>")
    calls = []
    for part in parts:
        found = re.match(call, part, re.DOTALL)
        if not found or re.sub(argument, "", found[2], flags=re.DOTALL).strip():
            raise ValueError("a tag is missing or out of place")
        calls.append((found[1], dict(re.findall(argument, found[2], re.DOTALL))))
    return before, calls


def _read_by_tokenizer(tokenizer: Any, text: str) -> tuple[str, list[Call]]:
    """Read by the `response_template` that the model's makers gave its tokenizer."""
    try:
        message = tokenizer.parse_response(text, prefix="")
        calls = [_as_call(call["function"]) for call in message.get("tool_calls") or ()]
    except (KeyError, TypeError) as error:
        raise ValueError("a part of it is missing") from error
    return message.get("content") or "", calls
