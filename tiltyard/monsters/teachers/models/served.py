"""A model behind an OpenAI-compatible URL."""

import json
import os
import warnings
from contextlib import suppress
from dataclasses import replace
from time import monotonic, sleep
from typing import Any
from urllib.parse import urlsplit

import urllib3

from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.monsters.teachers.models.completion import Completion
from tiltyard.monsters.teachers.models.dialect import Dialect, complaint_in
from tiltyard.monsters.teachers.models.questions import Answer, Question, TeacherConfig

MOST_BYTES = 2**22  # of a reply
FIRST_WAIT, LONGEST_WAIT = 0.5, 60.0  # seconds; each wait is twice the last
_WORTH_RETRYING = (408, 409, 425, 429)


class _Failed(Exception):
    """It may go better next time."""

    def __init__(self, why: str, wait: float = 0) -> None:
        super().__init__(why)
        self.wait = wait


class _NoAnswer(Exception):
    """The server is well, but the model gave nothing."""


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

    def answer(self, question: Question) -> Answer:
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

    def _attempt(self, question: Question, tokens: int) -> Answer:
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
        return Answer(completion.answer(dialect.form(question)), not completion.is_cut_off)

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
