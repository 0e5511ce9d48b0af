"""The Ray Serve deployment: its routes, its token, its limits and its batches."""

import _thread
import asyncio
import hmac
import json
import logging
import signal
import threading
from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import contextmanager, suppress
from time import perf_counter, sleep
from typing import Any

import ray
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    generate_latest,
)
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from tiltyard.cluster.health import RayMonitor
from tiltyard.cluster.ray_internals import bind_replica_port
from tiltyard.core.errors import BadInput, RunFailed

NAME = "tiltyard"
_ROUTES = {"/v1/act": "POST", "/v1/generate": "POST", "/health": "GET", "/metrics": "GET"}
_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_QUIET = {"log_level": "ERROR", "enable_access_log": False}
_WAITING_BATCHES = 8  # Beyond these a request gets 503, since its frame has passed anyway.
_POLL_SECONDS, _DELETE_SECONDS = 0.1, 10


def _max_waiting(batch: int) -> int:
    return (1 + _WAITING_BATCHES) * batch


def _max_receiving(batch: int) -> int:
    return max(256, _max_waiting(batch))


class Server:
    """A replica, which answers HTTP requests with the models that `load` returns."""

    def __init__(
        self, load: Callable[[], Any], token: str | None, batch: int, max_bytes: int
    ) -> None:
        bind_replica_port(ray.util.get_node_ip_address())
        _limit_gpu_memory()
        self._models, self._bodies = load(), BodyReader(max_bytes, _max_receiving(batch))
        self._waiting, self._max_waiting = 0, _max_waiting(batch)
        self._expected = token and f"Bearer {token}".encode()
        self._batch.set_max_batch_size(batch)  # type: ignore[attr-defined]
        shared: Any = {"namespace": NAME, "registry": CollectorRegistry()}
        self._registry = shared["registry"]
        self._requests = Counter("requests", "Answered", ["route", "status"], **shared)
        self._seconds = Histogram(
            "request_seconds", "To answer", ["route"], buckets=_LATENCY_BUCKETS, **shared
        )
        sizes = [2**power for power in range(9)]
        self._sizes = Histogram("batch_size", "Requests in a batch", buckets=sizes, **shared)

    async def __call__(self, request: Request) -> Response:
        began, path = perf_counter(), request.url.path
        try:
            response = await self._respond(path, request)
        except HttpError as error:
            headers = {"Connection": "close"} if error.status == 408 else None
            response = JSONResponse({"error": str(error)}, error.status, headers)
        route = path if path in _ROUTES else "other"
        self._requests.labels(route, response.status_code).inc()
        self._seconds.labels(route).observe(perf_counter() - began)
        return response

    async def _respond(self, path: str, request: Request) -> Response:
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
        if self._waiting >= self._max_waiting:
            raise HttpError(503, "Too many requests are waiting for the model.")
        self._waiting += 1
        try:
            return await self._batch((route, body))
        finally:
            self._waiting -= 1

    # A batch is whatever arrived during the last one, so a lone request waits for nothing.
    @serve.batch(batch_wait_timeout_s=0)
    async def _batch(self, requests: list[Any]) -> list[Any]:
        self._sizes.observe(len(requests))
        return list(await asyncio.to_thread(self._models, requests))


def _limit_gpu_memory() -> None:
    """Keep to this replica's share of a GPU, which Ray does not enforce.

    A language model is sized by the same fraction.
    """
    if 0 < (share := ray.get_runtime_context().get_assigned_resources().get("GPU", 0)) < 1:
        import torch

        if torch.cuda.is_available():
            torch.cuda.set_per_process_memory_fraction(share)


def bind(
    load: Callable[[], Any], token: str | None, batch: int, max_bytes: int, gpus: float | None
) -> Any:
    """Return the Serve application. Its replica takes `gpus`, or by default one if there is any."""
    gpus = min(ray.cluster_resources().get("GPU", 0), 1) if gpus is None else gpus
    # `Server` does the limiting. Serve's own would count stalled clients, and shut out /health.
    at_once = _max_receiving(batch) + 2 * _max_waiting(batch)
    deployment: Any = serve.deployment(
        name=NAME,
        max_ongoing_requests=at_once,
        max_queued_requests=at_once,
        max_constructor_retry_count=1,
        ray_actor_options={"num_cpus": 0, "num_gpus": gpus},
        logging_config=_QUIET,
    )
    return deployment(Server).bind(load, token, batch, max_bytes)


def run(application: Any, host: str, port: int, ready: Callable[[], object]) -> None:
    """Serve until SIGINT or SIGTERM, or until Ray dies.

    On a cluster of the user's, other applications are left alone.
    """
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    signals = _Signals()
    health = RayMonitor(lambda _: _thread.interrupt_main())
    with health.running():
        try:
            with signals.interruptible():
                _deploy(application, host, port)
                ready()
                while not health.failure:
                    sleep(_POLL_SECONDS)
        finally:
            if not health.check():
                with signals.interruptible(_DELETE_SECONDS), suppress(RayError, RayServeException):
                    serve.delete(NAME)
    if health.failure:
        raise RunFailed(health.failure)


class _Signals:
    """Lets SIGINT and SIGTERM end a wait, and nothing else. Serve's calls hang on a dead Ray."""

    def __init__(self) -> None:
        self._is_waiting = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._handle)

    def _handle(self, *_: object) -> None:
        if self._is_waiting:
            self._is_waiting = False
            raise KeyboardInterrupt  # Ray's own waits let this through.

    @contextmanager
    def interruptible(self, seconds: float = threading.TIMEOUT_MAX) -> Iterator[None]:
        """Let a signal, or the time limit, end the block without an error."""
        (limit := threading.Timer(seconds, _thread.interrupt_main)).start()
        with suppress(KeyboardInterrupt):
            try:
                self._is_waiting = True
                yield
            finally:
                self._is_waiting = False
                limit.cancel()


def _deploy(application: Any, host: str, port: int) -> None:
    serve.start(http_options={"host": host, "port": port}, logging_config=_QUIET)
    try:
        serve.run(application, name=NAME, logging_config=_QUIET)
    except RuntimeError as error:
        # The error may name only the deployment, whose status has what its replica raised.
        failed = serve.status().applications.get(NAME)
        deployments = failed.deployments.values() if failed else ()
        details = "".join(deployment.message for deployment in deployments)
        kind, _, cause = (details or str(error)).strip().rpartition("BadInput: ")
        raise (BadInput if kind else RunFailed)(cause) from None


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
