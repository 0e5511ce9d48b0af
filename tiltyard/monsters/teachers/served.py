"""A teacher's model behind an OpenAI-compatible URL.

Servers differ in the requests that they accept and in where they put a model's reasoning. The form
of request is learned from a server's errors, and its replies are read leniently.
"""

import json
import os
import re
import ssl
import warnings
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from time import monotonic, sleep
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.monsters.policy.moves import object_schema
from tiltyard.monsters.policy.prompts import format_reply
from tiltyard.monsters.teachers.questions import MAX_THOUGHT, Question, TeacherAnswer, TeacherConfig

_MAX_REPLY_BYTES = 2**22
_FIRST_WAIT, _MAX_WAIT = 0.5, 60.0  # in seconds
_RETRIED_STATUSES = (408, 409, 425, 429)  # as well as every 5xx
_THINKING_TOKENS = 25_000  # OpenAI advises leaving this many for reasoning.
_SCHEMA_ERROR = re.compile(r"response.format|schema|grammar|structured.output|guided|\bstrict\b")
_LIMIT_ERROR = re.compile(r"max_(completion_)?tokens|context.(length|size|window)")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_MAX_LABEL = 60  # characters


class ServedModel:
    """A model that a server runs. Several threads may ask it at once."""

    def __init__(self, config: TeacherConfig, section: str) -> None:
        self._config, self._section = config, section
        self._name = f"{section}.url={config.url}"
        self._api_key = os.environ.get(config.key_variable, "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise BadInput(f"The key in {config.key_variable} must be one line of ASCII.")
        url = urlsplit(config.url or "")
        path = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        limits = httpx2.Limits(max_connections=config.concurrency)
        transport = _LimitedTransport(verify=ssl.create_default_context(), limits=limits)
        self._client = _Client(
            base_url=f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}",
            default_query=dict(parse_qsl(url.query)),
            api_key=self._api_key or "none",  # Given no key, the library reads OPENAI_API_KEY.
            timeout=config.timeout,
            max_retries=0,  # `answer` has one count for failed requests and for useless replies.
            # A proxy or a redirect would take the key to an address that the user did not name.
            http_client=httpx2.Client(transport=transport, trust_env=False, follow_redirects=False),
        )
        self._format = _RequestFormat()

    def answer(self, question: Question) -> TeacherAnswer:
        """Ask until there is an answer. One that runs out of tokens gets twice as many."""
        tokens, answer, why = question.max_tokens, None, ""
        for attempt in range(self._config.retries + 1):
            try:
                if (answer := self._attempt(question, tokens)).is_whole:
                    break
                tokens = min(2 * tokens, 4 * question.max_tokens)
            except _NoAnswer as error:
                answer, why = None, str(error)
                question = replace(question, seed=question.seed + 1)
            except _RequestFailed as error:
                answer, why = None, str(error)
                if attempt < self._config.retries:
                    sleep(min(max(_FIRST_WAIT * 2**attempt, error.retry_after), _MAX_WAIT))
        if answer is None:
            raise RunFailed(f"{self._name} failed {self._config.retries + 1} times: {why}.")
        return answer

    def _attempt(self, question: Question, tokens: int) -> TeacherAnswer:
        form, reply = self._complete(self._format, question, tokens)
        if reply.is_cut_off and reply.has_reasoned and not form.thinks:
            form, reply = self._complete(replace(form, thinks=True), question, tokens)
        known, self._format = self._format.limitations(), form
        for limitation in form.limitations():
            if limitation not in known:
                warnings.warn(f"{self._name} {limitation}.", stacklevel=1)
        if reply.refusal:
            raise _NoAnswer(f"it refused to answer: {self._quote(str(reply.refusal))}")
        if not reply.text and reply.is_cut_off:
            raise _NoAnswer(
                "it spent all of its tokens on thinking, and gave no answer. Serve it with a "
                "longer context, or with less thinking"
            )
        if not reply.text:
            raise _NoAnswer("its answer was empty")
        # JSON can spell half of a surrogate pair, which no later request or file could hold.
        text = reply.answer_to(question).encode(errors="replace").decode()
        return TeacherAnswer(text, not reply.is_cut_off)

    def _complete(
        self, form: "_RequestFormat", question: Question, tokens: int
    ) -> tuple["_RequestFormat", "_Reply"]:
        """Return the form of request that the server accepted, and its reply."""
        try:
            response = self._client.chat.completions.with_raw_response.create(
                **form.request(self._config, question, tokens),
                extra_headers={} if self._api_key else {"Authorization": openai.omit},
            )
        except openai.APIStatusError as error:
            status, message = error.status_code, _error_message(error)
            if status in (400, 422) and (adapted := form.adapt(message)) != form:
                return self._complete(adapted, question, tokens)
            why = f"answered {status}: {self._quote(message)}"
            if status in _RETRIED_STATUSES or status >= 500:
                raise _RequestFailed(f"it {why}", error.response.headers["Retry-After"]) from None
            hint = f" Its key is read from {self._config.key_variable}." * (status in (401, 403))
            raise BadInput(f"{self._name} {why}.{hint}") from None
        except openai.APITimeoutError:
            limit = f"{self._config.timeout:g} s, which is {self._section}.timeout"
            raise _RequestFailed(f"it took over {limit}") from None
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, httpx2.ConnectError):
                raise _RequestFailed(f"no connection could be made ({error.__cause__})") from None
            raise _RequestFailed("its reply was cut off, or is too long") from None
        with suppress(*_MALFORMED):
            return form, _Reply.parse(json.loads(response.content))
        raise _RequestFailed("its reply was cut off, or is no chat completion")

    def _quote(self, message: str) -> str:
        """Quote a server's words without the key, which some servers repeat."""
        if self._api_key:
            message = re.sub(rf"(?<!\w){re.escape(self._api_key)}(?!\w)", "***", message)
        return json.dumps(message[:300])


class _RequestFailed(Exception):
    """A request failed in a way that may pass."""

    def __init__(self, why: str, retry_after: str = "") -> None:
        super().__init__(why)
        self.retry_after = float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else 0


class _NoAnswer(Exception):
    """The server works, but the model gave no answer. It may give one with another seed."""


class _Client(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, Any]:
        """These leave out OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS."""
        return {"Content-Type": "application/json"}


class _LimitedTransport(httpx2.HTTPTransport):
    """Limits a reply's size and its whole time. The library's time-out is only for each read."""

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        deadline, content = monotonic() + request.extensions["timeout"]["read"], b""
        with closing(super().handle_request(request)) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > _MAX_REPLY_BYTES:
                    raise httpx2.ReadError("The reply is too long.")
                if monotonic() > deadline:
                    raise httpx2.ReadTimeout("The reply is too slow.")
        headers = {"Retry-After": response.headers.get("Retry-After", "")}
        return httpx2.Response(response.status_code, headers=headers, content=content)


def _error_message(error: openai.APIStatusError) -> str:
    """Return an error's own words, and the parameter that it names."""
    if not (isinstance(error.body, dict) and "message" in error.body):
        return error.response.text
    message, parameter = str(error.body["message"]), error.param
    return f"{message} ({parameter})" if parameter and str(parameter) not in message else message


@dataclass(frozen=True)
class _RequestFormat:
    """The form of request that one server accepts."""

    # Ollama ignores the newer name, so the older one is used until it is refused.
    limit_name: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    omitted: frozenset[str] = frozenset()  # the fields that the server refuses
    schema: Literal["strict", "labelled", "loose", "none"] = "strict"
    thinks: bool = False  # whether hidden reasoning counts against the limit

    def request(self, config: TeacherConfig, question: Question, tokens: int) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "model": config.adapter or config.model,
            "messages": question.messages,
            "temperature": config.temperature,
            self.limit_name: tokens + _THINKING_TOKENS * self.thinks,
            "seed": question.seed,
        }
        if self.schema != "none":
            form = {"name": "answer", "schema": _strict_schema(question, self.schema == "labelled")}
            strict = {} if self.schema == "loose" else {"strict": True}
            fields["response_format"] = {"type": "json_schema", "json_schema": form | strict}
        return {name: value for name, value in fields.items() if name not in self.omitted}

    def adapt(self, message: str) -> Self:
        """Return the form that avoids what an error names, or this one if there is none."""
        message = message.lower()
        if "invalid schema" in message:  # It quotes names from the schema, which may be any words.
            return self._relax_schema(message)
        if "could not finish the message" in message:  # On OpenAI, reasoning took every token.
            return replace(self, thinks=True)
        if "max_completion_tokens" in message and re.search("unsupported|not supported", message):
            return replace(self, limit_name="max_completion_tokens", thinks=True)
        if _LIMIT_ERROR.search(message):  # Without a limit, vLLM gives what its context has left.
            return replace(self, omitted=self.omitted | {self.limit_name}) if self.thinks else self
        for name in ("temperature", "seed"):
            if name not in self.omitted and re.search(rf"\b{name}\b", message):
                return replace(self, omitted=self.omitted | {name})
        return self._relax_schema(message) if _SCHEMA_ERROR.search(message) else self

    def limitations(self) -> list[str]:
        """Return what the user asked for and does not get, as the ends of sentences."""
        applies = {
            "refuses a temperature, so it uses its own": "temperature" in self.omitted,
            "refuses a strict schema, so the schema is not enforced": self.schema == "loose",
            "refuses a schema, so its answers are not constrained": self.schema == "none",
        }
        return list(filter(applies.get, applies))

    def _relax_schema(self, message: str) -> Self:
        if self.schema == "strict" and "first key" in message:
            return replace(self, schema="labelled")
        if self.schema in ("strict", "labelled") and re.search("invalid schema|strict", message):
            return replace(self, schema="loose")
        return replace(self, schema="none")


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


@dataclass(frozen=True)
class _Reply:
    """A chat completion, with its answer apart from a thinking model's reasoning."""

    text: str  # what follows the reasoning
    thought: str | None
    is_cut_off: bool
    has_reasoned: bool
    refusal: str | None

    @classmethod
    def parse(cls, completion: Any) -> Self:
        choice = completion["choices"][0]
        message, reason = choice["message"], choice.get("finish_reason")
        reasoning = _join_parts(message.get("reasoning") or message.get("reasoning_content"))
        thought, text = _split_reasoning(_join_parts(message.get("content")))
        # A schema can keep the model from closing its thought, so all is taken for reasoning.
        if not text and reason != "length" and _is_json(reasoning):
            text, reasoning = reasoning, ""
        if thought is None and reasoning:
            thought = reasoning.splitlines()[-1].replace("<", "")[:MAX_THOUGHT]
        details = (completion.get("usage") or {}).get("completion_tokens_details") or {}
        has_reasoned = bool(reasoning or details.get("reasoning_tokens") or not text)
        refusal = reason if reason == "content_filter" else message.get("refusal")
        return cls(text, thought, reason == "length", has_reasoned, refusal)

    def answer_to(self, question: Question) -> str:
        """Return the answer in the form that the question wants, which is JSON or a step."""
        with suppress(*_MALFORMED):
            value = json.loads(self.text)
            if not question.is_step:
                return json.dumps(_unwrap(value, question), ensure_ascii=False)
            action = json.dumps(_unwrap(value["action"], question))
            return format_reply(str(value["think"]).replace("<", ""), action)
        if question.is_step and self.thought is not None:
            return f"<think>{self.thought}</think>{self.text}"
        return self.text


def _join_parts(content: Any) -> str:
    """Return a message's text. Some servers give a list of parts."""
    parts = content if isinstance(content, list) else [{"text": content}]
    return "".join(str(part.get("text") or "") for part in parts).strip()


def _split_reasoning(content: str) -> tuple[str | None, str]:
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
