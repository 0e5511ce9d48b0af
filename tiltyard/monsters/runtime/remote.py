"""The client of `tiltyard serve`, which never makes a frame wait past its deadline."""

import json
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from http.client import HTTPConnection, HTTPSConnection
from time import perf_counter
from urllib.parse import urlsplit

import numpy as np

from tiltyard.core.errors import BadInput
from tiltyard.core.payloads import Array

_TIMEOUT = 5.0  # A connection is given up after this many seconds without an answer.
_MOST_BYTES = 2**20


class Remote:
    """A server that decides for remote NPCs. `last_error` says why the last request failed."""

    def __init__(
        self, url: str, *, deadline_ms: float, token: str | None = None, family: str | None = None
    ) -> None:
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise BadInput("A remote's address begins with http:// or https://.")
        kind = HTTPSConnection if address.scheme == "https" else HTTPConnection
        self._connection = kind(address.hostname, address.port, timeout=_TIMEOUT)
        self._route, self._seconds = f"{address.path.rstrip('/')}/v1/act", deadline_ms / 1000
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._named = {"family": family} if family else {}
        self._thread = ThreadPoolExecutor(1, "tiltyard-remote")
        self._sent: Future[Array] | None = None
        self.last_error: str | None = None

    def ask(self, features: Array, masks: Array) -> Callable[[], Array]:
        """Send a request, unless one is still out, and return a function that waits for it."""
        deadline, nothing = perf_counter() + self._seconds, np.full(len(features), -1)
        if self._sent and not self._sent.done():
            return lambda: nothing
        self._sent = sent = self._thread.submit(self._post, features, masks, nothing)

        def answer() -> Array:
            try:
                return sent.result(max(deadline - perf_counter(), 0))
            except TimeoutError:
                self.last_error = "it missed the deadline"
                return nothing

        return answer

    def _post(self, features: Array, masks: Array, nothing: Array) -> Array:
        asked = {"observations": features.tolist(), "action_masks": masks.astype(int).tolist()}
        try:
            body = json.dumps(asked | self._named).encode()
            self._connection.request("POST", self._route, body, self._headers)
            reply = self._connection.getresponse()
            content = reply.read(_MOST_BYTES)
            if reply.status != 200:
                raise ValueError(f"it answered {reply.status}: {content[:200]!r}")
            actions = np.array(json.loads(content)["actions"], np.int64).reshape(nothing.shape)
        except Exception as error:  # The game must go on, whatever a server sends.
            self._connection.close()
            self.last_error = str(error) or type(error).__name__
            return nothing
        self.last_error = None
        return actions
