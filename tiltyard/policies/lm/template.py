"""From messages to text, by the model's chat template: a prompt, and the turn that answers it."""

import inspect
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2

from tiltyard.core.errors import BadInput
from tiltyard.tasks.interface import (
    PARTS,
    AssistantTurn,
    Message,
    Messages,
    as_message,
    split_arguments,
    turn_text,
)

_OPEN, _CLOSE = "<think>", "</think>"
_PREFILL = re.compile(r"<think>\s*(</think>\s*)?\Z")
_MARK = "\N{SNOWMAN}"
_ASKED: Message = {"role": "user", "content": "?"}
_REASONING = ("reasoning_content", "reasoning", "thinking")
_PASSED_ON = ("tools", "documents")  # of apply_chat_template's own parameters


@dataclass(frozen=True)
class Written:
    """A prompt and a turn as text, with all that the template writes after a turn."""

    prompt: str
    turn: str
    is_exact: bool = False  # The template wrote the two as one text.


class ChatTemplate:
    """With no chat template in use, messages are joined by line breaks."""

    def __init__(self, tokenizer: Any, model_name: str, *, wanted: bool) -> None:
        self._tokenizer, self._model_name = tokenizer, model_name
        self._roles_with_parts: dict[str, bool] = {}
        self.is_used = wanted and bool(tokenizer.chat_template)
        answered = self._render([_ASKED, as_message(_MARK)], ask=False) if self.is_used else ""
        self._writes_turns = _MARK in answered  # Some write prompts only.
        self.after_text = answered.partition(_MARK)[2]  # what follows the assistant's last words

    def prompt(self, prompt: Messages) -> str:
        """Render a prompt. If it ends with the assistant's words, they are carried on as in TRL."""
        return "".join(self._asked_and_begun(prompt))

    def prefill(self, prompt: Messages) -> str:
        """Return the thought, open or closed, that the prompt has written for the model."""
        return self._prefill(*self._asked_and_begun(prompt))

    def exchange(self, prompt: Messages, turn: AssistantTurn) -> Written:
        """Render a prompt and the turn after it. Only a turn of text carries on begun words."""
        if not self._writes_turns or (isinstance(turn, str) and is_begun(prompt)):
            if "tool_calls" in as_message(turn):
                raise self._drops_calls()
            asked, begun = self._asked_and_begun(prompt)
            left = _after(self._prefill(asked, begun), turn_text(turn))
            return Written(asked + begun, left + self.after_text)
        message = as_message(turn)
        asked, whole = self._render(prompt), self._render([*prompt, message], ask=False)
        if "tool_calls" in message and self._ignores([*prompt, message], whole, "tool_calls"):
            raise self._drops_calls()
        if whole.startswith(asked) and not _lost_thought(message, whole[len(asked) :]):
            return Written(asked, whole[len(asked) :], is_exact=True)
        return self._realigned(prompt, message, asked, whole)

    def _realigned(self, prompt: Messages, message: Message, asked: str, whole: str) -> Written:
        """Fit a turn to the prompt that the model is given, where the template wrote another.

        Templates write a finished turn as history: without the thought that they open for the
        model, without the model's own thought, or with the system prompt somewhere else.
        """
        plain = self._render([*prompt, as_message(_MARK)], ask=False)
        start = len(os.path.commonprefix([whole, plain]))  # noqa: RUF071 - these are no paths
        turn, prefill = whole[start:], self._prefill(asked, "")
        if thought := _lost_thought(message, turn):
            turn = thought + turn
        elif asked.startswith(whole[:start]) and not _is_open(prefill) and _thinks(message):
            return Written(whole[:start], turn, is_exact=True)  # It asks for no thought by default.
        return Written(asked, _after(prefill, turn))

    def ignored_fields(self, prompt: Messages, turn: AssistantTurn | None) -> list[str]:
        """Name what a conversation has, and the template does not show to the model."""
        whole = prompt if turn is None else [*prompt, as_message(turn)]
        (messages, arguments), text = split_arguments(whole), self._render(whole, ask=False)
        found = []
        if "tools" in arguments:
            with suppress(BadInput):  # A template that needs them has read them.
                found += ["tools"] * (self._render(messages, ask=False) == text)
        if turn is not None and self._ignores(whole, text, *_REASONING):
            found.append("reasoning_content")
        calls = (place for place, one in enumerate(whole) if "tool_calls" in one)
        if (place := next(calls, None)) is not None:
            called = whole[: place + 1]
            with suppress(BadInput):
                ignores = self._ignores(called, self._render(called, ask=False), "tool_calls")
                found += ["tool_calls"] * ignores
        return found

    def _ignores(self, conversation: Messages, text: str, *fields: str) -> bool:
        """Say whether the last message has such a field, and renders the same without it."""
        *before, last = conversation
        if not any(last.get(name) for name in fields):
            return False
        bare = {key: one for key, one in last.items() if key not in fields}
        try:
            return self._render([*before, bare], ask=False) == text
        except BadInput:
            return False

    def _drops_calls(self) -> BadInput:
        if not self.is_used:
            return BadInput(
                f"{self._model_name} uses no chat template, so it cannot write tool_calls."
            )
        return BadInput(
            f"The chat template of {self._model_name} does not write tool_calls, so the model "
            "would learn to stop in their place. Use a model whose template does, or put the "
            "calls in the content."
        )

    def _asked_and_begun(self, prompt: Messages) -> tuple[str, str]:
        """A thought that the template has opened is not opened again."""
        if not is_begun(prompt):
            return self._render(prompt), ""
        asked, begun = self._render(prompt[:-1]), prompt[-1]["content"]
        opened = self._prefill(asked, "")
        if opened and _PREFILL.fullmatch(begun):
            begun = begun.removeprefix(_OPEN) if _is_open(opened) else ""
        return asked, begun

    def _prefill(self, asked: str, begun: str) -> str:
        opened = _PREFILL.match(asked, max(0, asked.rfind(_OPEN))) if self.is_used else None
        found = _PREFILL.match((opened[0] if opened else "") + begun)
        return found[0] if found else ""

    def _render(self, conversation: Messages, *, ask: bool = True) -> str:
        if not self.is_used:
            return "\n".join(one["content"] for one in split_arguments(conversation)[0])
        return str(self.apply(conversation, ask=ask, tokenize=False))

    def apply(self, conversation: Messages, *, ask: bool, tokenize: bool) -> Any:
        """Call `apply_chat_template`. With `ask`, it adds the prompt for the assistant's turn."""
        messages, arguments = split_arguments(conversation)
        for name in arguments.keys() & self._reserved if arguments else ():
            raise BadInput(f"chat_template_kwargs cannot give {name}, which training sets.")
        options = {"add_generation_prompt": ask, "tokenize": tokenize, "return_dict": False}
        try:
            fitted = list(map(self._fitted, messages))
            return self._tokenizer.apply_chat_template(fitted, **arguments, **options)
        except (jinja2.TemplateError, ValueError, TypeError) as error:
            roles = ", ".join(message["role"] for message in messages[:8])
            raise BadInput(
                f"The chat template of {self._model_name} refuses a prompt ({roles}): {error}"
            ) from None

    @cached_property
    def _reserved(self) -> set[str]:
        own = inspect.signature(self._tokenizer.apply_chat_template).parameters
        return {*own, "messages"}.difference(_PASSED_ON)

    def _fitted(self, message: Message) -> Message:
        """Give content and arguments in a form that this template can read."""
        if parts := message.get(PARTS):
            is_whole = "".join(part["text"] for part in parts) == message["content"]
            message = {key: one for key, one in message.items() if key != PARTS}
            message |= {"content": parts} if is_whole and self._reads_parts(message["role"]) else {}
        if calls := message.get("tool_calls"):
            message = message | {"tool_calls": list(map(self._fitted_call, calls))}
        return message

    def _fitted_call(self, call: dict[str, Any]) -> dict[str, Any]:
        arguments = call["function"]["arguments"]
        if isinstance(arguments, str) and str not in self._argument_types:
            with suppress(ValueError):
                arguments = json.loads(arguments)
        elif not isinstance(arguments, str) and self._argument_types == {str}:
            arguments = json.dumps(arguments, ensure_ascii=False)
        return call | {"function": call["function"] | {"arguments": arguments}}

    @cached_property
    def _argument_types(self) -> set[type]:
        """Most templates read an object, and would quote JSON text again. A few read only text."""

        def shown(arguments: Any) -> str:
            called = {"name": "f", "arguments": arguments}
            call = {"id": "call00001", "type": "function", "function": called}
            schema = {"type": "object", "properties": {}, "required": []}
            function = {"name": "f", "description": "", "parameters": schema}
            tools = [{"type": "function", "function": function}]
            return self._tried([_ASKED, as_message("") | {"tool_calls": [call]}], tools=tools)

        sample = {"a": _MARK}
        text = json.dumps(sample, ensure_ascii=False)
        of_text, of_object = shown(text), shown(sample)
        reads_object = _MARK in of_object
        is_no_worse = of_text == of_object or not reads_object or repr(sample) in of_object
        reads = {str: text in of_text and is_no_worse, dict: reads_object}
        return {kind for kind, is_read in reads.items() if is_read}

    def _reads_parts(self, role: str) -> bool:
        """Others fail on a list of parts, drop it, or write it as Python does."""
        if role not in self._roles_with_parts:
            message: Message = {"role": role, "content": [{"type": "text", "text": _MARK}]}
            shown = self._tried(
                {"system": [message, _ASKED], "user": [message]}.get(role, [_ASKED, message])
            )
            self._roles_with_parts[role] = _MARK in shown and not re.search(f"['\"]{_MARK}", shown)
        return self._roles_with_parts[role]

    def _tried(self, messages: Messages, **arguments: Any) -> str:
        try:
            return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **arguments))
        except (jinja2.TemplateError, ValueError, TypeError):
            return ""


def is_begun(prompt: Messages) -> bool:
    """Say whether a prompt ends with words of the assistant's, for the model to carry on."""
    messages = split_arguments(prompt)[0]
    last = messages[-1]
    return len(messages) > 1 and last["role"] == "assistant" and "tool_calls" not in last


def _is_open(prefill: str) -> bool:
    return bool(prefill) and _CLOSE not in prefill


def _thinks(message: Message) -> bool:
    return _CLOSE in message["content"] or any(message.get(name) for name in _REASONING)


def _lost_thought(message: Message, turn: str) -> str:
    """Return the thought in a message's own text, if the template has left it out of the turn."""
    thought, closed, said = message["content"].rpartition(_CLOSE)
    words = thought.replace(_OPEN, "").strip()
    if (
        not words
        or (words in turn and _CLOSE in turn)
        or words in turn.replace(said.strip(), "", 1)
    ):
        return ""
    return str(thought + closed)


def _after(prefill: str, text: str) -> str:
    """Return what is left of `text` for the model to write."""
    if not prefill:
        return text
    if _CLOSE in prefill:
        return text.rpartition(_CLOSE)[2].lstrip()
    return text.removeprefix(_OPEN).lstrip() if _CLOSE in text else f"{_CLOSE}{text}"
