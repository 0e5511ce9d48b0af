"""Conversion between messages and token ids, by the model's own chat template."""

import inspect
import json
import os
import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import jinja2
import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array
from tiltyard.policies.lm.config import TextConfig
from tiltyard.policies.lm.source import CausalLM
from tiltyard.policies.lm.tool_calls import TRIAL_CALL, CallReader, calling
from tiltyard.policies.lm.tool_template import with_tools
from tiltyard.tasks.interface import (
    PARTS,
    UNREAD_CALL,
    AssistantTurn,
    Message,
    Messages,
    PlainText,
    PromptCompletion,
    as_message,
    attach_arguments,
    split_arguments,
    turn_text,
)
from tiltyard.tasks.solutions import CLOSE, OPEN

_PREFILL = re.compile(r"<think>\s*(</think>\s*)?\Z")
_PROBE = "\N{SNOWMAN}"  # Rendering this shows what a template does with a message.
_USER_MESSAGE: Message = {"role": "user", "content": "?"}
_REASONING = ("reasoning_content", "reasoning", "thinking")
_PASSED_ON = ("tools", "documents")  # of apply_chat_template's own parameters
# This noncharacter goes inside each control token of a `PlainText`. The parts on its two sides are
# tokenised apart, so the model reads the token's spelling, and never gets its id.
_SPLIT = "\ufdd0"
_TRIAL_PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": "string", "description": "?"} for key in TRIAL_CALL[1]},
    "required": list(TRIAL_CALL[1]),
}
_TRIAL_FUNCTION = {"name": TRIAL_CALL[0], "description": "?", "parameters": _TRIAL_PARAMETERS}
_TRIAL_TOOLS = [{"type": "function", "function": _TRIAL_FUNCTION}]


@dataclass(frozen=True)
class _Rendered:
    """A prompt and a turn as text, with all that the template writes after a turn."""

    prompt: str
    turn: str
    is_exact: bool = False  # The template wrote the two as one text.


class ChatTokenizer:
    """Encodes and decodes conversations, and knows which tokens end a turn."""

    def __init__(self, tokenizer: Any, model: CausalLM, config: TextConfig) -> None:
        self.tokenizer = tokenizer
        self.template = ChatTemplate(tokenizer, config)
        listed = [model.generation_config.eos_token_id, tokenizer.eos_token_id]
        ends = {int(token) for ids in listed if ids is not None for token in np.ravel(ids)}
        (following,) = self._encode([self.template.after_text.strip()])
        self.end_id: int = self._end_of_turn(following.tolist(), ends, config.model)
        self.end_ids = frozenset({*ends, self.end_id})
        self._between_turns = self._after_end(following.tolist(), ends)
        self._pad_id = tokenizer.pad_token_id
        context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.max_tokens = min(config.max_tokens, context or config.max_tokens)

    def _end_of_turn(self, following: list[int], ends: set[int], name: str) -> int:
        """Choose the token that the template itself writes after the assistant's text."""
        known = {*ends, *self.tokenizer.all_special_ids}
        if not ends.intersection(following):  # A base model does not list its template's token.
            added = self.tokenizer.added_tokens_decoder
            known.update(number for number, token in added.items() if token.special)
        from_template = [token_id for token_id in following[:1] if token_id in known]
        from_template += [token_id for token_id in following if token_id in ends]
        choices = [*from_template, self.tokenizer.eos_token_id, *ends]
        if (end := next((token_id for token_id in choices if token_id is not None), None)) is None:
            raise BadInput(f"policy.model={name} has no end-of-sequence token.")
        return int(end)

    def _after_end(self, following: list[int], ends: set[int]) -> str:
        """Return the text that the template writes once the model has stopped."""
        after = self.template.after_text
        for token_id in (*(token_id for token_id in following if token_id in ends), self.end_id):
            if (token := self.tokenizer.convert_ids_to_tokens(token_id)) and token in after:
                return after.partition(token)[2]
        return after[len(after.rstrip()) :]

    def encode_prompts(self, conversations: Sequence[Messages]) -> list[Array]:
        """Return each prompt's ids. Equal prompts come back as one array."""
        distinct = {id(messages): messages for messages in conversations}
        texts = {key: self.template.render_prompt(messages) for key, messages in distinct.items()}
        unique = {text: distinct[key] for key, text in texts.items()}
        sources = [(_before_reply(prompt), True) for prompt in unique.values()]
        ids = dict(zip(unique, self._encode_rendered(list(unique), sources), strict=True))
        return [ids[texts[id(messages)]] for messages in conversations]

    def encode_continuation(self, before: Messages, ids: Array, after: Messages) -> Array | None:
        """Return `ids`, which are of a prompt and its reply, and then the rest of a longer prompt.

        Return None if the template rewrites what came before, such as by dropping a thought.
        """
        added = self.template.render_addition(before, after, self._end_tokens)
        if added is None:
            return None
        (encoded,) = self._encode([added])  # It opens with an end token, and `ids` has its own.
        return np.concatenate([ids, encoded[1:]]) if encoded[0] in self.end_ids else None

    @cached_property
    def _end_tokens(self) -> list[str]:
        return list(filter(None, self.tokenizer.convert_ids_to_tokens(sorted(self.end_ids))))

    @cached_property
    def call_reader(self) -> CallReader:
        """The reader of tool calls. A template whose calls cannot be read is refused."""
        template, prompt = self.template, attach_arguments([_USER_MESSAGE], {"tools": _TRIAL_TOOLS})
        written = template.render_completion(prompt, calling("", [TRIAL_CALL])).turn
        for token in self._end_tokens:
            written = written.partition(token)[0]
        is_single = not template.writes_calls(2)
        if reader := CallReader.find(written, self.tokenizer, is_single=is_single):
            return reader
        raise BadInput(
            f"The chat template of {template.model_name} writes a tool call as {written!r}, which "
            "Tiltyard cannot read. Give its tokenizer a response_template, as transformers defines."
        )

    def encode_completions(self, examples: Sequence[PromptCompletion]) -> list[tuple[Array, Array]]:
        """Return the ids of each prompt and of its completion, which ends with an end token."""
        rendered = [self.template.render_completion(*example) for example in examples]
        turns = [text.turn.removesuffix(self._between_turns) for text in rendered]
        prompt_sources = [
            (_before_reply(prompt) if isinstance(turn, str) else prompt, True)
            for prompt, turn in examples
        ]
        prompts = self._encode_rendered([text.prompt for text in rendered], prompt_sources)
        if not self.template.is_used:
            pairs = zip(prompts, self._encode(turns), strict=True)
            return [(prompt, np.append(turn, self.end_id)) for prompt, turn in pairs]
        sources = [
            ([*prompt, as_message(turn)], False) if text.is_exact else source
            for (prompt, turn), text, source in zip(examples, rendered, prompt_sources, strict=True)
        ]
        texts = [text.prompt + turn for text, turn in zip(rendered, turns, strict=True)]
        wholes = self._encode_rendered(texts, sources)
        return list(map(self._split_ids, rendered, turns, prompts, wholes))

    def _split_ids(
        self, rendered: _Rendered, turn: str, prompt: Array, whole: Array
    ) -> tuple[Array, Array]:
        """Split the ids at the prompt's end. Tokenised alone, a turn may gain a leading space."""
        shared = min(len(prompt), len(whole))
        cut = int(np.append(prompt[:shared] != whole[:shared], True).argmax())
        if cut == len(prompt) or (rendered.is_exact and cut):
            prompt, ids = whole[:cut], whole[cut:]
        else:  # The model will be given this very prompt, so no token may reach across its end.
            (ids,) = self._encode([turn])
        is_ended = len(ids) and ids[-1] in self.end_ids
        return prompt, ids if is_ended else np.append(ids, self.end_id)

    def _encode_rendered(
        self, texts: list[str], sources: Sequence[tuple[Messages, bool]]
    ) -> list[Array]:
        """Encode texts that begin as the template renders their sources, with its start token."""
        if self.template.is_used and getattr(self.tokenizer, "sanitize_control_tokens", False):
            pairs = zip(texts, sources, strict=True)
            return [self._encode_sanitised(text, *source) for text, source in pairs]
        return self._encode(texts, special=not self.template.is_used)

    def _encode_sanitised(self, text: str, messages: Messages, add_prompt: bool) -> Array:
        """Encode for a tokenizer that spells out the special tokens inside a message."""
        rendered = self.template.apply(messages, add_prompt=add_prompt, tokenize=False)
        start = os.path.commonprefix([text, rendered])  # noqa: RUF071 - these are no paths
        shared, plain, wanted = self._encode([start, rendered, text])
        ids = self.template.apply(messages, add_prompt=add_prompt, tokenize=True)
        kept = ids[: len(ids) - (len(plain) - len(shared))]
        return np.concatenate([np.array(kept, np.int64), wanted[len(shared) :]])

    def _encode(self, texts: list[str], *, special: bool = False) -> list[Array]:
        if not texts:
            return []
        parts = [text.split(_SPLIT) for text in texts]
        tokenise = partial(self.tokenizer, verbose=False)
        encoded = tokenise([first for first, *_ in parts], add_special_tokens=special)["input_ids"]
        for ids, (_, *others) in zip(encoded, parts, strict=True):
            if others:
                ids.extend(chain(*tokenise(others, add_special_tokens=False)["input_ids"]))
        return [np.array(ids, np.int64) for ids in encoded]

    def decode(self, prompt: Messages, ids: Sequence[int]) -> str:
        """Decode a reply, after any thought that its prompt began."""
        return self.template.prefill(prompt) + self._decode(ids)

    def _decode(self, ids: Sequence[int]) -> str:
        """Keep special tokens, since <think> may be one, but drop the end and pad tokens."""
        kept = [token for token in ids if token not in self.end_ids and token != self._pad_id]
        return str(self.tokenizer.decode(kept, clean_up_tokenization_spaces=False))

    def token_at(self, prompt: Messages, ids: Sequence[int], character: int) -> int:
        """Return the index of the first token that reaches past this offset in the reply's text."""
        within = character - len(self.template.prefill(prompt))
        return bisect_right(range(len(ids)), within, key=lambda n: len(self._decode(ids[: n + 1])))


class ChatTemplate:
    """Renders messages as text. Without a chat template, it joins them by line breaks."""

    def __init__(self, tokenizer: Any, config: TextConfig) -> None:
        self._tokenizer, self.model_name = tokenizer, config.model
        self.defaults = config.chat_template_kwargs  # A conversation's own arguments come first.
        self._roles_with_parts: dict[str, bool] = {}
        self.is_used = config.chat_template and bool(tokenizer.chat_template)
        if self.defaults and not self.is_used:
            raise BadInput(
                f"{config.model} uses no chat template, so policy.chat_template_kwargs would have "
                "no effect. Leave it out."
            )
        self.fallback: str | None = None  # the template with tools added, if it is in use
        if self.is_used and config.tool_fallback and not self.writes_calls(1):
            self.fallback = self._with_tools()
        probe = [_USER_MESSAGE, as_message(_PROBE)]
        answered = self._render(probe, add_prompt=False) if self.is_used else ""
        self._writes_turns = _PROBE in answered  # Some write prompts only.
        self.after_text = answered.partition(_PROBE)[2]  # what follows the assistant's last words

    def writes_calls(self, count: int) -> bool:
        """Say whether the template writes a turn that has so many tool calls."""
        as_text: Any = json.dumps(TRIAL_CALL[1])
        turns = (calling("", [(_PROBE, given)] * count) for given in (TRIAL_CALL[1], as_text))
        texts = (self._try_render([_USER_MESSAGE, turn], tools=_TRIAL_TOOLS) for turn in turns)
        return any(text.count(_PROBE) >= count for text in texts)

    def _with_tools(self) -> str:
        system = [{"role": "system", "content": _PROBE}, _USER_MESSAGE]
        return with_tools(
            self._tokenizer.get_chat_template(),
            has_system_role=_PROBE in self._try_render(system),
            has_tool_role=self._shows_lone_result(),
        )

    def _shows_lone_result(self) -> bool:
        """Say whether a tool's message may follow a turn that has no `tool_calls`."""
        result = {"role": "tool", "content": _PROBE}
        return _PROBE in self._try_render([_USER_MESSAGE, as_message("?"), result, result])

    def render_addition(self, before: Messages, after: Messages, ends: Sequence[str]) -> str | None:
        """Return what a prompt has from the end token of the reply to `before`, which it extends.

        Return None if there is no such token, or if the template does not keep the earlier text.
        """
        if not self.is_used:
            return None
        reply, answer, *others = after[len(before) :]
        head, started = self._render_with_start(before)
        head, whole = head.removesuffix(self._prefill(head, "")), self._render(after)
        if started or not whole.startswith(head) or _lost_thought(reply, whole[len(head) :]):
            return None
        changed = answer | {"content": PlainText(_PROBE + answer["content"])}
        other = self._render([*before, reply, changed, *others])
        answer_at = len(os.path.commonprefix([whole, other]))  # noqa: RUF071 - these are no paths
        start = max((whole.rfind(end, len(head), answer_at) for end in ends), default=-1)
        return whole[start:] if start >= 0 else None

    def render_prompt(self, prompt: Messages) -> str:
        """Render a prompt. If it ends with an assistant message, the model continues that."""
        return "".join(self._render_with_start(prompt))

    def prefill(self, prompt: Messages) -> str:
        """Return the thought, open or closed, that the prompt has written for the model."""
        return self._prefill(*self._render_with_start(prompt))

    def render_completion(self, prompt: Messages, turn: AssistantTurn) -> _Rendered:
        """Render a prompt and its completion. Only plain text continues an assistant message."""
        if not self._writes_turns or (isinstance(turn, str) and _ends_with_assistant(prompt)):
            if "tool_calls" in as_message(turn):
                raise self._tool_calls_error()
            head, started = self._render_with_start(prompt)
            left = _strip_prefill(self._prefill(head, started), turn_text(turn))
            return _Rendered(head + started, left + self.after_text)
        message = as_message(turn)
        head, whole = self._render(prompt), self._render([*prompt, message], add_prompt=False)
        if "tool_calls" in message and self._ignores([*prompt, message], whole, "tool_calls"):
            raise self._tool_calls_error()
        if whole.startswith(head) and not _lost_thought(message, whole[len(head) :]):
            return _Rendered(head, whole[len(head) :], is_exact=True)
        return self._realign(prompt, message, head, whole)

    def _realign(self, prompt: Messages, message: Message, head: str, whole: str) -> _Rendered:
        """Fit a turn to the prompt that the model is given, where the template wrote another.

        Templates write a finished turn as history: without the thought that they open for the
        model, without the model's own thought, or with the system prompt somewhere else.
        """
        plain = self._render([*prompt, as_message(_PROBE)], add_prompt=False)
        start = len(os.path.commonprefix([whole, plain]))  # noqa: RUF071 - these are no paths
        turn, prefill = whole[start:], self._prefill(head, "")
        if thought := _lost_thought(message, turn):
            turn = thought + turn
        elif head.startswith(whole[:start]) and not _is_open(prefill) and _has_thought(message):
            # This template asks for no thought by default.
            return _Rendered(whole[:start], turn, is_exact=True)
        return _Rendered(head, _strip_prefill(prefill, turn))

    def ignored_fields(self, prompt: Messages, turn: AssistantTurn | None) -> list[str]:
        """Name what a conversation has, and the template does not show to the model."""
        whole = prompt if turn is None else [*prompt, as_message(turn)]
        (messages, arguments), text = split_arguments(whole), self._render(whole, add_prompt=False)
        ignored = []
        if "tools" in arguments:
            # The list is empty and not left out, since an exported template has a default one.
            without = attach_arguments(messages, arguments | {"tools": []})
            with suppress(BadInput):  # A template that needs them has read them.
                ignored += ["tools"] * (self._render(without, add_prompt=False) == text)
        if turn is not None and self._ignores(whole, text, *_REASONING):
            ignored.append("reasoning_content")
        calls = (index for index, message in enumerate(whole) if "tool_calls" in message)
        if (index := next(calls, None)) is not None:
            called = whole[: index + 1]
            with suppress(BadInput):
                text = self._render(called, add_prompt=False)
                ignored += ["tool_calls"] * self._ignores(called, text, "tool_calls")
        return ignored

    def _ignores(self, conversation: Messages, text: str, *fields: str) -> bool:
        """Say whether the last message has such a field, and renders the same without it."""
        *before, last = conversation
        if not any(last.get(name) for name in fields):
            return False
        bare = {key: value for key, value in last.items() if key not in fields}
        try:
            return self._render([*before, bare], add_prompt=False) == text
        except BadInput:
            return False

    def _tool_calls_error(self) -> BadInput:
        name = self.model_name
        if not self.is_used:
            return BadInput(f"{name} uses no chat template, so it cannot write tool_calls.")
        return BadInput(
            f"The chat template of {name} does not write tool_calls, so the model would learn to "
            "stop in their place. policy.tool_fallback=true adds them to the template."
        )

    def _render_with_start(self, prompt: Messages) -> tuple[str, str]:
        """Return the rendered prompt, and the start of the reply. A thought is opened only once."""
        if not _ends_with_assistant(prompt):
            return self._render(prompt), ""
        head, started = self._render(prompt[:-1]), prompt[-1]["content"]
        opened = self._prefill(head, "")
        if opened and _PREFILL.fullmatch(started):
            started = started.removeprefix(OPEN) if _is_open(opened) else ""
        return head, started

    def _prefill(self, head: str, started: str) -> str:
        opened = _PREFILL.match(head, max(0, head.rfind(OPEN))) if self.is_used else None
        match = _PREFILL.match((opened[0] if opened else "") + started)
        return match[0] if match else ""

    def _render(self, conversation: Messages, *, add_prompt: bool = True) -> str:
        if not self.is_used:
            messages = map(self._split_control_tokens, split_arguments(conversation)[0])
            return "\n".join(message["content"] for message in messages)
        return str(self.apply(conversation, add_prompt=add_prompt, tokenize=False))

    def apply(self, conversation: Messages, *, add_prompt: bool, tokenize: bool) -> Any:
        """Call `apply_chat_template`. `add_prompt` is its `add_generation_prompt`."""
        messages, arguments = split_arguments(conversation)
        arguments = self.defaults | arguments
        for name in arguments.keys() & self._reserved if arguments else ():
            raise BadInput(f"chat_template_kwargs cannot give {name}, which training sets.")
        options = {"add_generation_prompt": add_prompt, "tokenize": tokenize, "return_dict": False}
        try:
            # Only a tokenizer that spells out control tokens by itself is asked to tokenise.
            safe = messages if tokenize else list(map(self._split_control_tokens, messages))
            adapted = list(map(self._adapt_message, safe))
            return self._apply(adapted, **arguments, **options)
        except (jinja2.TemplateError, ValueError, TypeError) as error:
            roles = ", ".join(message["role"] for message in messages[:8])
            raise BadInput(
                f"The chat template of {self.model_name} refuses a prompt ({roles}): {error}"
            ) from None

    def _apply(self, messages: Messages, **arguments: Any) -> Any:
        fallback = {"chat_template": self.fallback} if self.fallback else {}
        return self._tokenizer.apply_chat_template(messages, **arguments, **fallback)

    def _split_control_tokens(self, message: Message) -> Message:
        if not isinstance(content := message["content"], PlainText):
            return message
        return message | {"content": self._control_starts.sub(rf"\g<0>{_SPLIT}", content)}

    @cached_property
    def _control_starts(self) -> re.Pattern[str]:
        """Match the first character of each special token, and of each tag such as <tool_call>."""
        added = self._tokenizer.added_tokens_decoder.values()
        tokens = [one.content for one in added if one.special or one.content.startswith(("<", "["))]
        spellings = "|".join(re.escape(token) for token in tokens if len(token) > 1)
        return re.compile(f"(?={spellings or '(?!)'}).", re.DOTALL)

    @cached_property
    def _refuses_lone_result(self) -> bool:
        return not self._shows_lone_result()

    @cached_property
    def _reserved(self) -> set[str]:
        parameters = inspect.signature(self._tokenizer.apply_chat_template).parameters
        return {*parameters, "messages"}.difference(_PASSED_ON)

    def _adapt_message(self, message: Message) -> Message:
        """Give content and arguments in a form that this template can read."""
        if parts := message.get(PARTS):
            is_whole = "".join(part["text"] for part in parts) == message["content"]
            message = {key: value for key, value in message.items() if key != PARTS}
            message |= {"content": parts} if is_whole and self._reads_parts(message["role"]) else {}
        if message.get("name") == UNREAD_CALL and message["role"] == "tool":
            role = "user" if self._refuses_lone_result else "tool"
            message = {"role": role, "content": message["content"]}
        if calls := message.get("tool_calls"):
            message = message | {"tool_calls": list(map(self._adapt_call, calls))}
        return message

    def _adapt_call(self, call: dict[str, Any]) -> dict[str, Any]:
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

        def render(arguments: Any) -> str:
            called = {"name": "f", "arguments": arguments}
            call = {"id": "call00001", "type": "function", "function": called}
            schema = {"type": "object", "properties": {}, "required": []}
            function = {"name": "f", "description": "", "parameters": schema}
            tools = [{"type": "function", "function": function}]
            calling = as_message("") | {"tool_calls": [call]}
            return self._try_render([_USER_MESSAGE, calling], tools=tools)

        sample = {"a": _PROBE}
        text = json.dumps(sample, ensure_ascii=False)
        of_text, of_object = render(text), render(sample)
        reads_object = _PROBE in of_object
        is_no_worse = of_text == of_object or not reads_object or repr(sample) in of_object
        reads = {str: text in of_text and is_no_worse, dict: reads_object}
        return {kind for kind, is_read in reads.items() if is_read}

    def _reads_parts(self, role: str) -> bool:
        """Some templates fail on a list of parts, drop it, or write it as Python does."""
        if role not in self._roles_with_parts:
            message: Message = {"role": role, "content": [{"type": "text", "text": _PROBE}]}
            by_role = {"system": [message, _USER_MESSAGE], "user": [message]}
            text = self._try_render(by_role.get(role, [_USER_MESSAGE, message]))
            self._roles_with_parts[role] = _PROBE in text and not re.search(f"['\"]{_PROBE}", text)
        return self._roles_with_parts[role]

    def _try_render(self, messages: Messages, **arguments: Any) -> str:
        arguments = self.defaults | arguments
        try:
            return str(self._apply(messages, tokenize=False, **arguments))
        except (jinja2.TemplateError, ValueError, TypeError):
            return ""


def _ends_with_assistant(prompt: Messages) -> bool:
    """Say whether a prompt ends with an assistant message, which the model is to continue."""
    messages = split_arguments(prompt)[0]
    last = messages[-1]
    return len(messages) > 1 and last["role"] == "assistant" and "tool_calls" not in last


def _before_reply(prompt: Messages) -> Messages:
    return prompt[:-1] if _ends_with_assistant(prompt) else prompt


def _is_open(prefill: str) -> bool:
    return bool(prefill) and CLOSE not in prefill


def _has_thought(message: Message) -> bool:
    return CLOSE in message["content"] or any(message.get(name) for name in _REASONING)


def _lost_thought(message: Message, turn: str) -> str:
    """Return the thought in a message's own text, if the template has left it out of the turn."""
    thought, closed, said = message["content"].rpartition(CLOSE)
    words = thought.replace(OPEN, "").strip()
    if not words or (words in turn and CLOSE in turn) or words in turn.replace(said.strip(), "", 1):
        return ""
    return str(thought + closed)


def _strip_prefill(prefill: str, text: str) -> str:
    """Return what is left of `text` for the model to write."""
    if not prefill:
        return text
    if CLOSE in prefill:
        return text.rpartition(CLOSE)[2].lstrip()
    return text.removeprefix(OPEN).lstrip() if CLOSE in text else f"{CLOSE}{text}"
