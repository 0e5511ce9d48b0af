"""A client for a chat model behind an OpenAI-compatible URL, which answers in JSON.

Servers differ in the requests that they accept and in where they put a model's reasoning. The form
of request is learned from a server's errors, and its replies are read leniently.
"""

import json
import re
import ssl
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from time import monotonic, sleep
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai

from tiltyard.core.errors import BadInput, Cancelled, RunFailed
from tiltyard.tasks.chat_config import ChatServerConfig, hide_key, quote_without_key, read_key
from tiltyard.tasks.interface import Messages

_MAX_REPLY_BYTES = 2**22
_FIRST_WAIT, _MAX_WAIT = 0.5, 60.0  # in seconds
_RETRIED_STATUSES = (408, 409, 425, 429)  # as well as every 5xx
_THINKING_TOKENS = 25_000  # OpenAI advises leaving this many for reasoning.
_SCHEMA_ERROR = re.compile(r"response.format|schema|grammar|structured.output|guided|\bstrict\b")
_LIMIT_ERROR = re.compile(r"max_(completion_)?tokens|context.(length|size|window)")
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class NoAnswer(RunFailed):
    """The server works, but the model gave no answer. It may give one with another seed."""


@dataclass(frozen=True)
class ChatRequest:
    """A chat for the model to continue, with the schema of its answer."""

    messages: Messages
    schema: dict[str, Any]  # in the subset that OpenAI's `strict` takes
    seed: int
    max_tokens: int
    # This is for a server that refuses alternatives which begin with the same key.
    labelled_schema: dict[str, Any] | None = None


class ChatClient:
    """A model that a server runs. Several threads may ask it at once."""

    def __init__(self, config: ChatServerConfig, model: str | None, section: str) -> None:
        """`section` is the group of keys that `config` came from, for messages."""
        self._config, self._model, self._section = config, model, section
        self._name = f"{section}.url={config.url}"
        self._api_key = read_key(config.key_variable)
        url = urlsplit(config.url or "")
        path = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        limits = httpx2.Limits(max_connections=config.concurrency)
        transport = _LimitedTransport(verify=ssl.create_default_context(), limits=limits)
        self._client = _Client(
            base_url=f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}",
            default_query=dict(parse_qsl(url.query)),
            api_key=self._api_key or "none",  # Given no key, the library reads OPENAI_API_KEY.
            timeout=config.timeout,
            max_retries=0,  # `ask` has one count for failed requests and for useless replies.
            # A proxy or a redirect would take the key to an address that the user did not name.
            http_client=httpx2.Client(transport=transport, trust_env=False, follow_redirects=False),
        )
        self._format = _RequestFormat()

    def ask(
        self,
        request: ChatRequest,
        is_usable: Callable[[str], bool] = lambda _: True,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> "ChatReply":
        """Ask until there is a usable answer. One that runs out of tokens gets twice as many.

        The last answer is returned even if it is cut off.
        """
        tokens, retries = request.max_tokens, self._config.retries
        outcome: ChatReply | NoAnswer | _RequestFailed
        for attempt in range(retries + 1):
            if cancelled():
                raise Cancelled
            try:
                outcome = self._attempt(request, tokens)
                if outcome.is_cut_off:
                    tokens = min(2 * tokens, 4 * request.max_tokens)
                elif is_usable(outcome.text):
                    break
                else:
                    raise NoAnswer(f"its answer could not be used: {self._quote(outcome.text)}")
            except NoAnswer as error:
                outcome, request = error, replace(request, seed=request.seed + 1)
            except _RequestFailed as error:
                outcome = error
                if attempt < retries:
                    sleep(min(max(_FIRST_WAIT * 2**attempt, error.retry_after), _MAX_WAIT))
        if isinstance(outcome, ChatReply):
            return outcome
        kind = NoAnswer if isinstance(outcome, NoAnswer) else RunFailed
        raise kind(f"{self._name} failed {retries + 1} times: {outcome}.")

    def close(self) -> None:
        """Close the connections."""
        self._client.close()

    def _attempt(self, request: ChatRequest, tokens: int) -> "ChatReply":
        form, reply = self._complete(self._format, request, tokens)
        if reply.is_cut_off and reply.has_reasoned and not form.thinks:
            form, reply = self._complete(replace(form, thinks=True), request, tokens)
        known, self._format = self._format.limitations(), form
        for limitation in form.limitations():
            if limitation not in known:
                warnings.warn(f"{self._name} {limitation}.", stacklevel=1)
        if reply.refusal:
            raise NoAnswer(f"it refused to answer: {self._quote(str(reply.refusal))}")
        if not reply.text and reply.is_cut_off:
            raise NoAnswer(
                "it spent all of its tokens on thinking, and gave no answer. Serve it with a "
                "longer context, or with less thinking"
            )
        if not reply.text:
            raise NoAnswer("its answer was empty")
        return reply

    def _complete(
        self, form: "_RequestFormat", request: ChatRequest, tokens: int
    ) -> tuple["_RequestFormat", "ChatReply"]:
        """Return the form of request that the server accepted, and its reply."""
        try:
            response = self._client.chat.completions.with_raw_response.create(
                **form.fields(self._model, self._config.temperature, request, tokens),
                extra_headers={} if self._api_key else {"Authorization": openai.omit},
            )
        except openai.APIStatusError as error:
            status, message = error.status_code, _error_message(error)
            if status in (400, 422) and (adapted := form.adapt(message)) != form:
                return self._complete(adapted, request, tokens)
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
        with suppress(*MALFORMED):
            return form, ChatReply.parse(json.loads(response.content))
        raise _RequestFailed("its reply was cut off, or is no chat completion")

    def _quote(self, message: str) -> str:
        return quote_without_key(message, self._api_key)

    def without_key(self, text: str) -> str:
        """Return a server's words without the key, which some servers repeat."""
        return hide_key(text, self._api_key)


class _RequestFailed(Exception):
    """A request failed in a way that may pass."""

    def __init__(self, why: str, retry_after: str = "") -> None:
        super().__init__(why)
        self.retry_after = float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else 0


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

    def fields(
        self, model: str | None, temperature: float | None, request: ChatRequest, tokens: int
    ) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "model": model,
            "messages": request.messages,
            "temperature": temperature,
            self.limit_name: tokens + _THINKING_TOKENS * self.thinks,
            "seed": request.seed,
        }
        if self.schema != "none":
            labelled = request.labelled_schema if self.schema == "labelled" else None
            form = {"name": "answer", "schema": labelled or request.schema}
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


@dataclass(frozen=True)
class ChatReply:
    """A chat completion, with its answer apart from a thinking model's reasoning."""

    text: str  # what follows the reasoning
    thought: str | None  # the last that the content has in tags
    reasoning: str  # that the server has set apart
    is_cut_off: bool
    has_reasoned: bool
    refusal: str | None

    @classmethod
    def parse(cls, completion: Any) -> Self:
        """Read the JSON of a chat completion."""
        choice = completion["choices"][0]
        message, reason = choice["message"], choice.get("finish_reason")
        reasoning = _join_parts(message.get("reasoning") or message.get("reasoning_content"))
        thought, text = _split_reasoning(_join_parts(message.get("content")))
        # A schema can keep the model from closing its thought, so all is taken for reasoning.
        if not text and reason != "length" and _is_json(reasoning):
            text, reasoning = reasoning, ""
        details = (completion.get("usage") or {}).get("completion_tokens_details") or {}
        has_reasoned = bool(reasoning or details.get("reasoning_tokens") or not text)
        refusal = reason if reason == "content_filter" else message.get("refusal")
        return cls(text, thought, reasoning, reason == "length", has_reasoned, refusal)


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
