"""A model behind an OpenAI-compatible URL."""

import json
import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic, sleep
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import urllib3

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.monsters.policy.moves import object_schema
from tiltyard.monsters.policy.prompts import format_reply
from tiltyard.monsters.teachers.questions import (
    MAX_THOUGHT_CHARACTERS,
    Question,
    TeacherAnswer,
    TeacherConfig,
)

MOST_BYTES = 2**22  # of a reply
FIRST_WAIT, LONGEST_WAIT = 0.5, 60.0  # seconds; each wait is twice the last
_WORTH_RETRYING = (408, 409, 425, 429)

THINKING_TOKENS = 25_000  # which OpenAI advises to leave for reasoning

_OF_THE_SCHEMA = re.compile(r"response.format|schema|grammar|structured.output|guided|\bstrict\b")
_OF_THE_LIMIT = re.compile(r"max_(completion_)?tokens|context.(length|size|window)")

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

Schema = dict[str, Any]

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_LONGEST_LABEL = 60


class _Failed(Exception):
    """It may go better next time."""

    def __init__(self, why: str, wait: float = 0) -> None:
        super().__init__(why)
        self.wait = wait


class _NoAnswer(Exception):
    """The server is well, but the model gave nothing."""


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
                thought = apart.splitlines()[-1].replace("<", "")[:MAX_THOUGHT_CHARACTERS]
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


class ServedModel:
    def __init__(self, config: TeacherConfig, key: str) -> None:
        self._config, self._key = config, key
        self._name = f"{key}.url={config.url}"
        address = urlsplit(config.url or "")
        base = address.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self._url = address._replace(path=f"{base}/chat/completions").geturl()
        secret = os.environ.get(config.key_variable, "").strip()
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        self._pool = urllib3.PoolManager(
            maxsize=config.concurrency, headers=headers | {"Content-Type": "application/json"}
        )
        self._dialect = Dialect()

    def answer(self, question: Question) -> TeacherAnswer:
        """Ask until there is an answer. One that runs out of tokens gets twice as many."""
        tokens, answer, why = question.most_tokens, None, ""
        for attempt in range(self._config.retries + 1):
            try:
                if (answer := self._attempt(question, tokens)).is_whole:
                    break
                tokens = min(2 * tokens, 4 * question.most_tokens)
            except _NoAnswer as failed:
                answer, why = None, str(failed)
                question = replace(question, seed=question.seed + 1)  # or it would do the same
            except _Failed as failed:
                answer, why = None, str(failed)
                if attempt < self._config.retries:
                    sleep(min(max(failed.wait, FIRST_WAIT * 2**attempt), LONGEST_WAIT))
        if answer is None:
            raise RunFailed(f"{self._name} failed {self._config.retries + 1} times: {why}.")
        return answer

    def _attempt(self, question: Question, tokens: int) -> TeacherAnswer:
        dialect, completion = self._complete(self._dialect, question, tokens)
        if completion.is_cut_off and completion.has_reasoned and not dialect.thinks:
            dialect, completion = self._complete(replace(dialect, thinks=True), question, tokens)
        known, self._dialect = self._dialect.losses(), dialect
        for loss in (loss for loss in dialect.losses() if loss not in known):
            warnings.warn(f"{self._name} {loss}.", stacklevel=1)
        if completion.refusal:
            raise _NoAnswer(f"it refused to answer: {_quoted(completion.refusal)}")
        if not completion.said and completion.is_cut_off:
            raise _NoAnswer(
                "it spent all of its tokens on thinking, and gave no answer. Serve it with a "
                "longer context, or with less thinking"
            )
        if not completion.said:
            raise _NoAnswer("its answer was empty")
        return TeacherAnswer(completion.answer(dialect.form(question)), not completion.is_cut_off)

    def _complete(
        self, dialect: Dialect, question: Question, tokens: int
    ) -> tuple[Dialect, Completion]:
        """Return the dialect that the server took, and its reply."""
        status, body, wait = self._post(dialect.request(self._config, question, tokens))
        if status in (400, 422) and (other := dialect.after(complaint_in(body))) != dialect:
            return self._complete(other, question, tokens)
        if status in _WORTH_RETRYING or status >= 500:
            raise _Failed(f"it answered {status}: {_quoted(complaint_in(body))}", wait)
        if status != 200:
            hint = f" Its key is read from {self._config.key_variable}." * (status in (401, 403))
            raise BadInput(f"{self._name} answered {status}: {_quoted(complaint_in(body))}.{hint}")
        if (completion := Completion.read(body)) is None:
            raise _Failed("its reply was cut off, or is no chat completion")
        return dialect, completion

    def _post(self, request: dict[str, Any]) -> tuple[int, bytes, float]:
        """The time limit is for the whole reply, however slowly that trickles in."""
        seconds, content, wait = self._config.timeout, b"", 0.0
        deadline = monotonic() + seconds
        late = f"it took over {seconds:g} s, which is {self._key}.timeout"
        options: Any = {"retries": False, "redirect": False, "preload_content": False}
        try:
            body = json.dumps(request).encode()
            with self._pool.request("POST", self._url, body, timeout=seconds, **options) as answer:
                while piece := answer.read1(2**16):
                    content += piece
                    if len(content) > MOST_BYTES or monotonic() > deadline:
                        raise _Failed(
                            "its reply is too long" if len(content) > MOST_BYTES else late
                        )
        except urllib3.exceptions.NewConnectionError:
            raise _Failed("nothing answers there") from None
        except urllib3.exceptions.TimeoutError:
            raise _Failed(late) from None
        except urllib3.exceptions.HTTPError as error:
            raise _Failed(f"its reply was cut off ({type(error).__name__})") from None
        with suppress(ValueError):
            wait = max(0.0, float(answer.headers.get("Retry-After", 0)))
        return answer.status, content, wait


def _quoted(words: object) -> str:
    return json.dumps(str(words)[:300])


def complaint_in(body: bytes) -> str:
    """Return an error's own words, and the parameter that it names."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        found = json.loads(body)
        error = found.get("error", found)  # older versions of vLLM do not nest it
        words, parameter = error["message"], error.get("param")
        return f"{words} ({parameter})" if parameter and parameter not in words else str(words)
    return body.decode(errors="replace")
