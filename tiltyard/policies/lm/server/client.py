"""Requests to a sampling server, many at once, and the wait for a server that has gone away."""

import asyncio
import json
import math
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from tiltyard.core.errors import Cancelled, RunFailed
from tiltyard.policies.lm.server.config import SamplerConfig
from tiltyard.tasks.chat_config import quote_without_key, read_key

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 20
_MAX_REPLY_BYTES = 2**26
_FIRST_PAUSE, _MAX_PAUSE = 0.05, 5.0  # in seconds
_WARN_AFTER_SECONDS = 5


class ServerFault(RunFailed):
    """The sampling server cannot do what the run needs."""


@dataclass(frozen=True)
class Response:
    """A server's answer. If none came, the status is 0 and the body says why."""

    status: int
    body: Any  # JSON, or else text

    @property
    def is_ok(self) -> bool:
        """Whether the server did what it was asked."""
        return 200 <= self.status < 300

    @property
    def is_transient(self) -> bool:
        """Whether this is how a server fails while it is busy, going down or starting."""
        return self.status in (0, 408, 429) or self.status >= 500

    @property
    def message(self) -> str:
        """An error's own words."""
        with suppress(LookupError, TypeError):
            return str(self.body["error"]["message"])
        return str(self.body)


class ServerClient:
    """Sends requests to the server that `collect.sampler.url` names. It retries nothing."""

    def __init__(
        self, config: SamplerConfig, cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self.config, self._cancelled = config, cancelled
        self.title = f"The server at collect.sampler.url={config.url}"
        self._key = read_key(config.key_variable)
        url = urlsplit(str(config.url).strip())
        path = url.path.rstrip("/").removesuffix("/v1/completions").removesuffix("/v1")
        self._root = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}"

    def send(self, route: str, body: object = None, timeout: float | None = None) -> Response:
        """POST a body as JSON, or GET if there is none."""
        return self.send_all(route, [body], timeout)[0]

    def send_all(
        self, route: str, bodies: Sequence[object], timeout: float | None = None
    ) -> list[Response]:
        """Send the bodies concurrently, so that the server can batch them.

        Once one has failed in a way that may pass, those that are still unsent get its response.
        """
        abandoned, seconds = threading.Event(), min(self.config.timeout, timeout or math.inf)
        # The event loop has a thread of its own, since a notebook's thread runs one already.
        with futures.ThreadPoolExecutor(1) as thread:
            try:
                sending = self._send_until(abandoned, route, bodies, seconds)
                sent = thread.submit(asyncio.run, sending)
                while not futures.wait([sent], _POLL_SECONDS).done:
                    self.pause(0)
            finally:
                abandoned.set()
        return sent.result()

    def pause(self, seconds: float) -> None:
        """Sleep, or raise `Cancelled` if the run is ending."""
        end = time.monotonic() + seconds
        while not self._cancelled():
            if (left := end - time.monotonic()) <= 0:
                return
            time.sleep(min(left, _POLL_SECONDS))
        raise Cancelled

    def describe(self, response: Response) -> str:
        """Return what went wrong, as a sentence."""
        if not response.status:
            return f"{response.body}."
        said = f"It answered {response.status}: {quote_without_key(response.message, self._key)}."
        is_unauthorised = response.status in (401, 403)
        return said + f" Its key is read from {self.config.key_variable}." * is_unauthorised

    async def _send_until(
        self, abandoned: threading.Event, route: str, bodies: Sequence[object], seconds: float
    ) -> list[Response]:
        """A request that is abandoned has its connection closed, so the server drops it too."""
        turns, outages = asyncio.Semaphore(self.config.concurrency), list[Response]()

        async def send(body: object) -> Response:
            async with turns:
                response = outages[0] if outages else await self._request(session, route, body)
                outages.extend([response] * response.is_transient)
                return response

        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS),
        ) as session:
            sending = asyncio.gather(*map(send, bodies))
            while not (sending.done() or abandoned.is_set()):
                await asyncio.wait([sending], timeout=_POLL_SECONDS)
            sending.cancel()
            return await sending

    async def _request(self, session: aiohttp.ClientSession, route: str, body: object) -> Response:
        method, content = "GET" if body is None else "POST", bytearray()
        try:
            # A redirect would take the key to an address that the user did not name.
            asked = session.request(method, self._root + route, json=body, allow_redirects=False)
            async with asked as reply:
                async for chunk in reply.content.iter_any():
                    content += chunk
                    if len(content) > _MAX_REPLY_BYTES:
                        return Response(0, "Its reply was too long")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = getattr(error, "os_error", "no answer")
            return Response(0, f"No connection could be made ({cause})")
        except TimeoutError:
            return Response(0, f"A request took over {session.timeout.total:g} s")
        except (aiohttp.ClientError, OSError):
            return Response(0, "Its reply was cut off")
        with suppress(ValueError, RecursionError):
            return Response(reply.status, json.loads(content))
        return Response(reply.status, content.decode(errors="replace"))


class Outage:
    """A time in which the server does not work, which may last for `collect.sampler.wait`."""

    def __init__(self, client: ServerClient, cause: Response) -> None:
        self._client, self._cause = client, cause
        self._began = time.monotonic()
        self._pause = _FIRST_PAUSE
        self._has_warned = False

    def wait(self, failure: Response) -> None:
        """Pause before the next attempt, or raise `ServerFault` if the time is up."""
        client, seconds = self._client, time.monotonic() - self._began
        limit, cause = client.config.wait, client.describe(failure)
        if seconds >= limit:
            raise ServerFault(
                f"{client.title} has not worked for {limit:g} s, which is collect.sampler.wait. "
                f"{cause} Resume the run when it is back, or with another url, or with null."
            )
        if seconds > _WARN_AFTER_SECONDS and not self._has_warned:
            self._has_warned = True
            waiting = f"The run waits for it for up to {limit:g} s."
            warnings.warn(f"{client.title} does not work. {cause} {waiting}", stacklevel=1)
        client.pause(min(self._pause, limit - seconds))
        self._pause = min(2 * self._pause, _MAX_PAUSE)

    def summary(self) -> str:
        """Return the event to log once the server works again."""
        return (
            f"The sampling server failed. {self._client.describe(self._cause)} After "
            f"{time.monotonic() - self._began:.0f} s it works again, and has the adapter."
        )
