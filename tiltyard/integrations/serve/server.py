"""The HTTP server of a model: its routes, its token, its limits and its batches."""

import asyncio
import gc
import hmac
import json
import resource
import signal
import socket
from collections import deque
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from time import perf_counter
from typing import Any

import uvicorn
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    generate_latest,
)
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from tiltyard.core.errors import BadInput

NAME = "tiltyard"
_ROUTES = {"/v1/act": "POST", "/v1/generate": "POST", "/health": "GET", "/metrics": "GET"}
_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_WAITING_BATCHES = 8  # Beyond these a request gets 503, since its frame has passed anyway.
_IDLE_SECONDS = 90  # A game keeps its connection between fights.
_OPEN_FILES = 2**16  # Each connection takes one, and the usual limit is 1,024.
_STOP_SECONDS = 5  # Requests that are under way get this long to end.


@dataclass(frozen=True)
class Limits:
    """The most requests in a batch, and the most bytes in a request."""

    batch: int
    max_bytes: int

    @property
    def waiting(self) -> int:
        """The most requests that the model may have before it, with those that it is answering."""
        return (1 + _WAITING_BATCHES) * self.batch

    @property
    def receiving(self) -> int:
        """The most requests whose bodies may be arriving at once."""
        return max(256, self.waiting)


class Server:
    """Answers HTTP requests with `models`, which takes a batch and returns an answer for each."""

    def __init__(self, models: Any, token: str | None, limits: Limits) -> None:
        self._models, self._limits = models, limits
        self._bodies = BodyReader(limits.max_bytes, limits.receiving)
        self._waiting: deque[tuple[Any, asyncio.Future[Any]]] = deque()
        self._batches: asyncio.Task[None] | None = None
        self._expected = token and f"Bearer {token}".encode()
        shared: Any = {"namespace": NAME, "registry": CollectorRegistry()}
        self._registry = shared["registry"]
        self._requests = Counter("requests", "Answered", ["route", "status"], **shared)
        self._seconds = Histogram(
            "request_seconds", "To answer", ["route"], buckets=_LATENCY_BUCKETS, **shared
        )
        sizes = [2**power for power in range(9)]
        self._sizes = Histogram("batch_size", "Requests in a batch", buckets=sizes, **shared)

    async def respond(self, request: Request) -> Response:
        """Answer or refuse one request, and count it."""
        began, path = perf_counter(), request.url.path
        try:
            response = await self._route(path, request)
        except HttpError as error:
            headers = {"Connection": "close"} if error.status == 408 else None
            response = JSONResponse({"error": str(error)}, error.status, headers)
        route = path if path in _ROUTES else "other"
        self._requests.labels(route, response.status_code).inc()
        self._seconds.labels(route).observe(perf_counter() - began)
        return response

    async def _route(self, path: str, request: Request) -> Response:
        if _ROUTES.get(path) != request.method:
            known = ", ".join(f"{method} {route}" for route, method in _ROUTES.items())
            raise HttpError(405 if path in _ROUTES else 404, f"The routes are {known}.")
        if path == "/health":
            return JSONResponse({"status": "ok", "device": self._models.device})
        header = request.headers.get("authorization", "").encode(errors="replace")
        if self._expected and not hmac.compare_digest(header, self._expected):
            raise HttpError(401, "Give the token, as Authorization: Bearer TOKEN.")
        if path == "/metrics":
            return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)
        answer = await self._answer(path.removeprefix("/v1/"), await self._body(request))
        if isinstance(answer, BadInput):
            raise HttpError(400, str(answer).encode(errors="replace").decode())
        if isinstance(answer, Exception):
            raise HttpError(500, f"The model failed: {answer!a:.300}")
        return JSONResponse(answer)

    async def _body(self, request: Request) -> dict[str, Any]:
        # A web page may post plain text to loopback unasked, and JSON only if the server agrees.
        if not request.headers.get("content-type", "").lower().startswith("application/json"):
            raise HttpError(415, "Send JSON, with Content-Type: application/json.")
        declared = int(request.headers.get("content-length") or 0)
        try:
            return {**json.loads(await self._bodies.receive(request.stream(), declared))}
        except (ValueError, TypeError, RecursionError, ClientDisconnect):
            raise HttpError(400, "The request is no JSON object.") from None

    async def _answer(self, route: str, body: dict[str, Any]) -> Any:
        if len(self._waiting) >= self._limits.waiting:
            raise HttpError(503, "Too many requests are waiting for the model.")
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(((route, body), answer))
        if self._batches is None or self._batches.done():
            self._batches = asyncio.create_task(self._answer_batches())
        return await answer

    async def _answer_batches(self) -> None:
        """Batch whatever arrived during the last batch, so a lone request waits for nothing."""
        while batch := list(islice(self._waiting, self._limits.batch)):
            self._sizes.observe(len(batch))
            try:
                results = await asyncio.to_thread(self._models, [request for request, _ in batch])
            except Exception as error:
                results = [error] * len(batch)
            for result in results:
                if not (answer := self._waiting.popleft()[1]).cancelled():
                    answer.set_result(result)


def run_here(server: Server, listener: socket.socket, ready: Callable[[], object]) -> None:
    """Serve in this process until SIGINT or SIGTERM."""

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        response = await server.respond(Request(scope, receive))
        await response(scope, receive, send)

    config = uvicorn.Config(
        application,
        ws="none",
        lifespan="off",
        log_level="critical",
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    http = uvicorn.Server(config)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit these.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    _allow_many_connections()
    for number in (signal.SIGINT, signal.SIGTERM):  # Having stopped, uvicorn raises it again.
        signal.signal(number, http.handle_exit)
    gc.freeze()  # A full collection would walk the model's libraries, and hold up a request.
    ready()  # The socket already queues those who connect.
    http.run([listener])


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS may refuse even a number that is under the hard limit.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


class HttpError(Exception):
    """Refuses a request, with a status and a message for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class BodyReader:
    """Receives the bodies of requests, so that clients which stall never hold up the others.

    Each body has `seconds` to arrive. With over `max_concurrent` under way, the oldest is dropped.
    """

    def __init__(self, max_bytes: int, max_concurrent: int, seconds: float = 30) -> None:
        self._max_bytes, self._max_concurrent, self._seconds = max_bytes, max_concurrent, seconds
        self._deadlines: dict[asyncio.Timeout, None] = {}  # the oldest first

    async def receive(self, chunks: AsyncIterable[bytes], declared_bytes: int) -> bytearray:
        """Return a whole body, or raise `HttpError` if it is too large or too slow."""
        self._check_size(declared_bytes)
        content, deadline = bytearray(), asyncio.timeout(self._seconds)
        try:
            async with deadline:
                self._drop_oldest()
                self._deadlines[deadline] = None
                async for chunk in chunks:
                    self._check_size(len(content) + len(chunk))
                    content += chunk
        except TimeoutError:
            raise HttpError(408, "The request's body took too long to arrive.") from None
        finally:
            self._deadlines.pop(deadline, None)
        return content

    def _drop_oldest(self) -> None:
        if len(self._deadlines) >= self._max_concurrent:
            del self._deadlines[oldest := next(iter(self._deadlines))]
            if not oldest.expired():
                oldest.reschedule(asyncio.get_running_loop().time())

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HttpError(413, f"A request may have {self._max_bytes:,} bytes.")
