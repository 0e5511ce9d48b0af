"""Worker processes for a task's tools and environments, each of which can be ended on its own.

One fork server imports the user's modules, and every worker is a copy of it. A worker thus starts
in milliseconds, and shares the memory of whatever those modules loaded. The server also ends its
workers when the role that started it is gone.
"""

import asyncio
import inspect
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NoReturn, Protocol

import cloudpickle

from tiltyard.core.errors import BadInput, RunFailed, wrap_user_errors
from tiltyard.tasks.reward_process import START_SECONDS, NoResult, ask, start_child

_GRACE_SECONDS = 5  # for an interrupted worker to close its environment

Resolver = Callable[[Any], Any]  # It awaits the result of an async function, and passes on others.


class Host(Protocol):
    """The object whose methods a worker calls. Each worker has its own."""

    def close(self) -> None:
        """Release whatever is still open."""


class Worker(Protocol):
    """Calls the methods of one `Host`, one at a time."""

    def call(self, method: str, *arguments: Any, seed: int | None = None) -> Any:
        """Return the method's result. Raise `NoResult` if it times out or crashes.

        A process first seeds its global random numbers, if `seed` is given.
        """


class WorkerPool:
    """Lends workers to threads. With no time limit, a worker is the borrowing thread itself."""

    def __init__(self, make_host: Callable[[Resolver], Host], seconds: float | None) -> None:
        self._make_host, self._seconds = make_host, seconds
        self._server: _ForkServer | None = None
        self._idle: list[_WorkerProcess] = []
        self._lock = threading.Lock()

    def start(self, cancelled: Callable[[], bool]) -> None:
        """Start the fork server, unless it is running or is not needed."""
        if self._seconds is not None and self._server is None:
            self._server = _ForkServer(self._make_host, cancelled)

    @contextmanager
    def lend(self, cancelled: Callable[[], bool]) -> Iterator[Worker]:
        """Lend a worker for a block. If the block fails, the worker's host is closed."""
        if self._seconds is None:
            host = self._make_host(_resolve_on_shared_loop)
            try:
                yield _ThreadWorker(host)
            except BaseException:
                with suppress(RunFailed):  # The first error is the one to report.
                    host.close()
                raise
            return
        worker = self._take(self._seconds)
        worker.cancelled = cancelled
        try:
            yield worker
        except BaseException:
            worker.stop()
            raise
        self._idle.append(worker)

    def _take(self, seconds: float) -> "_WorkerProcess":
        assert self._server is not None
        with self._lock:
            worker = self._idle.pop() if self._idle else None
        if worker is not None and worker.has_died:
            worker.stop()
            worker = None
        return worker or _WorkerProcess(self._server, seconds)

    def close(self) -> None:
        """End every process. Call it once no worker is lent."""
        while self._idle:
            self._idle.pop().connection.close()
        if self._server is not None:
            self._server.close()
            self._server = None


class _ThreadWorker:
    def __init__(self, host: Host) -> None:
        self._host = host

    def call(self, method: str, *arguments: Any, seed: int | None = None) -> Any:
        return getattr(self._host, method)(*arguments)


class _WorkerProcess:
    def __init__(self, server: "_ForkServer", seconds: float) -> None:
        self._server, self._seconds = server, seconds
        self.cancelled: Callable[[], bool] = lambda: False
        self.connection, self._pid = server.fork()

    @property
    def has_died(self) -> bool:
        """An idle worker sends nothing, so whatever can be read is the end of its pipe."""
        return self.connection.poll()

    def call(self, method: str, *arguments: Any, seed: int | None = None) -> Any:
        cancelled = (lambda: False) if method == "close" else self.cancelled
        request = cloudpickle.dumps((method, arguments, seed))
        return ask(self.connection, request, self._seconds, cancelled)

    def stop(self) -> None:
        """Interrupt it, let it close its host, and then kill it with all that it has started."""
        deadline = time.monotonic() + _GRACE_SECONDS
        with suppress(EOFError, OSError):
            os.kill(self._pid, signal.SIGTERM)
            while self.connection.poll(max(0, deadline - time.monotonic())):
                self.connection.recv_bytes()
        self.connection.close()
        self._server.kill(self._pid)


class _ForkServer:
    def __init__(self, make_host: Callable[[Resolver], Host], cancelled: Callable[[], bool]):
        try:
            pickled = cloudpickle.dumps(make_host)
        except Exception as error:
            raise BadInput(
                f"The task's tools or environment cannot be sent to the processes that run them: "
                f"{error}. task.timeout=null runs them in threads."
            ) from None
        self._lock = threading.Lock()
        self._connection, self._process = start_child(serve_forks, subprocess.DEVNULL)
        try:
            ask(self._connection, pickled, START_SECONDS, cancelled)
        except BaseException as error:
            self._process.kill()
            self.close()
            if isinstance(error, NoResult):
                raise RunFailed(f"Importing the task's tools or environment {error}.") from None
            raise

    def fork(self) -> tuple[Connection, int]:
        """Return a connection to a new worker, and the worker's process id."""
        try:
            with self._lock:
                connection, child_end = Pipe()
                with child_end:
                    self._connection.send(None)
                    send_handle(self._connection, child_end.fileno(), self._process.pid)
                return connection, self._connection.recv()
        except (EOFError, OSError) as error:
            raise RunFailed(
                f"No process could be started for the task's tools or environment ({error!r}). "
                "A lower task.concurrency needs fewer."
            ) from None

    def kill(self, pid: int) -> None:
        with self._lock, suppress(OSError):
            self._connection.send(pid)

    def close(self) -> None:
        self._connection.close()
        self._process.wait()


def serve_forks(descriptor: int) -> None:
    """Fork a worker for each None that arrives, and kill one for each id. This is a main function.

    A worker is reaped only here, after it has been killed, so its id is never another process's.
    """
    connection: Connection[Any, Any] = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    workers: set[int] = set()
    try:
        try:
            with wrap_user_errors("task's module"):
                make_host = cloudpickle.loads(connection.recv_bytes())
        except (BadInput, RunFailed) as error:
            connection.send(error)
            return
        connection.send(None)
        while True:
            if (pid := connection.recv()) is not None:
                workers.remove(pid)
                _kill(pid)
                continue
            handle = recv_handle(connection)
            _flush()
            if not (pid := os.fork()):
                connection.close()
                _work(handle, make_host)
            os.close(handle)
            workers.add(pid)
            connection.send(pid)
    except (EOFError, OSError):
        _end_all(workers)


def _end_all(workers: set[int]) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    for pid in workers:
        os.kill(pid, signal.SIGTERM)
    for pid in workers:
        exited = os.WEXITED | os.WNOHANG | os.WNOWAIT
        while time.monotonic() < deadline and not os.waitid(os.P_PID, pid, exited):
            time.sleep(0.005)
        _kill(pid)


def _kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _work(descriptor: int, make_host: Callable[[Resolver], Host]) -> NoReturn:
    """Answer calls on the main thread, where alarm signals work, and close the host at the end."""
    try:
        os.setpgid(0, 0)
        os.set_inheritable(descriptor, False)
        connection: Connection[Any, Any] = Connection(descriptor)
        host, is_ending = make_host(_resolve_on_own_loop), False

        def interrupt(*_: object) -> None:
            nonlocal is_ending
            if not is_ending:  # Closing is not interrupted.
                is_ending = True
                raise KeyboardInterrupt

        try:
            signal.signal(signal.SIGTERM, interrupt)
            with suppress(EOFError, OSError):
                while not is_ending:  # The user's code may swallow the interrupt.
                    connection.send(_answer(host, *connection.recv()))
            is_ending = True
        finally:
            host.close()
    finally:
        _flush()
        os._exit(0)


def _answer(host: Host, method: str, arguments: tuple[Any, ...], seed: int | None) -> Any:
    if seed is not None:
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed % 2**32)
    try:
        return getattr(host, method)(*arguments)
    except (BadInput, RunFailed) as error:
        return error
    finally:
        _flush()


def _flush() -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()


async def _awaited(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except SystemExit as error:  # It would stop the loop, which other calls need.
        raise RuntimeError(f"it exited with {error.code!r}") from error


@cache
def _own_loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()


def _resolve_on_own_loop(result: Any) -> Any:
    if not inspect.isawaitable(result):
        return result
    task = _own_loop().create_task(_awaited(result))
    try:
        return _own_loop().run_until_complete(task)
    finally:
        task.cancel()  # An interrupted call must not go on beside an async `close`.


_loop_lock = threading.Lock()


@cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _resolve_on_shared_loop(result: Any) -> Any:
    """Threads share one loop, since a lock or a connection belongs to the first that uses it."""
    if not inspect.isawaitable(result):
        return result
    with _loop_lock:
        loop = _shared_loop()
    return asyncio.run_coroutine_threadsafe(_awaited(result), loop).result()
