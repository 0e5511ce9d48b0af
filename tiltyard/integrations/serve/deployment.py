"""The server as a Ray Serve deployment, for a cluster."""

import _thread
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import sleep
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from starlette.requests import Request
from starlette.responses import Response

from tiltyard.cluster.health import RayMonitor
from tiltyard.cluster.ray_internals import bind_replica_port
from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.integrations.serve.server import NAME, Limits, Server

_QUIET = {"log_level": "ERROR", "enable_access_log": False}
_POLL_SECONDS, _DELETE_SECONDS = 0.1, 10


class Replica:
    """A replica, which answers HTTP requests with the models that `load` returns."""

    def __init__(self, load: Callable[[], Any], token: str | None, limits: Limits) -> None:
        bind_replica_port(ray.util.get_node_ip_address())
        _limit_gpu_memory()
        self._server = Server(load(), token, limits)

    async def __call__(self, request: Request) -> Response:
        return await self._server.respond(request)


def _limit_gpu_memory() -> None:
    """Keep to this replica's share of a GPU, which Ray does not enforce.

    A language model is sized by the same fraction.
    """
    if 0 < (share := ray.get_runtime_context().get_assigned_resources().get("GPU", 0)) < 1:
        import torch

        if torch.cuda.is_available():
            torch.cuda.set_per_process_memory_fraction(share)


def bind(load: Callable[[], Any], token: str | None, limits: Limits, gpus: float | None) -> Any:
    """Return the Serve application. Its replica takes `gpus`, or by default one if there is any."""
    gpus = min(ray.cluster_resources().get("GPU", 0), 1) if gpus is None else gpus
    # `Server` does the limiting. Serve's own would count stalled clients, and shut out /health.
    at_once = limits.receiving + 2 * limits.waiting
    deployment: Any = serve.deployment(
        name=NAME,
        max_ongoing_requests=at_once,
        max_queued_requests=at_once,
        max_constructor_retry_count=1,
        ray_actor_options={"num_cpus": 0, "num_gpus": gpus},
        logging_config=_QUIET,
    )
    return deployment(Replica).bind(load, token, limits)


def run_on_cluster(application: Any, host: str, port: int, ready: Callable[[], object]) -> None:
    """Serve until SIGINT or SIGTERM, or until Ray dies. Other applications are left alone."""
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
