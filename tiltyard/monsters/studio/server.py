"""The page and its routes, on loopback, for whoever has the address that the studio printed.

The token travels in a header and never in a cookie. A browser sends a cookie of 127.0.0.1 to
every port, and so to other users' servers. The page's own files are the package's, and need no
token: a bookmark has to load them before it can send one.
"""

import asyncio
import inspect
import json
import math
import secrets
import signal
import socket
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web
from pydantic import ValidationError, validate_call

from tiltyard.core.config import describe_problem
from tiltyard.core.errors import BadInput, RunFailed
from tiltyard.runs import report
from tiltyard.runs.approval_gate import NotApproved

HOST, MOST_BYTES = "127.0.0.1", 2**21
_PAGE = Path(__file__).with_name("page")
_PLOT_STYLES = Path(report.__file__).with_name("templates") / "plot.css"
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_NO_TOKEN = (
    "This page has no token, or that of an earlier start. Open the whole address that "
    "the studio printed in its terminal. Your bookmarks and other tabs then work again."
)

RouteGroups = Sequence[Sequence[object]]
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Endpoint(NamedTuple):
    """A bound socket, and the token that requests to it need."""

    socket: socket.socket
    token: str

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.port}/?token={self.token}"


@contextmanager
def listen(port: int) -> Iterator[Endpoint]:
    """Bind the port. The token is new each time, since another user may take the port later."""
    try:
        bound = socket.create_server((HOST, port))
    except (OSError, OverflowError):
        raise BadInput(
            f"The port {port} is taken, or is none. --port 0 takes a free one."
        ) from None
    with bound:
        yield Endpoint(bound, secrets.token_hex(24))


async def serve(groups: RouteGroups, listener: Endpoint, stop: asyncio.Event) -> None:
    """Each group of routes answers one request at a time, in a thread of its own."""
    guard = web.middleware(partial(_guard, listener))
    app = web.Application(middlewares=[guard], client_max_size=MOST_BYTES)
    threads = [ThreadPoolExecutor(1) for _ in groups]
    for group, thread in zip(groups, threads, strict=True):
        methods = (inspect.getmembers(routes, inspect.ismethod) for routes in group)
        for name, method in chain.from_iterable(methods):
            if not name.startswith("_"):
                app.router.add_post(f"/api/{name}", partial(_answer, thread, validate_call(method)))
    for file in filter(lambda one: one.suffix in _TYPES, _PAGE.rglob("*")):
        route = file.relative_to(_PAGE).as_posix().removesuffix("index.html")
        app.router.add_get(f"/{route}", partial(_send, file))
    app.router.add_get("/plot.css", partial(_send, _PLOT_STYLES))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener.socket).start()
        await stop.wait()
    finally:
        await runner.cleanup()
        for thread in threads:
            thread.shutdown(wait=False, cancel_futures=True)


async def serve_until_interrupted(groups: RouteGroups, listener: Endpoint) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await serve(groups, listener, stop)


async def _guard(listener: Endpoint, request: web.Request, handler: _Handler) -> web.StreamResponse:
    """The name in `Host` shows a page that has pointed its own name at this machine."""
    host, port = request.headers.get("Host", ""), listener.port
    is_asking = request.method != "GET"
    is_ours = host in (f"{name}:{port}".removesuffix(":80") for name in (HOST, "localhost"))
    if not is_ours or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        response: web.StreamResponse = _refusal(403, "The studio answers only its own page.")
    elif is_asking and not _has_token(request, listener.token):
        response = _refusal(401, _NO_TOKEN)
    elif is_asking and request.content_type != "application/json":  # as another site's form has it
        response = _refusal(415, "Send JSON.")
    else:
        response = await handler(request)
    response.headers.update(_HEADERS)
    return response


def _has_token(request: web.Request, token: str) -> bool:
    """Accept the token where Jupyter does: in the address, or as `Authorization: token ...`."""
    given = request.query.get("token") or request.headers.get("Authorization", "")
    return given.isascii() and secrets.compare_digest(given.removeprefix("token "), token)


async def _send(file: Path, _: web.Request) -> web.Response:
    return web.Response(body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8")


async def _answer(thread: ThreadPoolExecutor, method: Any, request: web.Request) -> web.Response:
    try:
        given = dict(json.loads(await request.read()))
    except (ValueError, TypeError, RecursionError):
        return _refusal(400, "Send one JSON object.")
    try:
        work = asyncio.get_running_loop().run_in_executor(thread, lambda: _finite(method(**given)))
        return web.json_response(await work)
    except ValidationError as error:
        return _refusal(400, describe_problem(error, ""))
    except NotApproved as error:
        return _refusal(400, str(error), approval=error.approval.to_json())
    except (BadInput, RunFailed, OSError) as error:
        return _refusal(400, str(error))
    except Exception as error:
        traceback.print_exc()
        return _refusal(500, f"The studio failed, and its terminal says how: {error!r:.200}")


def _refusal(status: int, message: str, **details: Any) -> web.Response:
    return web.json_response({"error": message, **details}, status=status)


def _finite(value: Any) -> Any:
    """A browser reads no NaN in JSON."""
    if isinstance(value, dict):
        return {key: _finite(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
